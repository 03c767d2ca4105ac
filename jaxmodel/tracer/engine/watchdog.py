"""Tells an endless wait from a long computation, without waiting for the budget to run out."""

import numpy as np

from jaxmodel.tracer.engine.layout import Layout
from jaxmodel.tracer.machine.state import WARP, State, offset_of

# What only counts or orders, and so changes even in a cycle.
_COUNTERS = np.concatenate(
    [offset_of(WARP, name) + np.arange(WARP[name].itemsize) for name in ("steps", "stamp", "clock", "state")]
)


class Watchdog:
    """If memory stands still, and every warp that can run has run and is as it was, the kernel is in a cycle.

    One earlier state is kept, and renewed at doubling intervals, which finds a cycle of any length (Brent, 1980).
    """

    def __init__(self, layout: Layout) -> None:
        self._layout, self._progress = layout, (-1, -1)
        self._looks = 0
        self._earlier: tuple[np.ndarray, np.ndarray] | None = None

    def sees_cycle(self) -> bool:
        machine = self._layout.machine
        if (progress := (int(machine["writes"]), int(machine["started"] + machine["finished"]))) != self._progress:
            self._progress, self._looks, self._earlier = progress, 0, None
            return False
        used = slice(int(machine["opened"]) * self._layout.members)
        warps, self._looks = self._layout.warps(used), self._looks + 1
        if self._earlier is not None:
            states, steps = self._earlier
            moved = (warps["steps"] > steps) | (warps["state"] > State.YIELDED)
            if moved.all() and all(np.array_equal(self._states(n), then) for n, then in enumerate(states)):
                return True
        if self._looks.bit_count() == 1:
            self._earlier = self._states(used), warps["steps"].copy()
        return False

    def _states(self, place: int | slice) -> np.ndarray:
        rows = self._layout.warp_rows(place).copy()
        rows[..., _COUNTERS] = 0
        return rows
