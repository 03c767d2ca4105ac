"""Divergence: how a warp's lanes part, wait for each other, and go on together. Program counters count instructions."""

from jaxmodel.native.flow import finish, loop, routine, when
from jaxmodel.native.storage import Struct, Variable
from jaxmodel.native.values import U32, Value, constant, where
from jaxmodel.tracer.machine.lanes import count_lanes, first_lane, to_lanes, to_mask
from jaxmodel.tracer.machine.state import BARRIERS, ENDLESS_PATIENCE, State

# Where lanes meet: below these are the convergence barriers.
WARP_SYNC, COLLECTIVE, COLLECTIVE_END, BLOCK_SYNC = range(BARRIERS, BARRIERS + 4)


def suspend(warp: Struct, mask: Value, pc: Value | None, last: bool = False) -> None:
    """Make lanes ready at `pc`, or where they were put. They will resume first, unless sent `last`."""
    warp.clock = clock = warp.clock + 1
    lanes = to_lanes(mask)
    if pc is not None:
        warp.lane_pc = where(lanes, pc, warp.lane_pc)
    warp.stamp = where(lanes, -clock if last else clock, warp.stamp)
    warp.ready |= mask
    warp.active &= ~mask


@routine
def resume(warp: Struct) -> None:
    """A warp left without a path takes up the latest suspended, with every other that is ready at its address."""
    with when(warp.active != 0):
        finish()
    with when((warp.ready == 0) & (warp.waiting != 0)):
        _stop_reconverging(warp)  # others may be at a barrier that these will reach, or excuse by their exit
    ready = warp.ready
    with when(ready == 0):
        warp.state = where(warp.live != 0, constant(State.STUCK, U32), State.DONE)
        finish()
    stamps = where(to_lanes(ready), warp.stamp, -(2**31))
    warp.pc = pc = warp.array("lane_pc")[first_lane(to_mask(stamps == stamps.reduce("max")) & ready)]
    warp.active = mask = to_mask(warp.lane_pc == pc) & ready
    warp.ready = ready & ~mask


@routine
def branch(warp: Struct, taken: Value, target: Value, following: Value) -> None:
    """At a split the side with fewer lanes runs first; on a tie, the one that falls through."""
    rest = warp.active & ~taken
    jumps = (taken != 0) & ((rest == 0) | (count_lanes(taken) < count_lanes(rest)))
    with when((taken != 0) & (rest != 0)):
        suspend(warp, where(jumps, rest, taken), where(jumps, following, target))
    warp.pc = where(jumps, target, following)


@routine
def scatter(warp: Struct, targets: Value) -> None:
    """A branch to a target for each lane."""
    suspend(warp, warp.active, targets)
    resume(warp)


@routine
def meet(warp: Struct, rendezvous: Value, wanted: Value) -> None:
    """The path waits until the live lanes in its lanes' `wanted` masks are there, and then goes on at `warp.pc`."""
    path = warp.active
    with when(to_mask(wanted & warp.live & ~path != 0) & path == 0):
        with when(rendezvous == BLOCK_SYNC):
            warp.state = State.AT_BARRIER
        finish()
    lanes = to_lanes(path)
    warp.awaited = where(lanes, wanted, warp.awaited)
    warp.rendezvous = where(lanes, rendezvous, warp.rendezvous)
    warp.lane_pc = where(lanes, warp.pc, warp.lane_pc)
    warp.waiting |= path
    warp.active = 0
    release(warp)
    resume(warp)


@routine
def release(warp: Struct) -> None:
    """Make ready each set of waiting lanes that is complete."""
    unseen = Variable(warp.waiting)
    with loop() as leave_if:
        leave_if(unseen.value == 0)
        lane = first_lane(unseen.value)
        awaited, rendezvous = warp.array("awaited")[lane], warp.array("rendezvous")[lane]
        peers = to_mask((warp.awaited == awaited) & (warp.rendezvous == rendezvous)) & unseen.value
        unseen.value &= ~peers
        with when(awaited & warp.live & ~peers == 0):
            _wake(warp, peers)
            with when(rendezvous == BLOCK_SYNC):
                warp.state = State.AT_BARRIER


def _wake(warp: Struct, mask: Value) -> None:
    warp.waiting &= ~mask
    suspend(warp, mask, None)


@routine
def excuse(warp: Struct, barrier: Value, mask: Value) -> None:
    """No lane waits for these any more at a convergence barrier."""
    warp.array("B")[barrier] &= ~mask
    warp.awaited = where(warp.rendezvous == barrier, warp.awaited & ~mask, warp.awaited)


@routine
def poll(machine: Struct, warp: Struct, patience: Value) -> None:
    """A path that may be waiting for others goes round again only after those have had their turn.

    If it spins in vain, the warp's other paths run, even those that wait to reconverge with it: one may hold its lock.
    """
    warp.state, warp.let_grid_pass = State.YIELDED, 1
    in_vain = (warp.writes_seen == machine.writes) & (warp.active != warp.live) & (patience != ENDLESS_PATIENCE)
    warp.rounds_in_vain = rounds = where(in_vain, warp.rounds_in_vain + 1, 0)
    warp.writes_seen = machine.writes
    with when(rounds < patience):
        finish()
    warp.rounds_in_vain = 0
    suspend(warp, warp.active, warp.pc, last=True)
    _stop_reconverging(warp)
    resume(warp)


@routine
def _stop_reconverging(warp: Struct) -> None:
    """Make ready the lanes at convergence barriers, without those that they were waiting for."""
    with loop() as leave_if:
        barriers = where(to_lanes(warp.waiting), warp.rendezvous, WARP_SYNC)
        barrier = barriers.reduce("min")
        leave_if(barrier >= WARP_SYNC)
        mask = to_mask(barriers == barrier)
        excuse(warp, barrier, mask)
        _wake(warp, mask)
