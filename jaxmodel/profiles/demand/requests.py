"""A chunk's accesses as requests: each a place, and one of a few shapes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import column
from jaxmodel.profiles.demand.coalescing import (
    AS_A_FILL,
    IN_TURN,
    KEY,
    LINE,
    PACKED,
    SECTOR,
    TAG_SPAN,
    Shapes,
    coalesced,
    manner,
)
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Role
from jaxmodel.traces.arrays import to_numpy
from jaxmodel.traces.hashing import factorize
from jaxmodel.traces.schema import ADDRESSES, LANES, Chunk, Space

STACKS, STACK_SPAN = 1 << 60, 1 << 30  # where the interleaved local memory of each warp slot is placed
STACK_OWNERS = 144  # SMs whose warp slots have local memory of their own; later blocks use it again

_REQUEST = np.dtype([("line", "i8"), ("step", "i4"), ("code", "i4"), ("shape", "i4")], align=True)
_FORM = np.dtype([("space", "u1"), ("manner", "u1"), ("pieces", "u2"), ("span", "u2")])


class Requests(NamedTuple):
    """To L1, to shared memory, and for indexed constants, whose addresses only the tracer records."""

    each: NDArray  # ascending by step. A shape's lines count from the request's `line`.
    by_warp: NDArray  # where each warp's start, and then where the last one's end
    shapes: Shapes

    def of_warps(self, warps: slice) -> "Requests":
        """`warps` takes in the end of the last one."""
        edges = self.by_warp[warps]
        return self._replace(each=self.each[edges[0] : edges[-1]], by_warp=edges - edges[0])

    def total(self, name: str) -> NDArray:
        """Each request's `lines`, `sectors` or `wavefronts`."""
        return self.shapes.each[name][self.each["shape"]]


def forms_of(code: Code) -> NDArray:
    """How each row's accesses become requests. Wide local ones take a request a word, and wider ones one a sector."""
    forms, space, role = np.zeros(len(code.pc), _FORM), code.space, code.role
    is_shared, is_cached = space == Space.SHARED, code.access >= 0
    width = np.minimum(np.maximum(code.width, 1 + 3 * is_shared), np.array([1, SECTOR, 4, 16, 1])[space])
    is_packed = (role == Role.COPY) | (role == Role.BULK_STORE)
    service = np.where(
        is_cached, PACKED * is_packed + AS_A_FILL * (role == Role.BULK_COPY), IN_TURN * code.serial_lanes
    )
    forms["space"], forms["manner"], forms["span"] = space, manner(width, service), np.where(is_cached, TAG_SPAN, 4)
    forms["pieces"] = np.where(is_cached, np.maximum(-(-code.width // width), 1), space != Space.NONE)
    return forms


def requests_of(chunk: Chunk, forms: NDArray, warp_ends: NDArray, warp_slots: NDArray) -> Requests:
    """`warp_slots` tells whose local memory each warp uses."""
    rows, (step, base, pattern) = column(chunk.steps, "code"), (column(chunk.addresses, n) for n in ADDRESSES.names)
    most = len(step) if forms["pieces"].max() <= 1 else int(forms["pieces"][rows[step]].sum())
    each, by_warp = np.empty(most, _REQUEST), np.zeros(len(warp_ends) + 1, np.int64)
    keys = np.empty(most, np.int64)
    count = _request(rows, step, base, pattern, forms, warp_ends, warp_slots, keys, each, by_warp)
    keys, each["shape"][:count] = factorize(keys[:count])
    offsets = to_numpy(chunk.patterns.column("offsets").flatten()).reshape(-1, LANES)
    shapes = coalesced(keys.view(KEY), column(chunk.patterns, "mask"), offsets)
    return Requests(each[:count], by_warp, shapes)


@native
def _request(
    rows: NDArray,
    steps: NDArray,
    bases: NDArray,
    patterns: NDArray,
    forms: NDArray,
    warp_ends: NDArray,
    warp_slots: NDArray,
    keys: NDArray,
    requests: NDArray,
    by_warp: NDArray,
) -> int:
    """Each request's key is a KEY, as one word."""
    access = count = 0
    for warp in range(len(warp_ends)):
        while access < len(steps) and steps[access] < warp_ends[warp]:
            row, base, stride = rows[steps[access]], bases[access], SECTOR
            form = forms[row]
            if form.space == Space.LOCAL:
                base, stride = STACKS + warp_slots[warp] * STACK_SPAN + (base & 0xFFFFFF) // 4 * LINE, LINE
            for _ in range(form.pieces):
                keys[count] = patterns[access] | (base & form.span - 1) << 32 | form.space << 48 | form.manner << 56
                request = requests[count]
                request.step, request.code, request.line = steps[access], row, base // TAG_SPAN * (TAG_SPAN // LINE)
                base, count = base + stride, count + 1
            access += 1
        by_warp[warp + 1] = count
    return count
