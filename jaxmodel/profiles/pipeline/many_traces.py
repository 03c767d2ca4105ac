"""From traces to one `Profile`: from the cache where possible, and otherwise on all the cores."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import closing
from itertools import groupby
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmodel.profiles import cache as store
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.profiles.reuse.warm import WarmL2
from jaxmodel.profiles.schema import flatten, unflatten
from jaxmodel.traces import open_traces
from jaxmodel.traces.schema import Trace

if TYPE_CHECKING:
    from jaxmodel.profiles.profile import Profile

Progress = Callable[[float, float], None]

_KERNEL_BYTES = 4096  # a kernel's fixed cost, as the bytes of compressed trace that take as long
_TASK_BYTES = 128 * 1024  # small kernels travel to a worker together
_WORTH_WORKERS = 256 * 1024


def profile(
    traces: Any, *, progress: Progress | None = None, executor: Executor | None = None, **reading: Any
) -> "Profile":
    """Read traces once, into a profile that is valid for every GPU.

    `traces` is a path, a `Trace`, or several. `reading` goes to `open_traces`: `only`, `launches`, `partial` and so on.
    `progress(done, total)` is called as kernels finish. Work runs on `executor`, or else on this machine's cores.
    """
    opened = open_traces(traces, **reading)
    return profile_with(opened, [Fidelity()] * len(opened), progress, executor)


def profile_with(
    traces: Sequence[Trace],
    fidelities: Sequence[Fidelity],
    progress: Progress | None = None,
    executor: Executor | None = None,
) -> "Profile":
    entries = [*map(store.entry_for, traces, fidelities)]
    jobs = dict(zip(entries, zip(traces, fidelities, strict=True), strict=True))
    built = {entry: found for entry in jobs if (found := store.PROFILES.load(entry))}
    if missing := {entry: job for entry, job in jobs.items() if entry not in built}:
        done, total = 0, sum(_cost(trace) for trace, _ in missing.values())
        with closing(_build_all(missing, executor)) as results:
            for entry, content in results:
                store.PROFILES.save(entry, content)
                built[entry] = content
                done += _cost(missing[entry][0])
                if progress:
                    progress(done, total)
        store.PROFILES.trim()
    return _assemble(traces, [built[entry] for entry in entries])


def _cost(trace: Trace) -> int:
    return trace.size + _KERNEL_BYTES


def _build_task(jobs: dict[str, tuple[Trace, Fidelity]]) -> list[tuple[str, bytes]]:
    return [(entry, store.build_packed(*job)) for entry, job in jobs.items()]


def _build_all(
    jobs: dict[str, tuple[Trace, Fidelity]], executor: Executor | None
) -> Generator[tuple[str, bytes], None, None]:
    import loky

    entries = sorted(jobs, key=lambda entry: -_cost(jobs[entry][0]))
    costs = np.cumsum([_cost(jobs[entry][0]) for entry in entries])
    if executor is None and (len(jobs) == 1 or costs[-1] < _WORTH_WORKERS or loky.cpu_count() == 1):
        yield from ((entry, store.build_packed(*job)) for entry, job in jobs.items())
        return
    batches = groupby(zip(costs // _TASK_BYTES, entries, strict=True), key=lambda pair: pair[0])
    tasks = [{entry: jobs[entry] for _, entry in batch} for _, batch in batches]
    # Loky's workers neither fork JAX's threads nor run the user's script again.
    pool = executor or loky.ProcessPoolExecutor(min(loky.cpu_count(), len(tasks)), env={"OPENBLAS_NUM_THREADS": "1"})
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


def _assemble(traces: Sequence[Trace], packed: list[bytes]) -> "Profile":
    from jaxmodel.profiles.profile import Kernel, Profile  # imports JAX, which workers do without

    leaves = [np.empty((len(packed), *leaf.shape), np.float32) for leaf in flatten(store.unpack(packed[0]).arrays)]
    arrays, kernels, l2 = unflatten(leaves), [], WarmL2()
    for index, (trace, built) in enumerate(zip(traces, map(store.unpack, packed), strict=True)):
        for stacked, leaf in zip(leaves, flatten(built.arrays), strict=True):
            stacked[index] = leaf
        kernels.append(Kernel(trace.source, trace.launch, *built.facts))
        if trace.application != traces[index - 1].application:
            l2 = WarmL2()
        for address, size in trace.copies:
            l2.copy(address, size)
        arrays.reuse.warm[index] = l2.run(built.touches)
    return Profile(arrays, tuple(kernels))
