"""Native code that starts blocks and gives their warps turns. It can return at any turn, and go on when called again.

A block runs until it ends, and the next takes its place, which is still in the CPU's caches. Only when a warp yields,
as it may be waiting for another block, does the next place get a turn.
"""

from collections.abc import Iterator
from typing import Any

from jaxmodel.tracer.machine.recording import append
from jaxmodel.tracer.machine.state import (
    ALL_LANES,
    ALWAYS,
    BARRIERS,
    BLOCK,
    FIRST_WARP,
    LOGS,
    RECORD,
    STEP,
    WARP,
    State,
    Status,
    offset_of,
)
from jaxmodel.tracer.native.flow import each, finish, hand_over, loop, when
from jaxmodel.tracer.native.storage import Array, Struct, Variable, clear, spill
from jaxmodel.tracer.native.values import U32, U64, Value, constant, maximum, where
from jaxmodel.traces.schema import LANES

TURN_STEPS = 2048  # a turn ends at the first jump after so many instructions, which keeps its log in the CPU's cache
_GOLDEN_FRACTION = 0x9E3779B9  # of 2^32


def schedule(machine: Struct) -> Value:
    with loop() as leave_if:
        leave_if(machine.finished == machine.count)
        block = Struct(machine.places + machine.place * machine.block_bytes, BLOCK)
        with when(machine.place == machine.opened):
            block.busy, machine.opened = 0, machine.opened + 1
        with when((block.busy == 0) & (machine.started < machine.count)):
            _start(machine, block)
        busy: Any = block.busy != 0
        with when(~busy):
            _next_place(machine)
        with when(busy):
            for rank in each(machine.warps, start=machine.rank):
                with when((warp := _warp(machine, block, rank)).state == State.RUNNING):
                    machine.rank = rank
                    _give_turn(machine, block, warp)
            machine.rank = 0
            _end_round(machine, block)
    return constant(Status.FINISHED, U32)


def _warp(machine: Struct, block: Struct, rank: Value) -> Struct:
    return Struct(block.address + FIRST_WARP + rank * machine.warp_bytes, WARP)


def _warps(machine: Struct, block: Struct) -> Iterator[Struct]:
    return (_warp(machine, block, rank) for rank in each(machine.warps))


def _stop(status: Status) -> None:
    finish(constant(status, U32))


def _next_place(machine: Struct) -> None:
    """Blocks begin in the grid's order. Then they take turns in rounds, each of which stands for a trip to L2.

    A round goes backwards, so that a block hears of an earlier one's store only in the next. The first starts with
    the first block, and the others at scattered places: if the same block always reached L2 first, contention would
    be far above or below a GPU's.
    """
    opened = machine.opened
    opening = (opened < machine.resident) & (machine.started < machine.count)
    with when(opening):
        machine.place = opened
    with when(~opening):
        machine.place = where(machine.place == 0, opened, machine.place) - 1
        with when(machine.visits_left == 0):
            machine.place = (machine.rounds * _GOLDEN_FRACTION & 0xFFFFFFFF) * opened >> 32
            machine.rounds, machine.visits_left = machine.rounds + 1, opened
        machine.visits_left -= 1


def _start(machine: Struct, block: Struct) -> None:
    block.position = position = machine.started
    machine.started, block.busy, block.early = position + 1, 1, 0
    block.index = rest = Array(machine.blocks, U64)[position]
    for axis in range(3):
        length = machine.array("grid")[axis].astype(U64)
        block.array("coordinates")[axis], rest = rest % length, rest // length
    block.shared = block.address + machine.shared_offset
    clear(block.shared, machine.shared_bytes)
    for rank in each(machine.warps):
        warp, first = _warp(machine, block, rank), offset_of(WARP, "P")
        clear(warp.address + first, machine.warp_bytes - first)
        warp.block, warp.rank = block.address, rank
        warp.stack = block.address + machine.stack_offset + rank * LANES * machine.stack_bytes
        warp.live = warp.active = ~(constant(ALL_LANES, U32) << machine.threads - rank.astype(U32) * LANES)
        warp.array("P")[ALWAYS] = warp.array("UP")[ALWAYS] = ALL_LANES


