"""How work is spread over the blocks of a grid and over the warps of a block."""

import numpy as np
from numpy.typing import NDArray

from ..traces.schema import LANES, Launch
from .layout import STRETCHES, SUBCORE_COUNTS, Grid


def warps_of(launch: Launch) -> int:
    return -(-launch.threads // LANES)


def spread_of_work(
    launch: Launch, work: NDArray, longest_warp: NDArray, path: NDArray, by_slot: NDArray, stages: NDArray
) -> Grid:
    """`work` and `longest_warp` count each traced block's instructions, and `path` is its time alone, in any unit.
    `by_slot` counts instructions by warp number."""
    warps = warps_of(launch)
    slots = np.arange(len(by_slot))
    skew = [np.bincount(slots % n, by_slot).max() / (-(-warps // n) * by_slot.sum() / warps) for n in SUBCORE_COUNTS]

    edges = np.linspace(0, len(work), STRETCHES + 1).astype(int)
    stretches = zip(np.minimum(edges[:-1], len(work) - 1), np.maximum(edges[1:], edges[:-1] + 1), strict=True)
    slowest = np.array([end - 1 - path[start:end][::-1].argmax() for start, end in stretches])  # the last of equals
    excess = path.max() - path.mean()
    return Grid(
        blocks=launch.blocks,
        cluster=launch.cluster,
        warps=warps,
        registers=launch.registers,
        shared_bytes=launch.shared_bytes,
        subcore_skew=np.array(skew),
        warp_balance=work.sum() / (warps * longest_warp.sum()),
        stages=stages,
        work_spread=work.std() / work.mean(),
        work_before=np.cumsum(work)[slowest] / work.sum(),
        longest=(path[slowest] - path.mean()) / excess if excess > 1e-6 * path.mean() else np.ones(STRETCHES),
    )
