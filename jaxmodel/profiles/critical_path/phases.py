"""When in a block's life it uses each resource. Blocks that start together pass through those stages together."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import latest, run_starts
from jaxmodel.profiles.critical_path.dependences import Steps
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import is_store
from jaxmodel.profiles.schema import STAGES


def stage_shares(block: Steps, code: Code, counts: dict[str, NDArray], first_on_sm: NDArray) -> NDArray:
    """[3, STAGES] shares of the wavefronts, reads from L2 and writes, in equal parts of each warp's instructions."""
    starts = run_starts(block.warp)
    warp = np.cumsum(starts) - 1
    stage = (np.arange(len(warp)) - latest(starts)) * STAGES // np.bincount(warp)[warp]
    store = is_store(code.access)
    amounts = counts["wavefronts"] + counts["shared_32"], first_on_sm * ~store, counts["sectors"] * store
    executions = np.maximum(np.bincount(block.code, minlength=len(code.pc)), 1)
    totals = np.array([np.bincount(stage, (amount / executions)[block.code], STAGES) for amount in amounts]) + 1e-9
    return totals / totals.sum(axis=1, keepdims=True)


def critical_share(block: Steps) -> float:
    """The sum over phases of the longest warp's instructions, over the longest warp's in all. 0 without barriers."""
    if not block.phase.any():
        return 0.0
    first = np.flatnonzero(run_starts(block.warp, block.phase))
    longest = np.zeros(block.phase.max() + 1, np.int64)
    np.maximum.at(longest, block.phase[first], np.diff(first, append=len(block.phase)))
    return float(longest.sum() / np.bincount(block.warp).max())
