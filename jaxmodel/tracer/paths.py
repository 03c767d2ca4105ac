"""Divergence. A warp runs one path, a program counter and some lanes; its other lanes are ready or waiting.

Methods take the indices `w` of some warps, and a mask for each. Program counters count instructions.
"""

import numpy as np

from jaxmodel.tracer.faults import Unsupported
from jaxmodel.tracer.warps import Warps, first_lane, to_masks
from jaxmodel.traces.lanes import active
from jaxmodel.traces.schema import LANES

RUNNING, POLLING, AT_BARRIER, STUCK, DONE = range(5)

# What lanes wait on: 0 to 15 are the convergence barriers.
WARP_SYNC, COLLECTIVE, BLOCK_SYNC = 16, 17, 18


class Paths:
    def __init__(self, warps: Warps) -> None:
        self.warps, count = warps, warps.count
        self.live = to_masks(warps.thread < warps.image.launch.threads)
        self.active = self.live.copy()
        self.ready, self.waiting = np.zeros((2, count), np.uint32)
        self.pc, self.state = np.zeros((2, count), np.int64)
        self.lane_pc, self.stamp = np.zeros((2, count, LANES), np.int32)
        self.awaited = np.zeros((count, LANES), np.int64)  # the barrier, and below it the mask of its lanes
        self.clock = 0

    def suspend(self, w: np.ndarray, masks: np.ndarray, pc: np.ndarray | int | None, last: bool = False) -> None:
        """Make lanes ready at `pc`, or where they were put. They will resume first, unless sent `last`."""
        self.clock += 1
        lanes = active(masks)
        if pc is not None:
            self.lane_pc[w] = np.where(lanes, pc, self.lane_pc[w])
        self.stamp[w] = np.where(lanes, -self.clock if last else self.clock, self.stamp[w])
        self.ready[w] |= masks
        self.active[w] &= ~masks

    def resume(self, w: np.ndarray) -> None:
        """Warps left without a path take up the latest suspended, with every other that is ready at its address."""
        w = w[self.active[w] == 0]
        idle = self.ready[w] == 0
        self.state[w[idle]] = np.where(self.live[w[idle]], STUCK, DONE)
        if len(w := w[~idle]):
            ready, lane_pc = active(self.ready[w]), self.lane_pc[w]
            latest = np.where(ready, self.stamp[w], -(2**31)).argmax(axis=1)
            self.pc[w] = pc = lane_pc[np.arange(len(w)), latest]
            self.active[w] = masks = to_masks(ready & (lane_pc == pc[:, None]))
            self.ready[w] &= ~masks

    def branch(self, w: np.ndarray, taken: np.ndarray, target: np.ndarray | int, following: int) -> None:
        """At a split the side with fewer lanes runs first; on a tie, the one that falls through."""
        rest = self.active[w] & ~taken
        jump = taken != 0
        if (split := jump & (rest != 0)).any():
            jump &= ~split | (np.bitwise_count(taken) < np.bitwise_count(rest))
            later = np.where(jump, following, target)[split, None]
            self.suspend(w[split], np.where(jump, rest, taken)[split], later)
        self.pc[w] = np.where(jump, target, following)

    def scatter(self, w: np.ndarray, taken: np.ndarray, targets: np.ndarray, following: int) -> None:
        """A branch to a target for each lane."""
        targets = np.where(active(taken), targets, following)
        self.suspend(w, self.active[w], targets)
        self.resume(w)

    def leave(self, w: np.ndarray, masks: np.ndarray) -> None:
        self.live[w] &= ~masks
        self.active[w] &= ~masks
        self.release(w)
        self.resume(w)

    def meet(self, w: np.ndarray, barrier: int, wanted: np.ndarray, following: int) -> np.ndarray:
        """Each path waits until the live lanes in its lanes' `wanted` masks are there. Returns which did not wait."""
        masks = self.active[w]
        absent = self.live[w] & ~masks
        if not absent.any():
            return np.ones(len(w), bool)
        lanes = active(masks)
        late = to_masks(lanes & (wanted & absent[:, None] != 0)) != 0
        if late.any():
            lanes, wanted, w = lanes[late], np.broadcast_to(wanted, lanes.shape)[late], w[late]
            self.awaited[w] = np.where(lanes, wanted.astype(np.int64) | barrier << 32, self.awaited[w])
            self.lane_pc[w] = np.where(lanes, following, self.lane_pc[w])
            self.waiting[w] |= masks[late]
            self.active[w] = 0
            self.release(w)
            self.resume(w)
        return ~late

    def release(self, w: np.ndarray) -> None:
        """Make ready each set of waiting lanes that is complete."""
        unseen = self.waiting[w]
        while unseen.any():
            w, unseen = w[unseen != 0], unseen[unseen != 0]
            awaited = self.awaited[w]
            key = awaited[np.arange(len(w)), first_lane(unseen)]
            peers = to_masks(awaited == key[:, None]) & unseen
            unseen = unseen & ~peers
            if (complete := key.astype(np.uint32) & self.live[w] & ~peers == 0).any():
                self._wake(w[complete], peers[complete], key[complete] >> 32)

    def _wake(self, w: np.ndarray, masks: np.ndarray, barrier: np.ndarray) -> None:
        for warp, lanes in zip(w[barrier == COLLECTIVE], active(masks[barrier == COLLECTIVE]), strict=True):
            if np.ptp(self.lane_pc[warp, lanes]):
                raise Unsupported("a shuffle or vote that joins lanes from different places in the code")
        self.waiting[w] &= ~masks
        self.suspend(w, masks, None)
        self.state[w[barrier == BLOCK_SYNC]] = AT_BARRIER

    def excuse(self, w: np.ndarray, barrier: int, masks: np.ndarray) -> None:
        """No lane waits for these any more at a convergence barrier."""
        self.warps.files["B"][barrier][w] &= ~masks[:, None]
        awaited = self.awaited[w]
        self.awaited[w] = np.where(awaited >> 32 == barrier, awaited & ~masks[:, None].astype(np.int64), awaited)

    def give_way(self, w: np.ndarray) -> None:
        """A path that spins lets the others run, even those that wait to reconverge with it: one may hold its lock."""
        self.suspend(w, self.active[w], self.pc[w, None], last=True)
        barriers = np.where(active(self.waiting[w]), self.awaited[w] >> 32, WARP_SYNC)
        for barrier in np.unique(barriers[barriers < WARP_SYNC]):
            masks = to_masks(barriers == barrier)
            self.excuse(w, barrier, masks)
            self._wake(w, masks, np.full(len(w), barrier))
        self.resume(w)
