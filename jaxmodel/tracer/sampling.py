"""Which blocks stand for a grid that is too large to run whole."""

import numpy as np

from jaxmodel.traces.arrays import ranges
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.schema import Launch

# Costs are in warp instructions, or in the time and memory of that many.
WHOLE_COST = 60_000_000
SAMPLE_COST = 30_000_000
STRETCHES = 8
SCOUT_WARPS = 128


def cost(steps: int, nbytes: int, warps: int) -> float:
    """Scattered accesses take far more room than a typical step's 20 bytes, and a warp takes time to set up."""
    return max(steps, nbytes / 20, 10 * warps)


def scouts(launch: Launch) -> np.ndarray:
    """A few blocks from all over the grid, by the golden ratio so that they line up with no row or column.

    The last is among them, since it is the likeliest to run out of bounds.
    """
    count = max(SCOUT_WARPS // warps_per_block(launch), 4)
    return np.unique(launch.blocks - 1 - (np.arange(count) * (5**0.5 - 1) / 2 % 1 * launch.blocks).astype(np.int64))


def affordable(launch: Launch, block_cost: float) -> int:
    count, row = max(int(SAMPLE_COST / block_cost), 1), _row(launch)
    if 2 * row * block_cost <= WHOLE_COST:  # two whole rows show the reuse between rows
        count = max(count // row, 2) * row
    return launch.blocks if count > launch.blocks / 2 else count


def _row(launch: Launch) -> int:
    """Blocks along the grid's fastest axis; 1 if it has no other."""
    axes = [length for length in launch.grid if length > 1]
    return axes[0] if len(axes) > 1 else 1


def choose(launch: Launch, count: int, from_start: bool) -> np.ndarray:
    """`count` blocks in a few stretches, each in the middle of an equal part of the grid.

    Stretches keep the reuse between neighbours, and spreading them keeps the mean where work varies over the grid.
    They are whole rows where `count` allows, and only whole rows are skipped, so that the columns follow on as the
    profiler assumes. Blocks that wait for earlier ones can only run `from_start`.
    """
    if from_start or count >= launch.blocks:
        return np.arange(min(count, launch.blocks))
    row = _row(launch)
    unit = row if count % row == 0 else 1
    parts = max(min(STRETCHES, count // unit // 4), min(count // unit, 2))
    lengths = np.diff(np.arange(parts + 1) * (count // unit) // parts) * unit
    before = np.cumsum(lengths) - lengths
    skipped_rows = ((before + lengths / 2) / count * ((launch.blocks - count) // row + 1)).astype(np.int64)
    return ranges(before + skipped_rows * row, lengths)
