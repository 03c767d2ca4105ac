"""Native code that starts blocks and gives their warps turns. It can return at any turn, and go on when called again.

A block runs until it ends, and the next takes its place, which is still in the CPU's caches. Only when a warp yields,
as it may be waiting for another block, does the next place get a turn. The blocks of a cluster share a place, and
start and end together.
"""

from collections.abc import Iterator
from typing import Any

from jaxmodel.native.flow import each, finish, hand_over, loop, when
from jaxmodel.native.storage import Array, Struct, Variable, clear, spill
from jaxmodel.native.values import BOOL, U32, U64, Value, constant, maximum, minimum, where
from jaxmodel.tracer.machine.recording import append
from jaxmodel.tracer.machine.state import (
    ALL_LANES,
    ALWAYS,
    BARRIERS,
    BLOCK,
    FIRST_WARP,
    LOGS,
    MOST_COPY_BYTES,
    RECORD,
    STEP,
    WARP,
    State,
    Status,
    offset_of,
)
from jaxmodel.traces.opcodes import BULK_BYTES
from jaxmodel.traces.schema import LANES

TURN_STEPS = 2048  # a turn ends at the first jump after so many instructions, which keeps its log in the CPU's cache
QUIET_ROUNDS = 1024  # in which others run but write nothing, before a sleep times out
_GOLDEN_FRACTION = 0x9E3779B9  # of 2^32


def schedule(machine: Struct) -> Value:
    with loop() as leave_if:
        leave_if(machine.finished == machine.count)
        first = _block(machine, constant(0, U64))
        with when(machine.place == machine.opened):
            first.busy, machine.opened = 0, machine.opened + 1
        with when((first.busy == 0) & (machine.started < machine.count)):
            for member in each(machine.members):
                _start(machine, member)
            machine.started, first.busy, first.quiet_rounds = machine.started + 1, 1, 0
        busy: Any = first.busy != 0
        with when(~busy):
            _next_place(machine)
        with when(busy):
            for member in each(machine.members, start=machine.member):
                block = _block(machine, member)
                for rank in each(machine.warps, start=machine.rank):
                    with when((warp := _warp(machine, block, rank)).state == State.RUNNING):
                        machine.member, machine.rank = member, rank
                        _give_turn(machine, block, warp)
                machine.rank = 0
            machine.member = 0
            _end_round(machine, first)
    return constant(Status.FINISHED, U32)


def _block(machine: Struct, member: Value) -> Struct:
    """Of the cluster whose turn it is."""
    return Struct(machine.places + (machine.place * machine.members + member) * machine.block_bytes, BLOCK)


def _warp(machine: Struct, block: Struct, rank: Value) -> Struct:
    return Struct(block.address + FIRST_WARP + rank * machine.warp_bytes, WARP)


def _warps(machine: Struct, block: Struct) -> Iterator[Struct]:
    return (_warp(machine, block, rank) for rank in each(machine.warps))


def _cluster_warps(machine: Struct) -> Iterator[Struct]:
    return (warp for member in each(machine.members) for warp in _warps(machine, _block(machine, member)))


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


def _start(machine: Struct, member: Value) -> None:
    block, cluster, inner = _block(machine, member), Array(machine.blocks, U64)[machine.started], member
    block.position, block.index = machine.started * machine.members + member, cluster * machine.members + member
    block.rank, block.early, block.arrived, block.phase = member, 0, 0, 0
    for axis in range(3):
        clusters, length = (machine.array(name)[axis].astype(U64) for name in ("grid", "cluster"))
        block.array("coordinates")[axis] = cluster % clusters * length + inner % length
        cluster, inner = cluster // clusters, inner // length
    block.shared = block.address + machine.shared_offset
    clear(block.shared, machine.stack_offset - machine.shared_offset)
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
    with when(recording & (steps != 0)):
        machine.steps.length += steps
        turn = append(machine, "turns")
        turn.warp = block.position * machine.warps.astype(U64) + warp.rank.astype(U64)
        turn.steps, turn.accesses = machine.steps.length, machine.accesses.length
    with when(status != Status.TURN_OVER):
        finish(status)


def turn_room(instructions: Any) -> Any:
    """The most rows that a turn can add to a log. It may end with all of the code, in which an instruction has up to
    two accesses, and with one bulk copy."""
    return 2 * (TURN_STEPS + instructions + 2) + MOST_COPY_BYTES // (LANES * BULK_BYTES)


def _end_round(machine: Struct, first: Struct) -> None:
    """Every warp of the cluster that could run has had a turn."""
    seen, steps = Variable(constant(0, U32)), Variable(constant(0, U64))

    def any_is(*states: State) -> Value:
        return seen.value & sum(1 << state for state in states) != 0

    for member in each(machine.members):
        block, alive = _block(machine, member), Variable(constant(0, U32))
        for warp in _warps(machine, block):
            seen.value |= constant(1, U32) << warp.state
            alive.value += (warp.state != State.DONE).astype(U32)
            steps.value += warp.steps
        with when(any_is(State.AT_BARRIER)):
            seen.value |= _open_barriers(machine, block, alive.value).astype(U32) << State.RUNNING
    with when(any_is(State.AT_CLUSTER_BARRIER)):
        seen.value |= _open_cluster_barrier(machine).astype(U32) << State.RUNNING
    stuck = ~any_is(State.RUNNING, State.YIELDED)
    with when(any_is(State.ASLEEP)):
        _wake_sleepers(machine, first, stuck)
    with when(seen.value == 1 << State.DONE):
        Array(machine.counts, U64)[first.position // machine.members] = steps.value
        first.busy, machine.finished = 0, machine.finished + 1
    with when(stuck & any_is(State.AT_BARRIER, State.AT_CLUSTER_BARRIER, State.STUCK) & ~any_is(State.ASLEEP)):
        _stop(Status.DEADLOCK)
    with when(any_is(State.YIELDED)):
        for warp in _cluster_warps(machine):
            warp.state = where(warp.state == State.YIELDED, State.RUNNING, warp.state)
        _next_place(machine)


def _open_cluster_barrier(machine: Struct) -> Value:
    """Let go the warps whose arrival every other has matched, and say if there were any."""
    least, opened = Variable(constant(ALL_LANES, U32)), Variable(constant(False, BOOL))
    for warp in _cluster_warps(machine):
        with when(warp.state != State.DONE):
            least.value = minimum(least.value, warp.cluster_arrivals)
    for warp in _cluster_warps(machine):
        with when((warp.state == State.AT_CLUSTER_BARRIER) & (warp.cluster_arrivals <= least.value)):
            warp.state, opened.value = State.RUNNING, True
    return opened.value


def _wake_sleepers(machine: Struct, first: Struct, stuck: Value) -> None:
    """They look again if memory has changed. A wait times out, as on a GPU, if nothing else seems able to end it."""
    changed = first.writes_seen != machine.writes
    timed_out = ~changed & (stuck | (first.quiet_rounds >= QUIET_ROUNDS))
    first.writes_seen, first.quiet_rounds = machine.writes, where(changed | timed_out, 0, first.quiet_rounds + 1)
    with when(changed | timed_out):
        for warp in _cluster_warps(machine):
            with when(warp.state == State.ASLEEP):
                warp.state, warp.timed_out = State.RUNNING, timed_out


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
