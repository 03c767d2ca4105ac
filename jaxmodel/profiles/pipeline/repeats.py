"""Programs launch the same small kernel thousands of times, on arrays that lie elsewhere. Those share one profile."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import xxhash
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import column, offsets
from jaxmodel.profiles.demand.coalescing import LINE
from jaxmodel.profiles.demand.requests import STACKS
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE
from jaxmodel.traces.arrays import to_batch, to_numpy
from jaxmodel.traces.schema import ADDRESSES, Chunk, Space

_ALIGNMENT = LINE * LINES_A_GRANULE  # nothing in a profile depends on an address beyond this, and its neighbours


class Relocated(NamedTuple):
    """A chunk whose regions of global memory are packed together in their order, with room between them."""

    chunk: Chunk
    starts: NDArray  # the lowest line of each region here
    shifts: NDArray  # and how many lines further it really lies

    def real(self, line: NDArray) -> NDArray:
        if not len(self.starts):
            return line
        return line + self.shifts[np.searchsorted(self.starts, line, "right") - 1] * (line < STACKS // LINE)

    def digest(self) -> bytes:
        chunk = self.chunk
        tables = chunk.code, chunk.warps, chunk.steps, chunk.addresses, chunk.patterns, chunk.shared_addresses
        return b"".join(xxhash.xxh3_128_digest(table.serialize()) for table in tables) + str(chunk.cluster).encode()


def relocate(chunk: Chunk) -> Relocated:
    step, base, pattern = (column(chunk.addresses, name) for name in ADDRESSES.names)
    rows = np.flatnonzero(column(chunk.code, "space")[column(chunk.steps, "code")[step]] == Space.GLOBAL)
    if not len(rows):
        return Relocated(chunk, rows, rows)
    lanes = to_numpy(chunk.patterns.column("offsets").flatten())
    reach = int(np.abs(lanes).max()) + int(column(chunk.code, "width").max()) + _ALIGNMENT
    ordered = np.sort(base[rows])
    first = np.flatnonzero(np.append(True, np.diff(ordered) > 2 * reach + _ALIGNMENT))
    low = (ordered[first] - reach) // _ALIGNMENT * _ALIGNMENT
    sizes = -((low - ordered[np.append(first[1:], len(ordered)) - 1] - reach) // _ALIGNMENT) * _ALIGNMENT
    starts, moved = offsets(sizes), base.copy()
    moved[rows] -= (low - starts)[np.searchsorted(ordered[first], base[rows], "right") - 1]
    packed = replace(chunk, addresses=to_batch(ADDRESSES, step, moved, pattern))
    return Relocated(packed, starts // LINE, (low - starts) // LINE)
