"""Variants on all the cores, or on a cluster. The arrays go to each worker once, and not with every variant."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import loky

from jaxmodel.errors import InputError
from jaxmodel.profiles.pipeline.many_traces import process_pool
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
        if executor is None and (count < _WORTH_WORKERS or loky.cpu_count() == 1):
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
            places = {id(argument): _Argument(place) for place, argument in enumerate(setting.arguments)}
            return send(_with_arrays, call._replace(args=[places.get(id(value), value) for value in call.args]))

        def compile_and_send(call: Call) -> Outcome:
            try:
                call = compiled(call, setting.device)
            except InputError as error:
                return Outcome(cannot_launch=str(error))
            outcome: Outcome = submit(call).result()
            return outcome

        yield submit, width


def finished(outcome: Outcome) -> Future:
    future: Future = Future()
    future.set_result(outcome)
    return future


def _hold(setting: Setting) -> None:
    _held[:] = [setting]


def _with_held(call: Call) -> Outcome:
    return _with_arrays(_held[0], call)


def _with_arrays(setting: Setting, call: Call) -> Outcome:
    arguments = [setting.arguments[value.place] if isinstance(value, _Argument) else value for value in call.args]
    return outcome_of(call._replace(args=arguments), setting)
