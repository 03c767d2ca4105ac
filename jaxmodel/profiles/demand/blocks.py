"""How work is spread over the blocks of a grid and over the warps of a block."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.schema import DEALT_SMS, STRETCHES, SUBCORE_COUNTS, Grid
from jaxmodel.traces.architectures import ROOMIEST
from jaxmodel.traces.schema import LANES, Launch

_ROUND = 128  # blocks that start at about the same time


def warps_of(launch: Launch) -> int:
    return -(-launch.threads // LANES)


def roomy_occupancy(launch: Launch) -> int:
    """The blocks that the roomiest SMs built so far could hold: it only places the anchors."""
    warps = warps_of(launch)
    registers = ROOMIEST.sm_registers // (-(-max(launch.registers, 1) // 8) * 8 * LANES * warps)
    shared = ROOMIEST.sm_shared // (launch.shared_bytes + ROOMIEST.reserved_shared)
    return max(1, min(ROOMIEST.sm_blocks, ROOMIEST.sm_warps // warps, registers, shared))


def spread_of_work(
    launch: Launch,
    work: NDArray,
    longest_warp: NDArray,
    path: NDArray,
    by_slot: NDArray,
    stages: NDArray,
    critical: float,
) -> Grid:
    """`work` and `longest_warp` count each traced block's instructions, and `path` is its time alone, in any unit.
    `by_slot` counts instructions by warp number, and `critical` is from `phases.critical_share`."""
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
        barrier_balance=min(work.sum() / (warps * longest_warp.sum() * critical), 1) if critical else 1,
        stages=stages,
        work_spread=_spread_among_neighbours(work),
        dealt=_dealt_in_turn(work, roomy_occupancy(launch)),
        work_before=np.cumsum(work)[slowest] / work.sum(),
        longest=(path[slowest] - path.mean()) / excess if excess > 1e-6 * path.mean() else np.ones(STRETCHES),
    )


def _spread_among_neighbours(work: NDArray) -> float:
    """A slow trend over the grid loads all SMs alike, so each block is compared with the others of its round."""
    rounds = np.arange(len(work)) // _ROUND
    means = np.bincount(rounds, work) / np.bincount(rounds)
    return float(np.sqrt(np.mean((work - means[rounds]) ** 2)) / work.mean())


def _dealt_in_turn(work: NDArray, resident: int) -> NDArray:
    """The first wave goes to the SMs in turn, so a pattern in the grid whose period divides their number piles up."""
    dealt = np.ones(DEALT_SMS)
    if work.min() < work.max():
        first = work[: DEALT_SMS * resident] / work.mean()
        for sms in range(1, min(DEALT_SMS, len(work) - 1) + 1):
            wave = first[: sms * resident]
            dealt[sms - 1] = np.bincount(np.arange(len(wave)) % sms, wave).max() / -(-len(wave) // sms)
    return dealt
