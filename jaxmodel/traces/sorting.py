"""An external sort of runs by block and warp, for traces that are far larger than memory."""

import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import pairwise
from typing import IO

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.traces.arrays import bounds, ranges
from jaxmodel.traces.rows import WARP_BITS, Runs, Steps, check_block

SEGMENT_BYTES = 32 << 20  # sorted in memory, then written out
SAMPLE_WEIGHT = 4096  # of the steps between two entries of a segment's index
SAMPLES_AT_ONCE = 200


def regrouped(stream: Iterable[Runs], source: str) -> Iterator[Runs]:
    """Whole blocks, ascending, with one run for each warp. Each warp's steps keep their order."""
    segments: list[_Segment] = []
    held: list[Runs] = []
    with ExitStack() as stack:
        file = None
        for runs in stream:
            held.append(runs)
            if sum(part.nbytes for part in held) >= SEGMENT_BYTES:
                file = file or stack.enter_context(tempfile.TemporaryFile())
                segments.append(_Segment(_sorted(held), file, source))
        if held and not file:
            yield _sorted(held)
        elif file:
            segments += [_Segment(_sorted(held), file, source)] if any(len(part.warp) for part in held) else []
            yield from _merged(segments, source)


def _sorted(parts: list[Runs]) -> Runs:
    """Empties `parts`, to free them."""
    warp, length, steps = Runs.join(parts)
    if (np.diff(warp) > 0).all():
        return Runs(warp, length, steps)
    order = np.argsort(warp, kind="stable")
    return Runs(warp[order], length[order], steps.take(ranges(bounds(length)[order], length[order]))).merged()


def _merged(segments: "list[_Segment]", source: str) -> Iterator[Runs]:
    samples = np.sort(np.concatenate([segment.samples for segment in segments]))
    edges = np.unique([*samples[::SAMPLES_AT_ONCE], max(segment.last for segment in segments) + 1]).tolist()
    for low, high in pairwise(edges):
        parts, size = [], 0
        for segment in segments:
            if segment.samples[0] < high and segment.last >= low:
                parts.append(segment.blocks(low, high))
                size += parts[-1].nbytes
                check_block(size, low, source)
        yield _sorted(parts)


class _Segment:
    """Sorted runs in a temporary file."""

    def __init__(self, runs: Runs, file: IO[bytes], source: str) -> None:
        weights = runs.weights().cumsum()
        self.samples = runs.warp[np.searchsorted(weights, np.arange(0, weights[-1], SAMPLE_WEIGHT))] >> WARP_BITS
        self.last = int(runs.warp[-1]) >> WARP_BITS
        self.file, self.layout = file, []
        try:
            self.start = file.seek(0, 2)
            for column in (runs.warp, runs.length, *runs.steps):
                self.layout.append((column.shape, column.dtype, file.tell() - self.start))
                file.write(np.ascontiguousarray(column).reshape(-1).data)
                file.write(bytes(-column.nbytes % 8))
            self.size = file.tell() - self.start
            file.flush()
        except OSError as error:
            raise InputError(
                f"{source}: sorting this raw trace needs room in {tempfile.gettempdir()} ({error.strerror}); "
                "set TMPDIR to a larger disk"
            ) from None

    def blocks(self, low: int, high: int) -> Runs:
        """A copy of these blocks. The file is mapped anew each time, so that its pages do not pile up in memory."""
        data = np.memmap(self.file, np.uint8, "r", self.start, self.size)
        warp, length, *steps = (np.ndarray(shape, dtype, data, offset) for shape, dtype, offset in self.layout)
        start, stop = np.searchsorted(warp, (low << WARP_BITS, high << WARP_BITS))
        return Runs.join([Runs(warp, length, Steps(*steps)).cut(start, stop)])
