"""From an address operand to checked pointers into this process, and to what the trace records of the access."""

from typing import NamedTuple

from jaxmodel.native.flow import each, each_bit, finish, routine, when
from jaxmodel.native.storage import Array, Struct, Variable, load, prefetch, spill, store
from jaxmodel.native.values import I32, U8, U32, U64, Value, constant, intrinsic, minimum, where
from jaxmodel.tracer.compile.sass import Operand
from jaxmodel.tracer.machine.lanes import LANE, first_lane, to_lanes, to_mask
from jaxmodel.tracer.machine.recording import note_access
from jaxmodel.tracer.machine.state import ALL_LANES, BLOCK, LINE_BYTES, RANK_SHIFT, Status, Use
from jaxmodel.tracer.machine.warp import Warp, low_word, note_stray
from jaxmodel.tracer.memory import (
    BANK_SPAN,
    CONSTANT_WINDOW,
    LOCAL_WINDOW,
    PAGE,
    PAGE_BITS,
    PARAMETER_WINDOW,
    SHARED_WINDOW,
    SIZE,
    START,
)
from jaxmodel.traces.schema import LANES, Space


class Window(NamedTuple):
    """Generic addresses that stand for another space's."""

    start: int
    size: int
    space: Space
    bank: int = 0


WINDOWS = (
    Window(SHARED_WINDOW, 1 << 32, Space.SHARED),
    Window(LOCAL_WINDOW, 1 << 32, Space.LOCAL),
    Window(CONSTANT_WINDOW, BANK_SPAN, Space.CONSTANT, bank=3),
    Window(PARAMETER_WINDOW, BANK_SPAN, Space.CONSTANT, bank=0),
)
_SCALES = {"X4": 4, "X8": 8, "X16": 16}
_STRIDES_AHEAD = 4
_FAILED = constant(0, U64).spread(LANES)


def lane_addresses(w: Warp, operand: Operand, space: Space | None, remote: bool = False) -> Value:
    """The sum of an address's registers and offset, in 64 bits. A generic access has no `space`.

    Only a `remote` access to shared memory can reach another block's.
    """
    wide = space in (Space.GLOBAL, None)
    total = w.slot(operand, low_word).view(I32).astype(U64 if wide else U32)
    for term in reversed(operand.terms):  # the uniform ones first, while the sum is a scalar
        value = w.pair(term) if wide and term.suffix != "U32" else w.word(term).astype(total.dtype)
        total += value * _SCALES.get(term.suffix, 1)
    if space == Space.SHARED and not remote:
        total &= w.machine.own_shared
    return (total if wide else total.view(I32).astype(U64)).spread(LANES)


def spaces_of(addresses: Value) -> Value:
    spaces = constant(Space.GLOBAL, U32)
    for window in WINDOWS:
        spaces = where(addresses - window.start < window.size, window.space, spaces)
    return spaces


def locate(w: Warp, addresses: Value, mask: Value, space: Space | None, size: int, use: Use, bank: int = 0) -> Value:
    """Pointers to `size` bytes for each lane. Those outside `mask`, which must not be empty, get another lane's."""
    check = _locate_generic if space is None else _locate_global if space == Space.GLOBAL else _locate_private
    which = {"space": space, "bank": bank} if check is _locate_private else {}
    pointers = check(w.machine, w.state, mask, addresses, size=size, use=use, **which)
    with when(pointers[0] == 0):
        w.stop(Status.STRAY)
    if space in (Space.GLOBAL, None):
        _fetch_ahead(w, pointers[0], size)
    return pointers


def locate_in_cluster(w: Warp, addresses: Value, mask: Value, size: int) -> Value:
    """Likewise, to write in the shared memory of the blocks that the addresses name."""
    pointers = _locate_in_cluster(w.machine, w.state, mask, addresses, size=size, use=Use.WRITE)
    with when(pointers[0] == 0):
        w.stop(Status.STRAY)
    return pointers


def _fetch_ahead(w: Warp, pointer: Value, size: int) -> None:
    """The CPU cannot see an instruction's stride, since all of one form share their code."""
    stride = (pointer.astype(U32) - w.record.latest).view(I32).astype(U64)
    w.record.latest = pointer
    for line in range(0, size * LANES, LINE_BYTES):
        prefetch(pointer + _STRIDES_AHEAD * stride + line)


def record(w: Warp, addresses: Value, mask: Value, space: Space | None) -> None:
    with when(w.machine.recording & w.record.addressed.astype(U32) != 0):
        (_note_generic if space is None else note_access)(w.machine, w.step, mask, addresses)


def access(w: Warp, operand: Operand, space: Space | None, size: int, use: Use) -> Value:
    """Locate an address operand for the lanes that are on, and record the access."""
    addresses = lane_addresses(w, operand, space)
    pointers = locate(w, addresses, w.mask, space, size, use, operand.bank)
    record(w, addresses, w.mask, space)
    return pointers


def _tamed(addresses: Value, mask: Value) -> Value:
    """Lanes that are off often hold wild addresses."""
    tamed = Variable(addresses)
    with when(mask != ALL_LANES):
        tamed.value = where(to_lanes(mask), addresses, spill(addresses)[first_lane(mask)])
    return tamed.value


def _strays(offsets: Value, length: Value, size: int) -> Value:
    """Which lanes are out of bounds or misaligned. The rotation makes a misaligned offset huge."""
    return intrinsic("fshr", offsets, offsets, size.bit_length() - 1) >= length // size


