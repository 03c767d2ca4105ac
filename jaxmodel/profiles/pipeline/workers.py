"""Profiles that the cache lacks, built on all the cores."""

import sys
from collections.abc import Callable, Generator
from concurrent.futures import Executor, as_completed
from functools import partial
from importlib import import_module
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.profiles.packed import pack
from jaxmodel.profiles.pipeline.one_trace import build
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.traces.schema import Trace

_KERNEL_BYTES = 4096  # a kernel's fixed cost, as the bytes of compressed trace that take as long
_TASK_BYTES = 128 * 1024  # small kernels travel to a worker together
_WORTH_WORKERS = 256 * 1024
# With one heap for NumPy, Arrow and both threads, what one frees another can use. That saves a fifth of the memory.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_ARENA_MAX": "1", "ARROW_DEFAULT_MEMORY_POOL": "system"}

Outcome = tuple[str, bytes | InputError]  # an entry of the cache, and its packed profile


class Job(NamedTuple):
    trace: Trace
    fidelity: Fidelity
    chosen: bool  # or only read for what it leaves in L2

    @property
    def cost(self) -> int:
        return self.trace.size + _KERNEL_BYTES


def build_all(
    jobs: dict[str, Job], executor: Executor | None, meanwhile: Callable[[], object] | None
) -> Generator[Outcome, None, None]:
    """The largest first. `meanwhile` is called once any workers have their work."""
    import loky

    entries = sorted(jobs, key=lambda entry: -jobs[entry].cost)
    costs = np.cumsum([jobs[entry].cost for entry in entries])
    has_own_work = meanwhile and "jax" not in sys.modules  # importing that takes as long as a worker needs to start
    is_worth_it = has_own_work or (len(jobs) > 1 and costs[-1] >= _WORTH_WORKERS)
    meanwhile = meanwhile or partial(import_module, "jax")  # which a `Profile` needs
    if executor is None and not (is_worth_it and loky.cpu_count() > 1):
        meanwhile()
        yield from map(_build, jobs.items())
        return
    batches = groupby(zip(costs // _TASK_BYTES, entries, strict=True), key=lambda pair: pair[0])
    tasks = [[(entry, jobs[entry]) for _, entry in batch] for _, batch in batches]
    pool = executor or process_pool(min(loky.cpu_count(), len(tasks)))
    futures = [pool.submit(_build_each, task) for task in tasks]
    try:
        meanwhile()
        for future in as_completed(futures):
            yield from future.result()
    finally:
        if executor is None:
            pool.shutdown(kill_workers=True)  # type: ignore[call-arg]
        else:
            for future in futures:
                future.cancel()


def _build_each(jobs: list[tuple[str, Job]]) -> list[Outcome]:
    return list(map(_build, jobs))


def _build(named: tuple[str, Job]) -> Outcome:
    entry, job = named
    try:
        return entry, pack(build(job.trace, job.fidelity))
    except InputError as error:
        if job.chosen:
            raise
        return entry, error  # leaving out a damaged launch must remain a way past it


def process_pool(count: int, *setup: Any) -> Executor:
    """Loky's workers neither fork JAX's threads nor run the user's script again.

    `setup` is a function and its arguments, which each worker calls first.
    """
    import loky

    pool: Executor = loky.ProcessPoolExecutor(count, initializer=_start_worker, initargs=setup, env=_ENVIRONMENT)
    return pool


def _start_worker(setup: Callable[..., None] = lambda: None, *arguments: Any) -> None:
    """Loky takes a worker that grows by 300 MB for leaking, restarts it and warns. Ours grow with their kernels."""
    from loky import process_executor

    process_executor._MAX_MEMORY_LEAK_SIZE = sys.maxsize
    setup(*arguments)
