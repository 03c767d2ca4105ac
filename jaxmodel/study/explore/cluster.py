"""Where work runs: on threads of this process, or on a Dask cluster. Both are a `concurrent.futures.Executor`."""

import logging
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import Any

from loky import cpu_count

from jaxmodel import __version__
from jaxmodel.errors import InputError

CONNECT_SECONDS = 10
# A process for each core, reachable from this machine only, with no dashboard.
LOCAL_OPTIONS: dict[str, Any] = {
    "host": "127.0.0.1",
    "threads_per_worker": 1,
    "dashboard_address": "127.0.0.1:0",
    "worker_dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
    "silence_logs": logging.CRITICAL,
}


class Cluster(Executor):
    """A Dask client as an executor. The tasks of a worker that dies run again on another."""

    def __init__(self, client: Any) -> None:
        self.client = client
        self._executor = client.get_executor(pure=False)

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future:
        future: Future = self._executor.submit(_in_release, __version__, partial(function, **options), *arguments)
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._executor.shutdown(wait and not cancel_futures)


@contextmanager
def cluster(address: Any = "local") -> Iterator[Cluster]:
    """An executor for `profile` and `sweep`: "local", a scheduler's address, or a Dask cluster object."""
    try:
        import distributed
    except ImportError:
        raise InputError("a cluster needs Dask; run `pip install '.[cluster]'` in jaxmodel's folder") from None
    with ExitStack() as stack:
        if address == "local":
            address = stack.enter_context(distributed.LocalCluster(**LOCAL_OPTIONS))
        try:
            client = stack.enter_context(distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except (OSError, ValueError) as error:
            raise InputError(f"no Dask scheduler at {address}: {error}; give tcp://HOST:PORT, or local") from None
        executor = Cluster(client)
        stack.callback(executor.shutdown, cancel_futures=True)
        try:
            yield executor
        except distributed.KilledWorker:
            raise InputError("a task killed every worker that ran it; give the workers more memory") from None


@contextmanager
def workers(executor: Executor | None, shared: Any) -> Iterator[tuple[Callable[..., Future], Callable[[], int]]]:
    """Yield `submit(function, item)`, which runs `function(shared, item)`, and `width()`: how many run at once."""
    with ExitStack() as stack:
        if executor is None:
            executor = ThreadPoolExecutor(cpu_count())
            stack.callback(executor.shutdown, cancel_futures=True)
        pool = executor
        if isinstance(pool, Cluster):
            client = pool.client
            # A task's result goes to each worker once and, unlike scattered data, outlives the worker that holds it.
            held = client.submit(_same, shared, pure=False)
            yield lambda function, item: pool.submit(function, held, item), lambda: sum(client.nthreads().values())
        else:
            yield lambda function, item: pool.submit(function, shared, item), cache(cpu_count)


def in_order(started: Iterable[tuple[Any, Future]], width: Callable[[], int]) -> Iterator[tuple[Any, Any]]:
    """Each item with its future's result, starting only enough tasks ahead to keep the workers busy."""
    pending: deque[tuple[Any, Future]] = deque()
    try:
        for task in started:
            pending.append(task)
            while len(pending) > 2 * max(width(), 1):
                yield pending[0][0], pending.popleft()[1].result()
        while pending:
            yield pending[0][0], pending.popleft()[1].result()
    finally:
        for _, future in pending:
            future.cancel()


def _in_release(release: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if release != __version__:
        raise InputError(f"a worker has jaxmodel {__version__}, and this is {release}; install the same on all")
    return function(*arguments)


def _same(value: Any) -> Any:
    return value
