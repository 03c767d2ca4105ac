"""Runs a grid, and records all of it or a sample that is checked against all of it.

A large grid first runs unrecorded, which is cheaper and gives each block's length and the memory touched.
Memory is then put back, and ever larger samples are recorded until one agrees with those; the last is the whole grid.
A very large grid whose code proves it regular needs neither.
"""

import logging
from collections.abc import Collection
from dataclasses import replace
from math import inf, isclose
from typing import Any

import numpy as np

from jaxmodel.names import short_name
from jaxmodel.profiles.lattice.strides import lattice_of
from jaxmodel.tracer.engine import Execution, Program
from jaxmodel.tracer.loader import Image
from jaxmodel.tracer.memory import Allocation
from jaxmodel.tracer.passes import MOST_COUNTED_BLOCKS, Passes, Progress
from jaxmodel.tracer.sampling import few_blocks, footprint, regularity, snapshot, stretches
from jaxmodel.traces.schema import Trace

# Costs are in recorded warp instructions, or in the time and memory of that many.
OPENING_COST = 4_000_000  # of the first blocks, which tell how large the grid is
SAMPLE_COST = 48_000_000  # of the first sample
WHOLE_COST = 200_000_000  # a smaller grid is simply recorded
MOST_COST = 3_000_000_000  # beyond this, a sample in doubt is better than the wait
MOST_COUNTED = 10_000_000_000  # warp instructions that run just to check a sample
REGULAR_COST = 1_000_000_000  # from here, a grid that is provably regular is not counted
PROBED_COST, LEAST_PROBES = 150_000_000, 32  # of the blocks that show how many of such a grid's leave early
LEAST_WAVES = 4  # of a sample: with fewer, its blocks would not share L2 as the grid's do
GROWTH = 4  # from one sample to the next
LARGEST_SHARE = 0.4  # of the grid, beyond which a sample saves too little
_CALL_BLOCKS = 1 << 20  # the engine takes memory for each block that it is given


def execute(program: Program, image: Image, **settings: Any) -> None:
    """Run every block for its results alone. `settings` are those of `Execution`."""
    execution, blocks = Execution(program, image, **settings), range(image.clusters.blocks)
    for start in blocks[::_CALL_BLOCKS]:
        execution.run(blocks[start : start + _CALL_BLOCKS])


def record(
    program: Program,
    image: Image,
    source: str,
    *,
    count: int | None = None,
    results: bool = True,
    exposed: Collection[Allocation] = (),
    progress: Progress = lambda done, total: None,
    **settings: Any,
) -> Trace:
    """Run a launch, and return its trace.

    Args:
        source: What the trace names as its file.
        count: How many blocks to record, unchecked. By default, as many as it takes to stand for the grid.
        results: Whether memory must end as the whole grid leaves it, even if the trace is a sample.
        exposed: Allocations that others may write meanwhile, and so cannot be put back.
        progress: Called with the blocks done and their total, for each pass. The last is of the recorded blocks.
        settings: Those of `Execution`.
    """
    passes, launch = Passes(program, image, source, progress, settings), image.clusters
    if count is not None:
        return bounded(passes.trace(passes.unchecked_sample(-(-count // launch.cluster)), gaps=results), image)
    cost, least = passes.open(OPENING_COST), LEAST_WAVES * image.resident
    if cost <= WHOLE_COST or (cost <= MOST_COST and least > LARGEST_SHARE * launch.blocks):
        return passes.trace(range(launch.blocks))
    has_heap = program.calls_driver and "malloc" in image.services.values()  # whose state is not all in memory
    if has_heap or not snapshot.fits(image.memory) or {*exposed} & {*snapshot.written(image.memory)}:
        return _doubted(passes.trace(range(launch.blocks), gaps=results, budget=MOST_COST), image)
    start = snapshot.Snapshot(image.memory.allocations)
    if not results and cost > REGULAR_COST and (trace := _regular_sample(passes, cost)):
        return trace
    start.restore(image.memory)
    work = passes.count_work(least=MOST_COST / 2, most=inf if results else MOST_COUNTED)
    end = snapshot.Snapshot(snapshot.written(image.memory) if results else ())
    trace = _first_trusted(passes, work, least, start)
    if results and trace.sampled:
        start.restore(image.memory)
        end.restore(image.memory)
    return trace


def _regular_sample(passes: Passes, cost: float) -> Trace | None:
    """A few blocks, if the code proves that none is longer, and if their addresses lie a stride apart."""
    program, launch = passes.program, passes.launch
    if program.blocks_interact or launch.cluster > 1 or launch.blocks > MOST_COUNTED_BLOCKS:
        return None
    if (exits := regularity.varying_exits(program)) is None:
        return None
    count = max(int(PROBED_COST * launch.blocks / cost), LEAST_PROBES) if exits else LEAST_PROBES
    probed = few_blocks.spread(launch)[:count]
    passes.execution.run(np.setdiff1d([launch.blocks - 1], probed))  # an array that is too small shows there
    if (sample := few_blocks.representatives(few_blocks.probe(passes.execution, probed), launch)) is None:
        return None
    trace = passes.trace(sample)
    return trace if regularity.holds_a_full_block(trace, exits) and lattice_of(trace) else None


def _first_trusted(passes: Passes, work: np.ndarray, least: int, start: snapshot.Snapshot) -> Trace:
    """`work` holds the length of every block, or of the first ones if the grid was too large to count."""
    image, launch = passes.image, passes.launch
    block_cost = passes.block_cost(work)
    count, most = max(least, int(SAMPLE_COST / block_cost)), max(int(MOST_COST / block_cost), 1)

    def trace(blocks: range | np.ndarray) -> Trace:
        start.restore(image.memory)
        return passes.trace(blocks, gaps=passes.program.blocks_interact and len(work) == launch.blocks)

    if len(work) < launch.blocks:
        return _doubted(trace(passes.unchecked_sample(min(max(least, int(WHOLE_COST / block_cost)), most))), image)
    recorded = None
    while launch.blocks * block_cost > WHOLE_COST and count <= LARGEST_SHARE * min(most, launch.blocks):
        if (sample := stretches.fair_sample(launch, count, work, image.resident)) is not None:
            recorded = trace(sample)
            # Blocks that race, as in a search of a graph, can take other paths when those before them are missing.
            as_counted = isclose(passes.instructions, work[sample].sum(), rel_tol=stretches.MEAN_TOLERANCE)
            if not recorded.sampled or (as_counted and footprint.shows_the_reuse(recorded, len(sample), image)):
                return recorded
        count *= GROWTH
    if most < launch.blocks:  # then a sample does if it has the work, though its reuse is in doubt
        if recorded:
            return _doubted(recorded, image)
        sample = stretches.fair_sample(launch, max(int(LARGEST_SHARE * most), 1), work, image.resident)
        if sample is not None:
            return _doubted(trace(sample), image)
    return trace(range(launch.blocks))


def bounded(trace: Trace, image: Image) -> Trace:
    """An unchecked sample, with the one thing known of its whole grid. Stacks lie in no allocation."""
    if not trace.sampled or image.kernel.stack_bytes:
        return trace
    return replace(trace, memory_bytes=sum(len(allocation.data) for allocation in image.memory.allocations))


def _doubted(trace: Trace, image: Image) -> Trace:
    if trace.sampled:
        logging.getLogger("jaxmodel").warning(
            f"{short_name(trace.launch.name)} is too large to record whole, and its sample is not known to stand for "
            "the grid: time and DRAM traffic may be off by over 5%; trace a smaller problem, or --blocks all"
        )
    return bounded(trace, image)
