"""From an address operand to checked places in memory, and to what the trace records of them."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np

from jaxmodel.tracer.compile.sass import ZERO, Operand
from jaxmodel.tracer.faults import Fault
from jaxmodel.tracer.loader import STACK_TOP
from jaxmodel.tracer.memory import CONSTANT_WINDOW, LOCAL_WINDOW, PAGE_BITS, SHARED_WINDOW, START, GlobalMemory
from jaxmodel.tracer.warps import Group, to_masks
from jaxmodel.traces import lanes as lane_patterns
from jaxmodel.traces.schema import Space

WINDOWS = {Space.SHARED: SHARED_WINDOW, Space.LOCAL: LOCAL_WINDOW, Space.CONSTANT: CONSTANT_WINDOW}
_SCALES = {"X4": 4, "X8": 8, "X16": 16}


class Footprint:
    """The addresses of some lanes. Instructions that differ only in their offset share one, and all it works out."""

    def __init__(self, addresses: np.ndarray, lanes: np.ndarray | None, masks: np.ndarray) -> None:
        self.lanes, self.masks = lanes, masks
        if lanes is not None:  # lanes that are off often hold wild addresses
            addresses = np.where(lanes, addresses, addresses.flat[lanes.argmax()])
        self.addresses = addresses
        self.low, self.high = int(addresses.min()), int(addresses.max())
        self.indices: dict[tuple, np.ndarray] = {}
        self.recorded: tuple[np.ndarray, np.ndarray] | None = None

    @cached_property
    def gaps(self) -> np.ndarray:
        return self.addresses - self.low

    @cached_property
    def gap_bits(self) -> int:
        return int(np.bitwise_or.reduce(self.gaps, axis=None))

    def split(self) -> tuple[np.ndarray, np.ndarray | int, np.ndarray]:
        """Each warp's base, its row in the distinct patterns, and those."""
        if self.lanes is None:
            offsets = self.addresses - self.addresses[:, :1]
            if (offsets == offsets[0]).all():
                return self.addresses[:, 0].copy(), 0, np.append(offsets[0], self.masks[0])[None]
        return lane_patterns.split(self.masks, self.addresses)


class Access(NamedTuple):
    """What the trace records of a memory instruction."""

    footprint: Footprint
    offset: int
    spaces: np.ndarray | None = None  # of each warp, for a generic access


class Place(NamedTuple):
    """Some of a group's lanes, and for each the index of its element in `cells`."""

    cells: np.ndarray
    indices: np.ndarray
    lanes: np.ndarray | None


def lane_addresses(g: Group, operand: Operand, wide: bool) -> np.ndarray:
    """The sum of an address's registers, without its offset."""
    total = np.zeros((1, 1), np.int64)
    for term in operand.terms:
        if wide and term.suffix != "U32":
            value = g.pair(term).view(np.int64)
        else:
            value = (g.word(term) if wide else g.word(term).view(np.int32)).astype(np.int64)
        value = value * _SCALES[term.suffix] if term.suffix in _SCALES else value
        total = value if term is operand.terms[0] else total + value
    return g.spread(total)


def footprint(g: Group, operand: Operand, wide: bool) -> Footprint:
    register = operand.terms[0].number if operand.terms and operand.terms[0].kind == "R" else ZERO
    key, found = g.footprints.get(register, (None, None))
    if key != (operand.terms, wide) or found.masks is not g.masks:
        found = Footprint(lane_addresses(g, operand, wide), g.lanes, g.masks)
        g.footprints[register] = (operand.terms, wide), found
    return found


def places(g: Group, operand: Operand, space: Space | None, size: int, writing: bool) -> list[Place]:
    """Where the lanes that are on find `size` bytes each, noting the access. A generic one has no `space`."""
    where = footprint(g, operand, wide=space in (Space.GLOBAL, None))
    g.accessed = Access(where, operand.number) if space else _generic_access(g, where, operand.number)
    if space not in (Space.GLOBAL, None):
        return [locate(g, where, operand.number, space, size, writing, operand.bank)]
    found = []
    for part in _by_window(where, operand.number, g.warps.image.memory):
        own = (
            Space.GLOBAL if space else next((s for s, w in WINDOWS.items() if part.low >> 32 == w >> 32), Space.GLOBAL)
        )
        found.append(locate(g, part, operand.number - WINDOWS.get(own, 0), own, size, writing, bank=3))
    return found


