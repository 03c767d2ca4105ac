"""When in a block's life it uses each resource. Blocks that start together pass through those stages together."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import run_edges
from jaxmodel.profiles.critical_path.dependences import Steps
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import is_store
from jaxmodel.profiles.schema import STAGES


def stage_shares(block: Steps, code: Code, counts: dict[str, NDArray], first_on_sm: NDArray) -> NDArray:
    """[3, STAGES] shares of the wavefronts, reads from L2 and writes, in equal parts of each warp's instructions."""
    executions = np.zeros((len(code.pc), STAGES), np.int64)
    _count_by_stage(run_edges(block.warp), block.code, executions)
    store = is_store(code.access)
    amounts = counts["wavefronts"] + counts["shared_32"], first_on_sm * ~store, counts["sectors"] * store
    totals = np.einsum("ar,rs->as", amounts / np.maximum(executions.sum(axis=1), 1), executions) + 1e-9
    return totals / totals.sum(axis=1, keepdims=True)


@native
def _count_by_stage(edges: NDArray, rows: NDArray, executions: NDArray) -> None:
    for warp in range(len(edges) - 1):
        for step in range(edges[warp], edges[warp + 1]):
            executions[rows[step], int((step - edges[warp]) * STAGES / (edges[warp + 1] - edges[warp]))] += 1


def critical_share(block: Steps) -> float:
    """The sum over phases of the longest warp's instructions, over the longest warp's in all. 0 without barriers."""
    if not block.phase.any():
        return 0.0
    edges, longest = run_edges(block.warp, block.phase), np.zeros(block.phase.max() + 1, np.int64)
    np.maximum.at(longest, block.phase[edges[:-1]], np.diff(edges))
    return float(longest.sum() / np.diff(run_edges(block.warp)).max())
