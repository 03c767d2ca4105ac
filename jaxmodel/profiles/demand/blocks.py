"""How work is spread over the blocks of a grid and over the warps of a block."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.constants import ROUND_OF_BLOCKS
from jaxmodel.profiles.schema import STRETCHES, SUBCORE_COUNTS, Grid
from jaxmodel.traces.architectures import ROOMIEST
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.schema import LANES, Launch


def roomy_occupancy(launch: Launch) -> int:
    """The blocks that the roomiest SMs built so far could hold: it only places the anchors."""
    warps = warps_per_block(launch)
    registers = ROOMIEST.sm_registers // (-(-max(launch.registers, 1) // 8) * 8 * LANES * warps)
    shared = ROOMIEST.sm_shared // (launch.shared_bytes + ROOMIEST.reserved_shared)
    return max(1, min(ROOMIEST.sm_blocks, ROOMIEST.sm_warps // warps, registers, shared))


def spread_of_work(
    launch: Launch,
    work: NDArray,
    accesses: NDArray,
    longest_warp: NDArray,
    path: NDArray,
    by_slot: NDArray,
    stages: NDArray,
    critical: float,
    traced: float,
) -> Grid:
    """`work` and `longest_warp` count each traced block's instructions, and `accesses` its line accesses. `path` is its
    time alone, in any unit.
    `by_slot` counts instructions by warp number, and `critical` is from `phases.critical_share`."""
    warps = warps_per_block(launch)
    slots = np.arange(len(by_slot))
    skew = [np.bincount(slots % n, by_slot).max() / (-(-warps // n) * by_slot.sum() / warps) for n in SUBCORE_COUNTS]

    edges = pairwise(len(work) * stretch // STRETCHES for stretch in range(STRETCHES + 1))
    stretches = ((start, max(end, start + 1)) for start, end in edges)
    slowest = np.array([end - 1 - path[start:end][::-1].argmax() for start, end in stretches])  # the last of equals
    l1_stages, read_stages, write_stages = stages
    return Grid(
        blocks=launch.blocks,
        traced=traced,
        cluster=launch.cluster,
        warps=warps,
        registers=launch.registers,
        shared_bytes=launch.shared_bytes,
        subcore_skew=np.array(skew),
        warp_balance=work.sum() / (warps * longest_warp.sum()),
        barrier_balance=min(work.sum() / (warps * longest_warp.sum() * critical), 1) if critical else 1,
        roomy_occupancy=roomy_occupancy(launch),
        l1_stages=l1_stages,
        read_stages=read_stages,
        write_stages=write_stages,
        work_spread=_spread_among_neighbours(work),
        heaviest_work=work.max() / work.mean(),
        longest_work=work[path.argmax()] / work.mean(),
        stretch_work=_by_stretch(work),
        stretch_accesses=_by_stretch(accesses if accesses.any() else work),
        work_before=np.cumsum(work)[slowest] / work.sum(),
        length=path[slowest] / path.max(),
        imbalance=np.maximum(1 - path.mean() / path[slowest], 0),
    )


def _by_stretch(amounts: NDArray) -> NDArray:
    """Shares of the blocks' total. A block that straddles two stretches is split."""
    before = bounds(amounts)
    shares = np.interp(np.arange(STRETCHES + 1) * len(amounts) / STRETCHES, np.arange(len(before)), before) / before[-1]
    return shares[1:] - shares[:-1]


def _spread_among_neighbours(work: NDArray) -> float:
    """A slow trend over the grid loads all SMs alike, so each block is compared with the others of its round."""
    rounds = np.arange(len(work)) // ROUND_OF_BLOCKS
    means = np.bincount(rounds, work) / np.bincount(rounds)
    return float(np.sqrt(np.mean((work - means[rounds]) ** 2)) / work.mean())
