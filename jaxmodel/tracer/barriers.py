"""A block's sixteen barriers."""

import numpy as np

from jaxmodel.tracer.paths import AT_BARRIER, DONE, RUNNING, Paths

BARRIERS = 16


class Barriers:
    def __init__(self, paths: Paths) -> None:
        self.paths, self.warps = paths, paths.warps
        self.early = np.zeros(len(self.warps.blocks) * BARRIERS, np.int64)  # warps that arrived and went on
        # For each warp: its barrier; the warps that it needs, or 0 for all; its lanes that voted, and how they count.
        self.barrier, self.quorum, self.votes, self.against = np.zeros((4, self.warps.count), np.int64)

    def arrive(self, w: np.ndarray, barrier: np.ndarray) -> None:
        np.add.at(self.early, self.warps.slot[w] * BARRIERS + barrier, 1)

    def open(self) -> None:
        """Let go the warps whose barriers are complete. Those that have ended are not waited for."""
        state, warps = self.paths.state, self.warps
        w = np.flatnonzero(state == AT_BARRIER)
        key = warps.slot[w] * BARRIERS + self.barrier[w]
        waiting = np.bincount(key, minlength=len(self.early))[key]
        alive = (state != DONE).reshape(-1, warps.per_block).sum(axis=1)[warps.slot[w]]
        needed = np.where(self.quorum[w], self.quorum[w], alive)
        complete = waiting + self.early[key] >= needed
        w, key = w[complete], key[complete]
        self.early[key] -= np.maximum(needed - waiting, 0)[complete]
        votes = np.bincount(key, self.votes[w])[key]
        warps.tally[w] = np.where(self.against[w], votes == 0, votes)
        self.votes[w] = 0
        state[w] = RUNNING
