"""A few blocks that stand for a regular grid: one whose blocks do the same work, on addresses a stride apart."""

from typing import NamedTuple

import numpy as np

from jaxmodel.profiles.lattice.strides import MOST_BLOCKS, coordinates, fewest_blocks, is_interior
from jaxmodel.tracer.engine import Execution, Program
from jaxmodel.traces.schema import Launch

# Warp instructions: those that are recorded, and those that run unrecorded to show how even the grid is.
RECORDED, PROBED = 1_000_000, 6_000_000
MOST_PROBES = 512
MEAN_TOLERANCE = 0.03  # of the sample's instructions, against the grid's
EVENNESS = 0.8  # the least that the median probe may have of the longest's instructions, and the mean of the median's
_ROOT = 1.2207440846057596  # of x^4 = x + 1: multiples of its powers fill a cube most evenly (Roberts, 2018)


class Probes(NamedTuple):
    blocks: np.ndarray
    work: np.ndarray  # warp instructions of each


def may_stand(program: Program, launch: Launch) -> bool:
    """Not for blocks that hear each other, or copy in bulk."""
    return not program.blocks_interact and launch.cluster == 1 and not program.copies_in_bulk


def spread(launch: Launch) -> np.ndarray:
    """Distinct blocks, any first few of which lie evenly over the grid."""
    places = (0.5 + np.arange(MOST_PROBES)[:, None] / _ROOT ** np.arange(1, 4)) % 1 * launch.grid
    blocks = np.ravel_multi_index(tuple(places.astype(np.int64).T), launch.grid, order="F")
    return blocks[np.sort(np.unique(blocks, return_index=True)[1])]


def probe(execution: Execution, blocks: np.ndarray) -> Probes:
    """Run some blocks unrecorded."""
    order, work = np.argsort(blocks), np.zeros(len(blocks), np.int64)
    if len(blocks):
        work[order] = execution.run(blocks[order]).instructions
    return Probes(blocks, work)


def representatives(probes: Probes, launch: Launch, counted: np.ndarray | None = None) -> np.ndarray | None:
    """Some of the probes, with the grid's mean work. None if that is too uneven for a few to stand for the grid.

    `counted` holds the work of every block, where that is known.
    """
    blocks, work = probes
    known = work if counted is None else counted
    mean, median, inside = known.mean(), np.median(known), is_interior(coordinates(blocks, launch), launch)
    if median < EVENNESS * known.max() or mean < EVENNESS * median or inside.sum() < fewest_blocks(launch):
        return None
    chosen = np.zeros(len(blocks), bool)
    chosen[np.flatnonzero(inside)[: fewest_blocks(launch)]] = True
    for _ in range(min(int(RECORDED / median), MOST_BLOCKS, len(blocks)) - chosen.sum()):
        errors = np.where(chosen, np.inf, np.abs((work[chosen].sum() + work) / (chosen.sum() + 1) / mean - 1))
        chosen[np.argmax(errors <= errors.min() + MEAN_TOLERANCE / 10)] = True
    return np.sort(blocks[chosen]) if abs(work[chosen].mean() / mean - 1) <= MEAN_TOLERANCE else None
