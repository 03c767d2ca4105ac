"""What stores send to L2, once L1 has joined those that follow each other to one line."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.constants import SMALLEST_JOINED_STORE, STORE_BUFFER_LINES
from jaxmodel.profiles.demand.coalescing import SECTOR, Lines, Requests
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import is_store
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.profiles.schema import Stores

_WIDE = 16  # bytes a lane: such a store needs no byte mask, unless it leaves gaps


class StoreCounter:
    """A warp's stores between two waits are joined, unless they are of less than a word, or each has more lines
    than L1's buffer holds."""

    def __init__(self) -> None:
        self._totals = np.zeros(len(Stores._fields))

    def add(self, code: Code, requests: Requests, lines: Lines, joined: Accesses) -> None:
        stores = is_store(code.access)
        chosen = np.flatnonzero(stores[requests.code])
        if not len(chosen):
            return
        excess = np.bincount(requests.code[chosen], requests.lines[chosen] - STORE_BUFFER_LINES, len(stores))
        apart = stores & ((excess > 0) | (code.width < SMALLEST_JOINED_STORE))
        rows = np.flatnonzero((stores & ~apart)[joined.code])
        self._count(code.width[joined.code[rows]], joined.sectors[rows], joined.bytes[rows])
        if apart.any():
            row = np.repeat(requests.code, requests.lines)
            rows = np.flatnonzero(apart[row])
            self._count(code.width[row[rows]], lines.sectors[rows], lines.bytes[rows])

    def _count(self, width: NDArray, sector_bits: NDArray, written: NDArray) -> None:
        sectors = np.bitwise_count(sector_bits)
        unwritten = np.maximum(sectors * np.int16(SECTOR) - written, 0)
        self._totals += Stores(
            sectors=sectors.sum(),
            masked_lines=np.count_nonzero((width < _WIDE) | (unwritten > 0)),
            partial_lines=np.count_nonzero(unwritten),
            partial_sectors=np.minimum(-(-unwritten // SECTOR), sectors).sum(),
        )

    def finish(self, scale: float) -> Stores:
        return Stores(*scale * self._totals)
