"""Which blocks stand for a grid that is too large to run whole."""

import numpy as np

from ..traces.arrays import ranges
from ..traces.launches import warps_per_block
from ..traces.schema import Launch

# Costs are in warp instructions, or in the time and memory of that many.
WHOLE_COST = 60_000_000
SAMPLE_COST = 30_000_000
ROWS_COST = 120_000_000  # is spent on two whole rows of a grid, which show the reuse between rows
STRETCHES = 8
SCOUT_WARPS = 128


def cost(steps: int, nbytes: int) -> float:
    """Scattered accesses take far more room than the 20 bytes of a typical step."""
    return max(steps, nbytes / 20)


def scouts(launch: Launch) -> np.ndarray:
    """A few blocks from all over the grid, by the golden ratio so that they line up with no row or column."""
    count = max(SCOUT_WARPS // warps_per_block(launch), 4)
    return np.unique((np.arange(1, count + 1) * (5**0.5 - 1) / 2 % 1 * launch.blocks).astype(np.int64))


def affordable(launch: Launch, block_cost: float) -> int:
    count, row = max(int(SAMPLE_COST / block_cost), 1), _row(launch)
    if 2 * row * block_cost <= ROWS_COST:
        count = max(count // row, 2) * row
    return launch.blocks if count > launch.blocks / 2 else count


def _row(launch: Launch) -> int:
    """Blocks along the grid's fastest axis; 1 if it has no other."""
    axes = [length for length in launch.grid if length > 1]
    return axes[0] if len(axes) > 1 else 1


def choose(launch: Launch, count: int, from_start: bool) -> np.ndarray:
    """`count` blocks in a few stretches, each in the middle of an equal part of the grid.

    Stretches keep the reuse between neighbours, and spreading them keeps the mean where work varies over the grid.
    They are whole rows where `count` allows. Blocks that wait for earlier ones can only run `from_start`.
    """
    if from_start or count >= launch.blocks:
        return np.arange(min(count, launch.blocks))
    unit = _row(launch) if count % _row(launch) == 0 else 1
    units, total = count // unit, launch.blocks // unit
    parts = max(min(STRETCHES, units // 4), min(units, 2))
    lengths = np.diff(np.arange(parts + 1) * units // parts)
    before = np.cumsum(lengths) - lengths
    skipped = ((before + lengths / 2) / units * (total - units)).astype(np.int64)
    return ranges((before + skipped) * unit, lengths * unit)
