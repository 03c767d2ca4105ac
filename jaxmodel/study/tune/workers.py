"""Variants on all the cores, or on a cluster. The arrays go to each worker once, and not with every variant."""

from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any

import loky
import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.profiles.pipeline.workers import process_pool
from jaxmodel.study.explore.cluster import workers
from jaxmodel.study.tune.trial import Outcome, Setting, outcome_of
from jaxmodel.tracer.preparing import Call, compiled
from jaxmodel.tracer.triton_launch import is_triton

_WORTH_WORKERS = 8  # variants
_held: list[Setting] = []  # in a worker of our own


@dataclass(frozen=True)
class _Argument:
    """Stands for one of `Setting.arguments`."""

    place: int


@contextmanager
def trials(
    setting: Setting, count: int, executor: Executor | None
) -> Iterator[tuple[Callable[[Call], Future], Callable[[], int]]]:
    """Yield `submit(call)`, whose result is an `Outcome`, and `width()`: how many run at once."""
    with ExitStack() as stack:
        if _must_stay(setting) or (executor is None and (count < _WORTH_WORKERS or loky.cpu_count() == 1)):
            yield lambda call: finished(outcome_of(call, setting)), lambda: 1
            return
        compilers = ThreadPoolExecutor(loky.cpu_count())
        stack.callback(compilers.shutdown, cancel_futures=True)
        if executor is None:
            pool = process_pool(min(loky.cpu_count(), count), _hold, setting)
            stack.callback(pool.shutdown, kill_workers=True)  # type: ignore[call-arg]
            send, width = lambda _, call: pool.submit(_with_held, call), loky.cpu_count
        else:
            send, width = stack.enter_context(workers(executor, setting))

        def submit(call: Call) -> Future:
            if is_triton(call.program):  # its functions cannot be sent to another process, but their cubins can
                return compilers.submit(compile_and_send, call)
            places = {id(value): _Argument(place) for place, value in enumerate(_sendable(setting))}
            return send(_with_arrays, _swapped(call, lambda value: places.get(id(value), value)))

        def compile_and_send(call: Call) -> Outcome:
            try:
                call = compiled(call, setting.device)
            except InputError as error:
                return Outcome(cannot_launch=str(error))
            outcome: Outcome = submit(call).result()
            return outcome

        try:
            yield submit, width
        except BrokenExecutor:
            raise InputError("a worker died, as when memory runs out; set LOKY_MAX_CPU_COUNT to use fewer") from None


def finished(outcome: Outcome) -> Future:
    future: Future = Future()
    future.set_result(outcome)
    return future


def _hold(setting: Setting) -> None:
    _held[:] = [setting]


def _with_held(call: Call) -> Outcome:
    return _with_arrays(_held[0], call)


def _with_arrays(setting: Setting, call: Call) -> Outcome:
    held = _sendable(setting)
    return outcome_of(_swapped(call, lambda x: held[x.place] if isinstance(x, _Argument) else x), setting)


def _sendable(setting: Setting) -> list[Any]:
    return [value.array if hasattr(value, "array") else value for value in _leaves(setting.arguments)]


def _leaves(values: Any) -> Iterator[Any]:
    for value in values:
        yield from _leaves(value) if isinstance(value, tuple) else [value]


def _swapped(call: Call, swap: Callable[[Any], Any]) -> Call:
    """With each argument swapped, also within structs, textures and tensor maps."""

    def swapped(value: Any) -> Any:
        if isinstance(value, tuple):
            return tuple(map(swapped, value))
        return replace(value, array=swap(value.array)) if hasattr(value, "array") else swap(value)

    return call._replace(args=list(map(swapped, call.args)))


def _must_stay(setting: Setting) -> bool:
    """Arrays that lie within each other, or are windows of a larger one, would reach another process as copies."""
    arrays = {id(array): array for array in _sendable(setting) if isinstance(array, np.ndarray)}
    has_windows = not all(array.flags.forc for array in arrays.values())
    return has_windows or any(np.may_share_memory(*pair) for pair in combinations(arrays.values(), 2))
