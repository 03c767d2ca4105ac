"""How a kernel's global atomics pile up on L2's slices and on single addresses."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.constants import SLICE_INTERLEAVE
from jaxmodel.profiles.demand.coalescing import LINE, SECTORS
from jaxmodel.profiles.demand.requests import Requests
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import Atomics

_BUCKETS = 16381  # a prime; places that share a bucket count as one


class AtomicCounter:
    """An operation is one sector of one request. Lanes that repeat an address take an operation each."""

    def __init__(self) -> None:
        self._by_granule: NDArray = np.zeros((2, 1))  # plain ones, and those on doubles
        self._floats_by_sector: NDArray = np.zeros(1)

    def add(self, code: Code, requests: Requests) -> None:
        if (code.access == Access.ATOMIC).any():
            if len(self._floats_by_sector) < _BUCKETS:
                self._by_granule, self._floats_by_sector = np.zeros((2, _BUCKETS)), np.zeros(_BUCKETS)
            _count(requests, code, self._by_granule, self._floats_by_sector)

    def finish(self, scale: float) -> Atomics:
        by_granule = scale * self._by_granule
        return Atomics(
            operations=by_granule.sum(axis=1),
            hottest_granule=by_granule[:, by_granule.sum(axis=0).argmax()],
            granule_norm=np.linalg.norm(by_granule, axis=1),
            hottest_sector=scale * self._floats_by_sector.max(),
        )


@native
def _count(requests: Requests, code: Code, by_granule: NDArray, floats_by_sector: NDArray) -> None:
    for index in range(len(requests.each)):
        request = requests.each[index]
        if code.access[request.code] != Access.ATOMIC:
            continue
        shape = requests.shapes.each[request.shape]
        for place in range(shape.first_line, shape.first_line + shape.lines):
            part = requests.shapes.lines[place]
            line, count = request.line + part.line, part.sectors.bit_count()
            granule = line // (SLICE_INTERLEAVE // LINE)
            by_granule[code.double_atomic[request.code], granule % _BUCKETS] += count + part.repeats
            for sector in range(SECTORS * code.float_atomic[request.code]):
                if part.sectors >> sector & 1:
                    floats_by_sector[(line * SECTORS + sector) % _BUCKETS] += (count + part.repeats) / count
