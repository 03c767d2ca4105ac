"""TMA: copies of a run of bytes, or of a box of a tensor, between global and shared memory. They finish at once.

A copy moves pieces of 16 bytes, and the code here gives one to each lane, 32 at a time.
"""

from collections.abc import Callable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from jaxmodel.native.flow import each, each_bit, when
from jaxmodel.native.storage import Struct, Variable, load, spill, store
from jaxmodel.native.values import F32, I32, I64, U8, U32, U64, Value, clip, constant, minimum, where
from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.instructions.atomics import update_of
from jaxmodel.tracer.instructions.mbarriers import OFFSET, complete_copy
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine import tensor_maps as maps
from jaxmodel.tracer.machine.addressing import locate, locate_in_cluster, record
from jaxmodel.tracer.machine.lanes import LANE, first_lane, to_mask
from jaxmodel.tracer.machine.state import MOST_COPY_BYTES, RANK_SHIFT, Status, Use
from jaxmodel.tracer.machine.warp import Warp, note_stray
from jaxmodel.traces.opcodes import BULK_BYTES
from jaxmodel.traces.schema import LANES, Space

_REDUCTIONS = "ADD MIN MAX INC DEC AND OR XOR"
_NAN = 0x7FF77FF7  # in every format of 16 bits or more
_BYTE = constant(np.arange(BULK_BYTES), U8)
_ELEMENT_BYTES = constant(np.resize([element.dtype.itemsize for element in maps.ELEMENTS], 16), U32)
_PIECE_BYTES = constant(BULK_BYTES, U32)

Change = Callable[[Value, Value], Value]  # from the bytes of a piece at its target and at its source, to its new ones


class Pieces(NamedTuple):
    mask: Value
    offsets: Value  # in shared memory
    addresses: Value  # in global memory
    lengths: Value  # the bytes of each that lie within the tensor


