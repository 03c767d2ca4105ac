"""From traces to one `Profile`: from the cache where possible, and otherwise on all the cores."""

import sys
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import closing
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.profiles import cache as store
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.profiles.reuse.warm import NO_TOUCHES, WarmL2
from jaxmodel.profiles.schema import CARRIED_FIELDS, flatten, unflatten
from jaxmodel.traces import open_traces
from jaxmodel.traces.places import note
from jaxmodel.traces.schema import Launch, Trace
from jaxmodel.traces.selection import chooser

if TYPE_CHECKING:
    from jaxmodel.profiles.profile import Profile

Progress = Callable[[float, float], None]

_KERNEL_BYTES = 4096  # a kernel's fixed cost, as the bytes of compressed trace that take as long
_TASK_BYTES = 128 * 1024  # small kernels travel to a worker together
_SETTLING_REPEATS = 3  # after so many equal launches in a row, the next finds and leaves L2 just as the last did
_WORTH_WORKERS = 256 * 1024


class _Job(NamedTuple):
    trace: Trace
    fidelity: Fidelity
    chosen: bool  # or only read for what it leaves in L2


def profile(
    traces: Any,
    *,
    warm: bool = True,
    progress: Progress | None = None,
    executor: Executor | None = None,
    **reading: Any,
) -> "Profile":
    """Read traces once, into a profile that is valid for every GPU.

    `traces` is a path, a `Trace`, or several. `reading` goes to `open_traces`: `only`, `launches`, `partial` and so on.
    Launches that are left out are still read for what they leave in L2. `warm=False` saves that work, for a profile
    that will only be predicted cold: each launch then finds L2 empty.
    `progress(done, total)` is called as kernels finish. Work runs on `executor`, or else on this machine's cores.
    """
    choose = chooser(reading.pop("only", None), reading.pop("launches", None))
    chosen = choose(opened := open_traces(traces, **reading))
    result = profile_with(chosen, [Fidelity()] * len(chosen), progress, executor, warm)
    if len(chosen) == len(opened):
        return result
    among = tuple((trace.source, trace.launch) for trace in opened)
    return replace(result, kernels=tuple(replace(kernel, among=among) for kernel in result.kernels))


def profile_with(
    traces: Sequence[Trace],
    fidelities: Sequence[Fidelity],
    progress: Progress | None = None,
    executor: Executor | None = None,
    warm: bool = True,
) -> "Profile":
    launches = []
    for trace, fidelity in zip(traces, fidelities, strict=True):
        launches += [_Job(skipped, Fidelity(), chosen=False) for skipped in trace.skipped if warm]
        launches.append(_Job(replace(trace, skipped=()) if trace.skipped else trace, fidelity, chosen=True))
    entries = [store.entry_for(job.trace, job.fidelity) for job in launches]
    jobs = dict(sorted(zip(entries, launches, strict=True), key=lambda pair: pair[1].chosen))
    built: dict[str, bytes] = {entry: found for entry in jobs if (found := store.PROFILES.load(entry))}
    if missing := {entry: job for entry, job in jobs.items() if entry not in built}:
        done, total = 0, sum(_cost(job.trace) for job in missing.values())
        with closing(_build_all(missing, executor)) as results:
            for entry, content in results:
                if isinstance(content, InputError):
                    note(f"a warm L2 lacks an earlier launch: {content}")
                else:
                    store.PROFILES.save(entry, content)
                    built[entry] = content
                done += _cost(missing[entry].trace)
                if progress:
                    progress(done, total)
        store.PROFILES.trim()
    return _assemble(launches, [built.get(entry) for entry in entries], warm)


def profile_of_packed(built: Sequence[tuple[Launch, bytes]], warm: bool) -> "Profile":
    """Kernels that were profiled one by one. If `warm`, each follows a launch of itself."""
    jobs, packed = [], list[bytes | None]()
    for index, (launch, content) in enumerate(built):
        trace = Trace(launch, "", lambda: iter(()), str, application=str(index))
        for chosen in (False, True) if warm else (True,):
            jobs.append(_Job(trace, Fidelity(), chosen))
            packed.append(content)
    return _assemble(jobs, packed, warm)


def _cost(trace: Trace) -> int:
    return trace.size + _KERNEL_BYTES


