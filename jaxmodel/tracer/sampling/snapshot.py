"""Global memory as it was, so that blocks can run a second time. Only the pages that a launch writes are kept."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np

from jaxmodel.tracer.memory import SIZE, GlobalMemory, zero_pages

MOST_BYTES = 8 << 30  # of the arrays that a launch writes


@contextmanager
def snapshot(memory: GlobalMemory) -> Iterator[Callable[[], None]]:
    """Yield a function that puts memory back as it is now. Meanwhile the engine saves each page before it writes it."""
    originals = np.frombuffer(zero_pages(SIZE), np.uint8)
    for span in memory.written_spans():
        originals[span] = memory.bytes[span]

    def rewind() -> None:
        for span in memory.written_spans():
            memory.bytes[span] = originals[span]

    memory.originals[0] = originals.ctypes.data
    try:
        yield rewind
    finally:
        memory.originals[0] = 0


@contextmanager
def results_kept(memory: GlobalMemory, rewind: Callable[[], None]) -> Iterator[None]:
    """Memory ends as it is now, whatever runs meanwhile. The results wait in a file, since they can be gigabytes."""
    spans = memory.written_spans()
    with tempfile.TemporaryFile() as file:
        file.writelines(memory.bytes[span].data for span in spans)
        yield
        rewind()
        file.seek(0)
        for span in spans:
            file.readinto(memory.bytes[span].data)