def _lanes(size: Value) -> Iterator[tuple[Value, Value]]:
    """The numbers of the pieces of so many bytes, 32 at a time, and the mask of those that there are."""
    count = minimum(size, MOST_COPY_BYTES) // BULK_BYTES
    for row in each((count + LANES - 1) // LANES):
        numbers = LANE + row.astype(U32) * LANES
        yield numbers, to_mask(numbers < count)


def _in_global(w: Warp, pieces: Pieces, use: Use) -> Value:
    """Pointers to the pieces, which the trace records. One outside the tensor gets any valid pointer."""
    inside = pieces.mask & to_mask(pieces.lengths != 0)
    pointers = Variable(w.machine.array("sink").address.spread(LANES))
    with when(inside != 0):
        with when((skewed := inside & to_mask(pieces.addresses % BULK_BYTES != 0)) != 0):
            stray = spill(pieces.addresses)[first_lane(skewed)]
            note_stray(w.machine, stray, w.mask, Space.GLOBAL, BULK_BYTES, use, 0)
            w.stop(Status.STRAY)
        lasts = pieces.addresses + (pieces.lengths - 1).astype(U64)
        pointers.value = locate(w, lasts, inside, Space.GLOBAL, 1, use) & -BULK_BYTES
        record(w, pieces.addresses, inside, Space.GLOBAL)
    return pointers.value


def _move(pieces: Pieces, targets: Value, sources: Value, change: Change, fill: Value | None = None) -> None:
    """What lies outside the tensor gets `fill`, or else stays."""
    lists = [spill(x.spread(LANES)) for x in (targets, sources, pieces.lengths)]
    for lane in each_bit(pieces.mask if fill is not None else pieces.mask & to_mask(pieces.lengths != 0)):
        target, source, length = (listed[lane] for listed in lists)
        old, new = load(target, U8, BULK_BYTES), load(source, U8, BULK_BYTES)
        store(target, where(length.astype(U8) > _BYTE, change(old, new), old if fill is None else fill))


def _in_blocks(w: Warp, pieces: Pieces, blocks: Value) -> Iterator[Value]:
    """Pointers to the pieces in the shared memory of each of some blocks."""
    for rank in each_bit(blocks):
        yield locate_in_cluster(w, (pieces.offsets | rank << RANK_SHIFT).astype(U64), pieces.mask, BULK_BYTES)


def _in_own(w: Warp, offsets: Value, mask: Value) -> Value:
    return locate(w, offsets.astype(U64), mask, Space.SHARED, BULK_BYTES, Use.READ)


def _use_of_target(modifiers: list[str]) -> Use:
    return Use.UPDATE if set(modifiers) & set(_REDUCTIONS.split()) else Use.WRITE


def _change(modifiers: list[str]) -> Change:
    if _use_of_target(modifiers) == Use.WRITE:
        return lambda old, new: new
    dtype, update = update_of(modifiers, size=4)
    return lambda old, new: update(old.view(dtype), new.view(dtype)).view(U8)


def _receivers(i: Instruction, w: Warp, target: Value) -> Value:
    """As a mask of ranks."""
    return w.word(i.values[2]) >> 16 if "MULTICAST" in i else constant(1, U32) << (target >> RANK_SHIFT & 31)


def _end(w: Warp) -> None:
    """A copy adds many rows to the logs, which have room for one in each turn."""
    w.machine.writes += 1
    w.state.pc = w.following
    w.end_turn()


@implements("UBLKCP UBLKRED", f"S G MULTICAST {_REDUCTIONS} RN FTZ [SU](32|64) B?F(16|32|64)")
def copy_bytes(i: Instruction, w: Warp) -> None:
    """The modifiers name the target's space, and then the source's. A shared target's mbarrier follows its address."""
    (target,), (source,), (to, origin) = i.values[0].terms, i.values[1].terms, i.modifiers[:2]
    size, change = (w.word(i.values[2]) & 0xFFFF) * BULK_BYTES, _change(i.modifiers)
    near, far = (target, source) if to == "S" else (source, target)
    blocks = _receivers(i, w, w.word(target))
    for numbers, mask in _lanes(size):
        along = numbers * BULK_BYTES
        pieces = Pieces(mask, (w.word(near) & OFFSET) + along, w.pair(far) + along.astype(U64), _PIECE_BYTES)
        if to == "G":
            _move(pieces, _in_global(w, pieces, _use_of_target(i.modifiers)), _in_own(w, pieces.offsets, mask), change)
            continue
        sources = _in_global(w, pieces, Use.READ) if origin == "G" else _in_own(w, (w.word(far) & OFFSET) + along, mask)
        for targets in _in_blocks(w, pieces, blocks):
            _move(pieces, targets, sources, change)
    if to == "S":
        complete_copy(w, w.word(target, 1), blocks, size)
    _end(w)


class Box:
    """What a tensor map, and the coordinates that an instruction gives, select."""

    def __init__(self, i: Instruction, w: Warp, first_coordinate: int) -> None:
        (self.registers,), (pointer,) = i.values[0].terms, i.values[1].terms
        self.w, rank = w, int(i.modifiers[0][0])
        found = locate(w, w.pair(pointer).spread(LANES), w.mask, None, maps.MAP_ALIGNMENT, Use.READ)
        self.fields = fields = Struct(found[0], maps.TENSOR_MAP)
        self.element, swizzle = self.format(maps.TYPE_BIT, 4), self.format(maps.SWIZZLE_BIT, 2)
        self.element_bytes = _ELEMENT_BYTES[self.element]
        self.span = constant(BULK_BYTES, U32) << swizzle
        self.corner = [w.word(self.registers, first_coordinate + axis).view(I32).astype(I64) for axis in range(rank)]
        self.steps = [(fields.steps.astype(U32) >> 3 * axis & 7) + 1 for axis in range(rank)]
        self.row_bytes = (fields.array("box")[0].astype(U32) + 1) * self.element_bytes
        self.sides = [fields.array("box")[axis].astype(U32) // self.steps[axis] + 1 for axis in range(1, rank)]
        size = prod((side.astype(U64) for side in self.sides), start=self.row_bytes.astype(U64))
        self.size = size.astype(U32)
        unlike = (self.format(maps.RANK_BIT, 3) != rank - 1) | (self.format(maps.INTERLEAVE_BIT, 2) != 0)
        misshapen = (self.row_bytes % BULK_BYTES != 0) | (swizzle != 0) & (self.row_bytes != self.span)
        with when(unlike | misshapen | (self.element >= len(maps.ELEMENTS)) | (size > MOST_COPY_BYTES)):
            w.machine.fault.mask = w.mask
            w.stop(Status.BAD_TENSOR_MAP)

    def format(self, first_bit: int, bits: int) -> Value:
        return self.fields.format >> first_bit & (1 << bits) - 1

    def pieces(self) -> Iterator[Pieces]:
        fields, element_bytes = self.fields, self.element_bytes.astype(I64)
        lengths = [fields.array("lengths")[axis].astype(I64) + 1 for axis in range(len(self.corner))]
        for numbers, mask in _lanes(self.size):
            rest, place = _divided(numbers, self.row_bytes // BULK_BYTES)
            along = self.corner[0] * element_bytes + (place * BULK_BYTES).astype(I64)
            inside = where(along < 0, 0, clip(lengths[0] * element_bytes - along, 0, BULK_BYTES)).astype(U32)
            for axis, side in enumerate(self.sides, 1):
                rest, place = _divided(rest, side)
                index = self.corner[axis] + (place * self.steps[axis]).astype(I64)
                inside = where((index >= 0) & (index < lengths[axis]), inside, 0)
                high = (fields.high_strides >> 4 * (axis - 1) & 15).astype(I64)
                along += index * ((high << 32 | fields.array("strides")[axis - 1].astype(I64)) << 4)
            offsets = maps.swizzled((self.w.word(self.registers) & OFFSET) + numbers * BULK_BYTES, self.span)
            yield Pieces(mask, offsets, fields.start + along.view(U64), inside)


def _divided(numbers: Value, divisor: Value) -> tuple[Value, Value]:
    """The quotient and the remainder. A CPU divides vectors only of reals, which are exact for numbers this small."""
    quotient = ((numbers.view(I32).astype(F32) + 0.5) * (1 / divisor.astype(F32))).astype(I32).view(U32)
    return quotient, numbers - quotient * divisor


@implements("UTMALDG", "[1-5]D MULTICAST")
def load_box(i: Instruction, w: Warp) -> None:
    """The first operand's registers hold the target, its mbarrier and the coordinates."""
    box = Box(i, w, first_coordinate=2)
    blocks = _receivers(i, w, w.word(box.registers))
    fill = (box.format(maps.NAN_FILL_BIT, 1) * _NAN).spread(4).view(U8)
    dropped = box.format(maps.TF32_BIT, 1) * 0x1FFF

    def rounded(old: Value, new: Value) -> Value:
        return (new.view(U32) + (dropped + 1 >> 1) & ~dropped).view(U8)

    for pieces in box.pieces():
        sources = _in_global(w, pieces, Use.READ)
        for targets in _in_blocks(w, pieces, blocks):
            _move(pieces, targets, sources, rounded, fill)
    complete_copy(w, w.word(box.registers, 1), blocks, box.size)
    _end(w)


@implements("UTMASTG UTMAREDG", f"[1-5]D {_REDUCTIONS}")
def store_box(i: Instruction, w: Warp) -> None:
    """The first operand's registers hold the source and the coordinates. Only the map tells a reduction's type."""
    box = Box(i, w, first_coordinate=1)
    for pieces in box.pieces():
        targets, sources = _in_global(w, pieces, _use_of_target(i.modifiers)), _in_own(w, pieces.offsets, pieces.mask)
        if i.name == "UTMASTG":
            _move(pieces, targets, sources, _change([]))
            continue
        for code, element in enumerate(maps.ELEMENTS):
            kind = element.kind if i.modifiers[1] in ("ADD", "MIN", "MAX") else f"U{8 * element.dtype.itemsize}"
            with when(box.element == code):
                _move(pieces, targets, sources, _change([*i.modifiers, kind]))
    _end(w)
