"""Barriers in shared memory that count arrivals and bytes, from sm_90 on.

An mbarrier's 64 bits hold 2^20 less the expected arrivals from bit 1, the bytes still expected from bit 21, 2^20 less
the pending arrivals from bit 43, and the parity of its phase on top. For the trace, the engine also counts the phases.
"""

from jaxmodel.native.flow import each_bit, when
from jaxmodel.native.storage import load, spill, store
from jaxmodel.native.values import U32, U64, Value, as_value, constant, where
from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.instructions import atomics
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine import moving
from jaxmodel.tracer.machine.addressing import lane_addresses, locate, locate_in_cluster, record
from jaxmodel.tracer.machine.lanes import first_lane, to_mask
from jaxmodel.tracer.machine.recording import note_meeting
from jaxmodel.tracer.machine.state import RANK_SHIFT, Use
from jaxmodel.tracer.machine.warp import Warp
from jaxmodel.traces import opcodes
from jaxmodel.traces.schema import LANES, REMOTE, Space

OFFSET = (1 << RANK_SHIFT) - 1  # of an address in shared memory
_COUNT, _BYTES = (1 << 20) - 1, (1 << 21) - 1


def _phase_count(w: Warp, pointer: Value, address: Value) -> Value:
    """Where the phases of the mbarrier at `pointer` are counted."""
    return pointer + w.machine.phases_offset - (address & OFFSET) // 2


def _update(w: Warp, pointer: Value, address: Value, arrivals: Value, size: Value, dropped: bool = False) -> Value:
    """Some threads arrive, and `size` more bytes are expected. Returns the state before."""
    old = load(pointer, U64)
    expected = (old >> 1) + arrivals * dropped & _COUNT
    pending, awaited = (old >> 43) + arrivals & _COUNT, (old >> 21) + size & _BYTES
    ends = (pending | awaited) == 0
    store(
        pointer,
        (old >> 63 ^ ends.astype(U64)) << 63 | where(ends, expected, pending) << 43 | awaited << 21 | expected << 1,
    )
    count = _phase_count(w, pointer, address)
    store(count, load(count, U32) + ends.astype(U32))
    w.machine.writes += 1
    return old


def _note(w: Warp, pointer: Value, address: Value, remote: Value, back: int = 0, blocks: Value | int = 1) -> None:
    phase = load(_phase_count(w, pointer, address), U32) - back
    note_meeting(w.machine, w.step, address & OFFSET | remote.astype(U64) * REMOTE, phase, blocks)


def complete_copy(w: Warp, barrier: Value, blocks: Value, size: Value) -> None:
    """`size` bytes have reached each of a set of blocks, which have their mbarriers at one offset."""
    for rank in each_bit(blocks):
        address = (rank << RANK_SHIFT | barrier & OFFSET).astype(U64)
        pointer = locate_in_cluster(w, address.spread(LANES), w.mask, 8)[0]
        with when(rank == first_lane(blocks)):
            _note(w, pointer, address, blocks != constant(1, U32) << w.block.rank, blocks=blocks)
        _update(w, pointer, address, constant(0, U64), -size.astype(U64))


def _arrive(
    w: Warp, addresses: Value, remote: bool, arrivals: Value | int, sizes: Value | int, dropped: bool = False
) -> Value:
    """Lane after lane. Returns the states that they found."""
    if remote:
        pointers = locate_in_cluster(w, addresses, w.mask, 8)
        elsewhere = to_mask((addresses >> RANK_SHIFT).astype(U32) != w.block.rank) & w.mask != 0
    else:
        pointers, elsewhere = locate(w, addresses, w.mask, Space.SHARED, 8, Use.UPDATE), w.mask == 0
    record(w, addresses & OFFSET, w.mask, Space.SHARED)
    lists = [spill(as_value(x, U64).astype(U64).spread(LANES)) for x in (pointers, addresses, arrivals, sizes)]
    _note(w, lists[0][first_lane(w.mask)], lists[1][first_lane(w.mask)], elsewhere)
    found = spill(pointers)
    for lane in each_bit(w.mask):
        pointer, address, count, size = (listed[lane] for listed in lists)
        found[lane] = _update(w, pointer, address, count, size, dropped)
    return load(found.address, U64, LANES)