@routine
def _locate_global(machine: Struct, warp: Struct, mask: Value, addresses: Value, size: int, use: Use) -> Value:
    """One look-up does for lanes that read in one allocation, or write on one page."""
    offsets, ends = _tamed(addresses, mask) - START, Array(machine.ends, U64)

    def mark(page: Value) -> None:
        if Use.READ in use:
            Array(machine.read, U8)[page] = 1
        if Use.WRITE in use:
            with when(Array(machine.written, U8)[page] == 0):
                _before_first_write(machine, page)

    def accept_from(low: Value) -> None:
        with when(low < SIZE):
            start, end = low & -PAGE, ends[low >> PAGE_BITS]
            end = minimum(end, start + PAGE) if Use.WRITE in use else end
            with when((end > start) & ~_strays(offsets - start, end - start, size).any()):
                mark(low >> PAGE_BITS)
                finish(offsets + machine.arena)

    accept_from(offsets[0])  # most accesses ascend, and the lowest lane takes time to find
    if use == Use.READ:
        accept_from(offsets.reduce("min"))
    listed = spill(offsets)
    for lane in each_bit(mask):
        offset = listed[lane]
        page = offset % SIZE >> PAGE_BITS
        with when((offset >= SIZE) | (offset + size > ends[page]) | (offset & size - 1 != 0)):
            note_stray(machine, offset + START, constant(1, U32) << lane, Space.GLOBAL, size, use, 0)
            finish(_FAILED)
        mark(page)
    return offsets + machine.arena


@routine
def _before_first_write(machine: Struct, page: Value) -> None:
    """Mark a page, and save it if there is a snapshot. Zeros need no saving, so a new array costs that no memory."""
    Array(machine.written, U8)[page] = 1
    with when((originals := load(machine.originals, U64)) != 0):
        for line in each(PAGE // LINE_BYTES):
            offset = page * PAGE + line * LINE_BYTES
            content = load(machine.arena + offset, U64, LINE_BYTES // 8)
            with when((content != 0).any()):
                store(originals + offset, content)


@routine
def _locate_private(
    machine: Struct, warp: Struct, mask: Value, addresses: Value, space: Space, bank: int, size: int, use: Use
) -> Value:
    """In the block's shared memory, the thread's stack, or a constant bank."""
    if space == Space.SHARED:
        floor, origins = machine.shared_floor, Struct(warp.block, BLOCK).shared
        length = machine.shared_ceiling - floor
    elif space == Space.LOCAL:
        floor, length = machine.stack_floor, machine.stack_bytes
        origins = (LANE * length.astype(U32)).astype(U64) + (warp.stack - floor)
    else:
        span = machine.array("banks")[bank]
        floor, origins, length = constant(0, U64), span.start, span.size * (use == Use.READ)
    with when((bad := to_mask(_strays(addresses - floor, length, size)) & mask) != 0):
        note_stray(machine, spill(addresses)[first_lane(bad)], bad, space, size, use, bank)
        finish(_FAILED)
    return _tamed(addresses + origins, mask)


@routine
def _locate_in_cluster(machine: Struct, warp: Struct, mask: Value, addresses: Value, size: int, use: Use) -> Value:
    block, floor = Struct(warp.block, BLOCK), machine.shared_floor
    ranks, offsets = addresses >> RANK_SHIFT, addresses & (1 << RANK_SHIFT) - 1
    strays = _strays(offsets - floor, machine.shared_ceiling - floor, size) | (ranks >= machine.members)
    with when((bad := to_mask(strays) & mask) != 0):
        note_stray(machine, spill(addresses)[first_lane(bad)], bad, Space.SHARED, size, use, 0)
        finish(_FAILED)
    apart = (ranks.astype(U32) * machine.block_bytes.astype(U32)).astype(U64)
    return _tamed(offsets + apart + (block.shared - block.rank.astype(U64) * machine.block_bytes), mask)


@routine
def _locate_generic(machine: Struct, warp: Struct, mask: Value, addresses: Value, size: int, use: Use) -> Value:
    pointers, rest = Variable(addresses), Variable(mask)

    def take(part: Value, found: Value) -> None:
        with when(found[0] == 0):
            finish(_FAILED)
        pointers.value = where(to_lanes(part), found, pointers.value)
        rest.value &= ~part

    with when(to_mask(addresses >= SHARED_WINDOW) & mask != 0):
        for start, length, space, bank in WINDOWS:
            with when((part := to_mask(addresses - start < length) & mask) != 0):
                check = _locate_in_cluster if space == Space.SHARED else _locate_private
                which = {"space": space, "bank": bank} if check is _locate_private else {}
                take(part, check(machine, warp, part, addresses - start, size=size, use=use, **which))
    with when((part := rest.value) != 0):
        take(part, _locate_global(machine, warp, part, addresses, size=size, use=use))
    return _tamed(pointers.value, mask)


@routine
def _note_generic(machine: Struct, step: Struct, mask: Value, addresses: Value) -> None:
    """A trace gives a warp's access one space: that of its first lane."""
    spaces = spaces_of(addresses)
    space = spill(spaces)[first_lane(mask)]
    step.code = Array(machine.generic_rows, U32)[step.code * len(Space) + space]
    bare = where(space == Space.GLOBAL, addresses, addresses & 0xFFFFFFFF)
    note_access(machine, step, to_mask(spaces == space) & mask, bare)