def spaces_of(addresses: np.ndarray) -> np.ndarray:
    return np.select([addresses >> 32 == window >> 32 for window in WINDOWS.values()], list(WINDOWS), Space.GLOBAL)


def _generic_access(g: Group, where: Footprint, offset: int) -> Access:
    """A trace gives a warp's access one space: that of its first lane."""
    if where.high < SHARED_WINDOW:
        return Access(where, offset)
    spaces = spaces_of(where.addresses)
    first = np.take_along_axis(spaces, g.on.argmax(axis=1)[:, None], axis=1)
    kept = g.on & (spaces == first)
    bare = np.where(spaces == Space.GLOBAL, where.addresses, where.addresses & 0xFFFFFFFF)
    return Access(Footprint(bare, kept, to_masks(kept)), offset, first[:, 0])


def _by_window(where: Footprint, offset: int, memory: GlobalMemory) -> Iterator[Footprint]:
    if (first := memory.find(where.low + offset)) and first is memory.find(where.high + offset):
        yield where
        return
    ends = memory.ends.take(where.addresses + offset - START >> PAGE_BITS, mode="clip")
    windows = np.where(ends > 0, ends, where.addresses >> 32)
    for window in np.unique(windows):
        lanes = windows == window if where.lanes is None else (windows == window) & where.lanes
        yield Footprint(where.addresses, lanes, to_masks(lanes))


def locate(g: Group, where: Footprint, offset: int, space: Space, size: int, writing: bool, bank: int = 0) -> Place:
    """Check a footprint that lies in one memory, and index that memory in elements of `size` bytes."""
    warps, lowest = g.warps, 0
    if space == Space.SHARED:
        name, data, origin, length = "shared memory", warps.shared, 0, warps.shared_bytes
        lowest = warps.shared_floor
    elif space == Space.LOCAL:
        name, data, length = "the thread's stack", warps.stack, warps.stack.shape[1]
        origin = STACK_TOP - length
    elif space == Space.CONSTANT:
        name, data, origin = "constant memory", warps.image.banks.get(bank, np.zeros(0, np.uint8)), 0
        length = 0 if writing else len(data)
    elif allocation := warps.image.memory.find(where.low + offset):
        name, data, origin, length = allocation.name, allocation.data, allocation.address, len(allocation.data)
        (warps.image.memory.written if writing else warps.image.memory.read)[allocation.pages.start] = 1
    else:
        raise Fault(warps.image.memory.stray(where.low + offset, size, writing), where.lanes)

    start = where.low + offset - origin
    if start < lowest or start + where.high - where.low + size > length or (start | where.gap_bits) & size - 1:
        raise _stray(where, offset - origin - lowest, size, length - lowest, name, writing)
    if (index := where.indices.get((space, size))) is None:
        index = where.gaps
        if space == Space.SHARED:
            index = index + warps.slot[g.rows, None] * data.shape[1]
        elif space == Space.LOCAL:
            index = index + (g.members[:, None] * 32 + np.arange(32)) * data.shape[1]
        index = where.indices[space, size] = index >> size.bit_length() - 1
    flat = data.reshape(-1)
    cells = flat[start : len(flat) // size * size].view(np.complex128 if size == 16 else f"u{size}")
    return Place(cells, index, where.lanes)


def _stray(where: Footprint, shift: int, size: int, length: int, name: str, writing: bool) -> Fault:
    offsets = where.addresses + shift
    on = np.ones(offsets.shape, bool) if where.lanes is None else where.lanes
    outside = on & ((offsets < 0) | (offsets + size > length))
    lanes = outside if outside.any() else on & (offsets % size != 0)
    access = f"{'write' if writing else 'read'} of {size} bytes at byte {offsets[lanes][0]} of {name}"
    if not outside.any():
        return Fault(f"a misaligned {access}", lanes)
    remedy = "; give dynamic shared memory with --shared" if name == "shared memory" and not length else ""
    return Fault(f"out of bounds: a {access}, which has {length} bytes{remedy}", lanes)
