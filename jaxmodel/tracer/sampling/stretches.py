"""A sample is a few stretches of consecutive blocks from all over the grid, which keep the reuse between neighbours."""

import numpy as np

from jaxmodel.traces.arrays import bounds, ranges
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.schema import Launch

STRETCHES = 8
MEAN_TOLERANCE = 0.01  # of the instructions
TAIL_TOLERANCE = 0.02  # of the time
_CLOSE_ENOUGH = 0.002  # a stretch's error in instructions, below which its place decides
_GOLDEN = (5**0.5 - 1) / 2


def evenly(launch: Launch, count: int) -> np.ndarray:
    """Exactly `count` blocks, each stretch in the middle of an equal part of the grid.

    They are whole planes or rows where `count` allows, and only whole rows are skipped, so that the columns follow on
    as the profiler assumes.
    """
    if count >= launch.blocks:
        return np.arange(launch.blocks)
    units = _units(launch)
    unit = next(unit for unit in units if count % unit == 0)
    skip = max(unit, units[-2:][0])
    parts = max(min(STRETCHES, count // unit // 4), min(count // unit, 2))
    lengths = np.diff(np.arange(parts + 1) * (count // unit) // parts) * unit
    before = np.cumsum(lengths) - lengths
    skipped = ((before + lengths / 2) / count * ((launch.blocks - count) // skip + 1)).astype(np.int64)
    return ranges(before + skipped * skip, lengths)


def balanced(launch: Launch, count: int, work: np.ndarray, ends: bool) -> np.ndarray:
    """About `count` blocks, in a stretch from each equal part of the grid.

    Each lies where it brings the sample's mean `work` nearest to the grid's. Where that leaves a choice, they lie at
    unlike places in their parts, so that data which the parts share does not seem nearer than it is. With `ends`, the
    first starts the grid and the last ends it, as they must if the slowest blocks are there.
    """
    wanted = -(-count // STRETCHES)
    unit = next(unit for unit in _units(launch) if unit <= wanted)
    length, total = -(-wanted // unit), launch.blocks // unit  # in units
    if total <= STRETCHES * length:
        return np.arange(launch.blocks)
    edges = np.arange(STRETCHES + 1) * total // STRETCHES
    room = np.diff(edges) - length
    starts = edges[:-1] + (np.arange(STRETCHES) * _GOLDEN % 1 * room).astype(np.int64)
    starts[-1] = total - length
    before = bounds(work)[::unit]
    from_each = before[length:] - before[:-length]  # the work of the stretch that starts at each unit
    fair = np.diff(before[edges]) * length / np.diff(edges)  # and that of a mean stretch of each part
    owed = (fair - from_each[starts])[[0, -1]].sum() * ends
    for part in range(ends, STRETCHES - ends):
        places = edges[part] + np.arange(room[part] + 1)
        errors = np.abs(from_each[places] - fair[part] - owed)
        best = places[errors <= errors.min() + _CLOSE_ENOUGH * fair.mean()]
        starts[part] = best[np.abs(best - starts[part]).argmin()]
        owed += fair[part] - from_each[starts[part]]
    return ranges(starts * unit, np.full(STRETCHES, length * unit))


def fair_sample(launch: Launch, count: int, work: np.ndarray, resident: int) -> np.ndarray | None:
    """A balanced sample that holds the grid's work, if there is one of that size."""
    samples = (balanced(launch, count, work, ends) for ends in (True, False))
    return next((sample for sample in samples if holds_the_work(launch, sample, work, resident)), None)


def holds_the_work(launch: Launch, sample: np.ndarray, work: np.ndarray, resident: int) -> bool:
    """Whether a sample, scaled up, has the grid's instructions and its tail.

    A block is one of `resident`, so while it runs w instructions the GPU runs w x resident, or up to `warps` times
    that if one warp has them all. The tail is the most that this exceeds the work launched after the block.
    """
    total, scale = float(work.sum()), len(work) / len(sample)

    def tail(work: np.ndarray, scale: float, pace: int) -> float:
        return float((work * float(pace) - scale * (work.sum() - np.cumsum(work))).max())

    paces = resident, resident * warps_per_block(launch)
    return abs(scale * work[sample].sum() - total) <= MEAN_TOLERANCE * total and all(
        abs(tail(work[sample], scale, pace) - tail(work, 1, pace)) <= TAIL_TOLERANCE * total for pace in paces
    )


def _units(launch: Launch) -> list[int]:
    """The blocks of a plane, of a row and 1, as far as the grid has several of each."""
    x, y, _ = launch.grid
    return sorted({size for size in (x * y, x) if size < launch.blocks} | {1}, reverse=True)