def _wait(i: Instruction, w: Warp, addresses: Value, pointers: Value) -> None:
    """The warp sleeps until the phase has ended, so that a trace holds one look and not a loop of them."""
    ended = moving.gather(w, pointers, 8)[1::2] >> 31 != w.word(i.values[-1]) >> 31
    waiting = w.mask & ~to_mask(ended)
    w.sleep_while(waiting != 0)
    record(w, addresses, w.mask, Space.SHARED)
    with when(waiting == 0):
        _note(w, spill(pointers)[first_lane(w.mask)], spill(addresses)[first_lane(w.mask)], w.mask == 0, back=1)
    w.write(i.results[0], ended)


@implements("SYNCS", "EXCH 64 ARRIVE PHASECHK TRANS64 TRYWAIT A[01R]T[01RX] RED OPTOUT TMASK CCTL IV IVALL")
def use_mbarrier(i: Instruction, w: Warp) -> None:
    """A modifier such as A1TR gives the arrivals and the bytes: 0, 1, a register's, or (X) so many fewer.

    The one transaction of T1 is that of the thread's earlier copies, which have already ended here.
    """
    if "CCTL" in i:
        return
    address, source = next(operand for operand in i.values if operand.kind == "address"), i.values[-1]
    addresses = lane_addresses(w, address, Space.SHARED, remote="RED" in i)
    if "ARRIVE" in i:
        amounts = next((x for x in i.modifiers if x[0] == "A" and len(x) == 4), "A1TR")
        given = w.word(source)
        arrivals = given if amounts[1] == "R" else int(amounts[1])
        sizes = {"R": given, "X": -given}.get(amounts[3], 0)
        w.write(i.values[0], _arrive(w, addresses, "RED" in i, arrivals, sizes, "OPTOUT" in i))
        return
    pointers = locate(w, addresses, w.mask, Space.SHARED, 8, Use.UPDATE if "EXCH" in i else Use.READ)
    if "PHASECHK" in i:
        _wait(i, w, addresses, pointers)
        return
    record(w, addresses, w.mask, Space.SHARED)
    w.write(i.values[0], atomics.in_turn(w, pointers, U64, lambda old, new: new, w.pair(source).spread(LANES)))
    counts_at = spill(_phase_count(w, pointers, addresses))
    for lane in each_bit(w.mask):  # a wait on the new barrier must not seem to be for the old one's last phase
        store(counts_at[lane], load(counts_at[lane], U32) + 1)


@implements("ARRIVES", "64 LDGSTSBAR (TRANS|ARV)CNT")
def arrive_after_copies(i: Instruction, w: Warp) -> None:
    if "TRANSCNT" in i or "ARVCNT" in i:
        _arrive(w, lane_addresses(w, i.values[0], Space.SHARED), False, int("ARVCNT" in i), 0)
    else:
        atomics.arrive_before_sm_90(i, w)


@implements("STAS REDAS", "32 64 128 ADD MIN MAX AND OR XOR INC DEC [SU](32|64)")
def store_and_signal(i: Instruction, w: Warp) -> None:
    """The address is a pair: of the data, and of the mbarrier that counts its bytes."""
    (address, source), size = i.values, opcodes.width(i.opcode)
    pointers = locate_in_cluster(w, lane_addresses(w, address, Space.SHARED, remote=True), w.mask, size)
    cells = moving.read_cells(w, [source], size)
    if i.name == "STAS":
        moving.scatter(w, w.mask, pointers, cells)
    else:
        atomics.in_turn(w, pointers, *atomics.update_of(i.modifiers, size), cells)
    _arrive(w, w.word(address.terms[0], 1).astype(U64), True, 0, -size)
