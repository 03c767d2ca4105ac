"""How a kernel's global atomics pile up on L2's slices and on single addresses."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.constants import SLICE_INTERLEAVE
from jaxmodel.profiles.demand.coalescing import LINE, Lines, Requests
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import Atomics

_BUCKETS = 16381  # a prime; places that share a bucket count as one
_SECTORS = LINE // 32


class AtomicCounter:
    """An operation is one sector of one request. Lanes that repeat an address take an operation each."""

    def __init__(self) -> None:
        self._by_granule: NDArray = np.zeros((2, 1))  # plain ones, and those on doubles
        self._floats_by_sector: NDArray = np.zeros(1)

    def add(self, code: Code, requests: Requests, lines: Lines) -> None:
        if not (code.access == Access.ATOMIC).any():
            return
        row = np.repeat(requests.code, requests.lines)
        chosen = np.flatnonzero(code.access[row] == Access.ATOMIC)
        line, sectors, row = lines.line[chosen], lines.sectors[chosen], row[chosen]
        count = np.bitwise_count(sectors)
        operations = count + lines.repeats[chosen]
        granule = line // (SLICE_INTERLEAVE // LINE) % _BUCKETS + code.double_atomic[row] * _BUCKETS
        self._by_granule = self._by_granule + np.bincount(granule, operations, 2 * _BUCKETS).reshape(2, -1)
        floats = np.flatnonzero(code.float_atomic[row])
        line, sectors, each = line[floats], sectors[floats], operations[floats] / count[floats]
        for sector in range(_SECTORS):
            buckets, touched = (line * _SECTORS + sector) % _BUCKETS, sectors >> sector & 1
            self._floats_by_sector = self._floats_by_sector + np.bincount(buckets, each * touched, _BUCKETS)

    def finish(self, scale: float) -> Atomics:
        by_granule = scale * self._by_granule
        return Atomics(
            operations=by_granule.sum(axis=1),
            hottest_granule=by_granule[:, by_granule.sum(axis=0).argmax()],
            granule_norm=np.linalg.norm(by_granule, axis=1),
            hottest_sector=scale * self._floats_by_sector.max(),
        )