def _give_turn(machine: Struct, block: Struct, warp: Struct) -> None:
    recording = machine.recording != 0
    with when(machine.executed >= machine.pause_at):
        _stop(Status.PAUSED)
    with when(warp.steps > machine.max_steps):
        _stop(Status.ENDLESS)
    with when(recording):
        for log in (getattr(machine, name) for name in LOGS):
            with when(log.length + turn_room(machine.instructions.astype(U64)) > log.capacity):
                _stop(Status.LOG_FULL)
    with when(warp.pc >= machine.instructions):
        machine.fault.mask = warp.active
        _stop(Status.LOST)

    machine.turn_start = start = Array(machine.steps.start, STEP).at(machine.steps.length)
    machine.turn_limit = start + TURN_STEPS * STEP.itemsize
    record = Array(machine.records, RECORD)[warp.pc]
    arguments = [machine.address, warp.address, record.address, start, warp.active]
    status = hand_over(record.handler, arguments, like=warp.active, for_good=False)

    steps = (machine.turn_end - start) // STEP.itemsize
    warp.steps += steps
    machine.executed += steps
    with when(recording):
        machine.steps.length += steps
        turn = append(machine, "turns")
        turn.warp = block.position * machine.warps.astype(U64) + warp.rank.astype(U64)
        turn.steps, turn.accesses = machine.steps.length, machine.accesses.length
    with when(status != Status.TURN_OVER):
        finish(status)


def turn_room(instructions: Any) -> Any:
    """The most rows that a turn can add to a log: it may end with all of the code, and a copy has two accesses."""
    return 2 * (TURN_STEPS + instructions + 2)


def _end_round(machine: Struct, block: Struct) -> None:
    """Every warp that could run has had a turn."""
    seen, alive, steps = Variable(constant(0, U32)), Variable(constant(0, U32)), Variable(constant(0, U64))
    for warp in _warps(machine, block):
        seen.value |= constant(1, U32) << warp.state
        alive.value += (warp.state != State.DONE).astype(U32)
        steps.value += warp.steps
    with when(seen.value & 1 << State.AT_BARRIER != 0):
        seen.value |= _open_barriers(machine, block, alive.value).astype(U32) << State.RUNNING
    with when(alive.value == 0):
        Array(machine.counts, U64)[block.position] = steps.value
        block.busy, machine.finished = 0, machine.finished + 1
    with when((alive.value != 0) & (seen.value & (1 << State.RUNNING | 1 << State.YIELDED) == 0)):
        _stop(Status.DEADLOCK)
    with when(seen.value & 1 << State.YIELDED != 0):
        for warp in _warps(machine, block):
            warp.state = where(warp.state == State.YIELDED, State.RUNNING, warp.state)
        _next_place(machine)


def _open_barriers(machine: Struct, block: Struct, alive: Value) -> Value:
    """Let go the warps whose barriers are complete, and say if there were any. None waits for those that have ended."""
    waiting, votes, spent = (spill(constant(0, U32).spread(BARRIERS)) for _ in range(3))
    opened = Variable(alive != alive)
    for warp in _warps(machine, block):
        with when(warp.state == State.AT_BARRIER):
            waiting[warp.barrier] += 1
            votes[warp.barrier] += warp.votes
    for warp in _warps(machine, block):
        with when(warp.state == State.AT_BARRIER):
            barrier, needed = warp.barrier, where(warp.quorum != 0, warp.quorum, alive)
            with when(waiting[barrier] + block.array("early")[barrier] >= needed):
                spent[barrier] = maximum(needed, waiting[barrier]) - waiting[barrier]
                warp.tally = where(warp.against != 0, (votes[barrier] == 0).astype(U32), votes[barrier])
                warp.votes, warp.state, opened.value = 0, State.RUNNING, True
    block.early -= Array(spent.address, block.dtype["early"])[0]
    return opened.value