def _build(job: _Job) -> bytes | InputError:
    try:
        return store.build_packed(job.trace, job.fidelity)
    except InputError as error:
        if job.chosen:
            raise
        return error  # leaving out a damaged launch must remain a way past it


def process_pool(count: int, *setup: Any) -> Executor:
    """Loky's workers neither fork JAX's threads nor run the user's script again.

    `setup` is a function and its arguments, which each worker calls first.
    """
    import loky

    pool: Executor = loky.ProcessPoolExecutor(
        count, initializer=_start_worker, initargs=setup, env={"OPENBLAS_NUM_THREADS": "1"}
    )
    return pool


def _start_worker(setup: Callable[..., None] = lambda: None, *arguments: Any) -> None:
    """Loky takes a worker that grows by 300 MB for leaking, restarts it and warns. Ours grow with their kernels."""
    from loky import process_executor

    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    setup(*arguments)


def _build_task(jobs: dict[str, _Job]) -> list[tuple[str, bytes | InputError]]:
    return [(entry, _build(job)) for entry, job in jobs.items()]


def _build_all(
    jobs: dict[str, _Job], executor: Executor | None
) -> Generator[tuple[str, bytes | InputError], None, None]:
    import loky

    entries = sorted(jobs, key=lambda entry: -_cost(jobs[entry].trace))
    costs = np.cumsum([_cost(jobs[entry].trace) for entry in entries])
    if executor is None and (len(jobs) == 1 or costs[-1] < _WORTH_WORKERS or loky.cpu_count() == 1):
        yield from ((entry, _build(job)) for entry, job in jobs.items())
        return
    batches = groupby(zip(costs // _TASK_BYTES, entries, strict=True), key=lambda pair: pair[0])
    tasks = [{entry: jobs[entry] for _, entry in batch} for _, batch in batches]
    pool = executor or process_pool(min(loky.cpu_count(), len(tasks)))
    futures = [pool.submit(_build_task, task) for task in tasks]
    try:
        for future in as_completed(futures):
            yield from future.result()
    finally:
        if executor is None:
            pool.shutdown(kill_workers=True)  # type: ignore[call-arg]
        else:
            for future in futures:
                future.cancel()


def _assemble(launches: list[_Job], packed: list[bytes | None], warm: bool) -> "Profile":
    from jaxmodel.profiles.profile import Kernel, Profile  # imports JAX, which workers do without

    count, shapes = sum(job.chosen for job in launches), flatten(store.unpack(next(filter(None, packed))).arrays)
    leaves = [np.empty((count, *leaf.shape), np.float32) for leaf in shapes]
    arrays, l2, uncopied_l2 = unflatten(leaves), WarmL2(), WarmL2()
    has_copies = any(job.trace.copies for job in launches)
    kernels: list[Kernel] = []
    repeats = 0
    for index, ((trace, _, chosen), content) in enumerate(zip(launches, packed, strict=True)):
        alike = index and content is packed[index - 1] and not trace.copies and trace.follows(launches[index - 1].trace)
        repeats = repeats + 1 if alike else 0
        if not repeats:
            built = store.unpack(content) if content else None
        if warm and repeats < _SETTLING_REPEATS:
            if not trace.follows(launches[index - 1].trace):
                l2, uncopied_l2 = WarmL2(), WarmL2()
            for address, size in trace.copies:
                l2.copy(address, size)
            touches = built.touches if built else NO_TOUCHES
            tables = l2.run(touches)
            uncopied = uncopied_l2.run(touches) if has_copies else tables
        if built and chosen:
            row = len(kernels)
            for stacked, leaf in zip(leaves, flatten(built.arrays), strict=True):
                stacked[row] = leaf
            if warm:
                arrays.reuse.warm[row], arrays.reuse.carried[row] = tables
                arrays.reuse.uncopied[row] = np.column_stack(uncopied)
            kernels.append(Kernel(trace.source, trace.launch, *built.facts))
    if not warm:
        arrays.reuse.carried[..., CARRIED_FIELDS.index("left")] = arrays.reuse.left_dirty
        arrays.reuse.uncopied[:] = np.concatenate([arrays.reuse.warm[..., None], arrays.reuse.carried], axis=-1)
    return Profile(arrays, tuple(kernels))
