"""Instructions that decide what runs next."""

from jaxmodel.native.flow import when
from jaxmodel.native.values import U32, Value, as_value, constant, where
from jaxmodel.tracer.compile.sass import INSTRUCTION_BYTES, Instruction, Operand
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine import paths
from jaxmodel.tracer.machine.lanes import count_lanes, first_lane, to_lanes, to_mask
from jaxmodel.tracer.machine.recording import note_meeting
from jaxmodel.tracer.machine.state import ALL_LANES, BARRIERS, State, Status
from jaxmodel.tracer.machine.warp import Warp
from jaxmodel.traces.schema import LANES

_EVERY_LANE = constant(ALL_LANES, U32)


def _target(operand: Operand) -> int:
    return operand.number // INSTRUCTION_BYTES & 0xFFFFFFFF


def _number(operand: Operand) -> int:
    return operand.number


def _taking(i: Instruction, w: Warp) -> Value:
    mask = w.mask
    for condition in (*i.results, *i.conditions):
        mask &= to_mask(w.predicate(condition))
    return mask


def _branch(w: Warp, taken: Value, target: Value) -> None:
    with when(taken == 0):
        w.go_on()
    with when((taken == w.path) & (w.record.patience == 0)):
        w.jump(target, w.path)
    paths.branch(w.state, taken, target, w.following)
    with when((w.record.patience != 0) & (w.state.pc < w.following)):
        paths.poll(w.machine, w.state, w.record.patience)
    w.follow_path()


def _meet(w: Warp, rendezvous: Value | int, wanted: Value) -> None:
    w.state.pc = w.following
    paths.meet(w.state, as_value(rendezvous, U32), wanted.spread(LANES))
    w.follow_path()


def _pass_if_whole(w: Warp) -> None:
    with when(w.path == w.state.live):
        w.go_on()


@implements("BRA", "U ANY DIV CONV")
def branch(i: Instruction, w: Warp) -> None:
    taken = _taking(i, w)
    if "DIV" in i or "CONV" in i:
        wanted = w.integer(i.values[0]) if len(i.values) > 1 else _EVERY_LANE
        diverged = to_mask(wanted & w.state.live & ~w.path != 0) != 0
        taken = where(diverged == ("DIV" in i), taken, 0)
    if "ANY" in i:
        taken = where(taken != 0, w.path, 0)
    _branch(w, taken, w.slot(i.values[-1], _target))


@implements("CALL RET BRX BRXU", "REL ABS NOINC NODEC")
def jump(i: Instruction, w: Warp) -> None:
    first, last, taken = i.values[0], i.values[-1], _taking(i, w)
    if "ABS" in i:  # of the driver's printf, malloc, free or assert
        w.machine.fault.address, w.machine.fault.mask = w.pair(first)[first_lane(taken)], taken
        w.state.pc = w.following
        w.end_turn(Status.SERVICE)
    elif first.kind == "bits":
        _branch(w, taken, w.slot(first, _target))
    else:
        origin = w.word(last) if last is not first else constant(0, U32)
        origin += w.following * INSTRUCTION_BYTES * i.name.startswith("BRX")
        targets = where(to_lanes(taken), (w.word(first) + origin) // INSTRUCTION_BYTES, w.following)
        paths.scatter(w.state, targets)
        w.follow_path()


@implements("EXIT", "KEEPREFCOUNT NO_ATEXIT PREEMPTED")
def leave(i: Instruction, w: Warp) -> None:
    staying = ~_taking(i, w)
    w.state.live &= staying
    w.state.active, w.state.pc = w.path & staying, w.following
    paths.release(w.state)
    paths.resume(w.state)
    w.follow_path()


@implements("BPT", "TRAP")
def trap(i: Instruction, w: Warp) -> None:
    w.machine.fault.mask = w.mask
    w.stop(Status.TRAPPED)


@implements("BSSY", "RECONVERGENT RELIABLE")
def note_lanes(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], w.mask)


@implements("BSYNC", "RECONVERGENT RELIABLE")
def reconverge(i: Instruction, w: Warp) -> None:
    _pass_if_whole(w)
    _meet(w, w.slot(i.values[0], _number), w.word(i.values[0]))


@implements("BREAK", "RELIABLE")
def break_out(i: Instruction, w: Warp) -> None:
    paths.excuse(w.state, w.slot(i.values[0], _number), _taking(i, w))
    paths.release(w.state)


@implements("WARPSYNC", "ALL COLLECTIVE EXCLUSIVE 64")
def synchronize_warp(i: Instruction, w: Warp) -> None:
    """The lanes of a collective may stand at different places, each with registers of its own.

    So each leaves here what it brings, which `Program` has appended as a last operand, for `crosslane` to read.
    """
    wanted = (_EVERY_LANE if "ALL" in i else w.integer(i.values[0])).spread(LANES)
    alone = "COLLECTIVE" in i or "EXCLUSIVE" in i
    if "COLLECTIVE" in i:
        w.state.party = where(w.on, wanted, w.state.party)
        if (brought := i.operands[-1]).kind != "bits":
            offered = w.state.array("offered")
            for index in range(1 + ("64" in i)):
                value = w.predicate(brought).astype(U32) if brought.kind[-1] == "P" else w.word(brought, index)
                offered[index] = where(w.on, value, offered[index])
    if not alone:
        _pass_if_whole(w)
    else:  # lanes that name another mask come here again, by themselves
        paths.suspend(w.state, w.path & to_mask(wanted != wanted[first_lane(w.path)]), w.record.index)
    _meet(w, paths.COLLECTIVE if alone else paths.WARP_SYNC, wanted)


@implements("ENDCOLLECTIVE")
def end_collective(i: Instruction, w: Warp) -> None:
    """No lane may offer its next value until all have read this one."""
    _meet(w, paths.COLLECTIVE_END, w.state.party)


def _leads_warp(w: Warp) -> Value:
    """1 for just one of the paths in which a warp may come."""
    return w.mask >> first_lane(w.state.live) & 1


def _count_arrival(w: Warp, barrier: Value, quorum: Value) -> None:
    """Only the trace needs to know in which phase of a barrier each warp came."""
    arrived, phase = w.block.array("arrived"), w.block.array("phase")
    note_meeting(w.machine, w.step, barrier, phase[barrier])
    arrived[barrier] += _leads_warp(w)
    with when(arrived[barrier] >= quorum):
        arrived[barrier], phase[barrier] = 0, phase[barrier] + 1


@implements("UCGABAR_ARV")
def arrive_in_cluster(i: Instruction, w: Warp) -> None:
    w.state.cluster_arrivals += _leads_warp(w)


@implements("UCGABAR_WAIT")
def await_cluster(i: Instruction, w: Warp) -> None:
    w.state.pc, w.state.state = w.following, State.AT_CLUSTER_BARRIER
    w.end_turn()


@implements("BAR", "SYNC ARV RED POPC AND OR DEFER_BLOCKING")
def synchronize_block(i: Instruction, w: Warp) -> None:
    number, *threads = (w.word(operand)[first_lane(w.mask)] for operand in i.values)
    if threads:
        _count_arrival(w, number % BARRIERS, threads[0] // LANES)
    if "ARV" in i:
        w.block.array("early")[number % BARRIERS] += 1
        return
    w.state.barrier, w.state.quorum = number % BARRIERS, threads[0] // LANES if threads else 0
    if "RED" in i:
        ayes = _taking(i, w)
        w.state.votes += count_lanes(w.mask & ~ayes if "AND" in i else ayes)
        w.state.against = "AND" in i
    _meet(w, paths.BLOCK_SYNC, _EVERY_LANE)
