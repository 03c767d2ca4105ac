"""Runs a grid, and records all of it or a sample that is checked against all of it.

A large grid first runs unrecorded, which is cheaper and gives each block's length and the memory touched.
Memory is then put back, and ever larger samples are recorded until one agrees with those; the last is the whole grid.
A few blocks stand for a regular grid, and one that is very large and proven so by its code need not even be counted.
"""

import logging
from bisect import bisect
from collections.abc import Callable, Collection
from contextlib import nullcontext
from dataclasses import replace
from itertools import count as counting
from itertools import takewhile
from math import inf, isclose
from typing import Any

import numpy as np

from jaxmodel.names import short_name
from jaxmodel.profiles.lattice.strides import lattice_of
from jaxmodel.tracer.engine import Execution, Program, uses_heap
from jaxmodel.tracer.loader import Image
from jaxmodel.tracer.memory import Allocation
from jaxmodel.tracer.packing import Store
from jaxmodel.tracer.passes import MOST_COUNTED_BLOCKS, Passes, Progress
from jaxmodel.tracer.sampling import few_blocks, footprint, regularity, snapshot, stretches
from jaxmodel.traces.schema import Trace

# Costs are in recorded warp instructions, or in the time and memory of that many.
OPENING_COST = 4_000_000  # of the first blocks, which tell how large the grid is
SAMPLE_COST = 48_000_000  # of the first sample
WHOLE_COST = 200_000_000  # a smaller grid is simply recorded
MOST_COST = 3_000_000_000  # beyond this, a sample in doubt is better than the wait
MOST_COUNTED = 10_000_000_000  # warp instructions that run just to check a sample
REGULAR_COST = 1_000_000_000  # from here, a few blocks are tried first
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
    store: Store | None = None,
    progress: Progress = lambda done, total: None,
    **settings: Any,
) -> Trace:
    """Run a launch, and return its trace.

    Args:
        source: What the trace names as its file.
        count: How many blocks to record, unchecked. By default, as many as it takes to stand for the grid.
        results: Whether memory must end as the whole grid leaves it, even if the trace is a sample.
        exposed: Allocations that others may write meanwhile, and so cannot be put back.
        store: Holds the trace's tables, if they are to lie with those of others.
        progress: Called with the blocks done and their total, for each pass. The last is of the recorded blocks.
        settings: Those of `Execution`.
    """
    passes, launch = Passes(program, image, source, settings, store, progress), image.clusters
    if count is not None:
        return bounded(passes.trace(passes.unchecked_sample(-(-count // launch.cluster)), gaps=results), image)
    cost = passes.open(OPENING_COST)
    has_few_waves = LEAST_WAVES * image.resident > LARGEST_SHARE * launch.blocks
    if cost <= WHOLE_COST or (cost <= MOST_COST and has_few_waves and not few_blocks.may_stand(program, launch)):
        return passes.trace(range(launch.blocks))
    if not _can_run_twice(program, image, exposed):
        return _doubted(passes.trace(range(launch.blocks), gaps=results, budget=MOST_COST), image)
    with snapshot.snapshot(image.memory) as rewind:
        if not results and cost > REGULAR_COST and (trace := _proven_regular(passes, cost)):
            return trace
        rewind()
        work = passes.count_work(least=MOST_COST / 2, most=inf if results else MOST_COUNTED)
        with snapshot.results_kept(image.memory, rewind) if results else nullcontext():
            return _CountedGrid(passes, work, rewind).first_trusted()


def _can_run_twice(program: Program, image: Image, exposed: Collection[Allocation]) -> bool:
    """Going by what the opening blocks have written."""
    written = image.memory.written_allocations()
    fits = sum(len(allocation.data) for allocation in written) <= snapshot.MOST_BYTES
    return fits and not uses_heap(program, image) and not any(allocation in exposed for allocation in written)


def _proven_regular(passes: Passes, cost: float) -> Trace | None:
    """A few blocks, if the code proves that none is longer, and if their addresses lie a stride apart."""
    program, launch = passes.program, passes.launch
    if not few_blocks.may_stand(program, launch) or launch.blocks > MOST_COUNTED_BLOCKS:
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


class _CountedGrid:
    """`work` holds the length of every block, or of the first ones if the grid was too large to count."""

    def __init__(self, passes: Passes, work: np.ndarray, rewind: Callable[[], None]) -> None:
        self.passes, self.work, self.rewind = passes, work, rewind
        self.image, self.launch = passes.image, passes.launch
        self.block_cost = passes.block_cost(work)
        self.most = max(int(MOST_COST / self.block_cost), 1)  # blocks of a trace
        self.in_doubt: Trace | None = None  # the largest sample that has failed a check

    def first_trusted(self) -> Trace:
        """Stretches show the reuse itself, and come first while they are cheap. A few blocks only imply it."""
        blocks, least = self.launch.blocks, LEAST_WAVES * self.image.resident
        if len(self.work) < blocks:
            count = min(max(least, int(WHOLE_COST / self.block_cost)), self.most)
            return _doubted(self._trace(self.passes.unchecked_sample(count)), self.image)
        if (cost := blocks * self.block_cost) <= WHOLE_COST:
            return self._trace(range(blocks))
        first, largest = max(least, int(SAMPLE_COST / self.block_cost)), LARGEST_SHARE * min(self.most, blocks)
        counts = list(takewhile(lambda count: count <= largest, (first * GROWTH**n for n in counting())))
        cheap = bisect(counts, WHOLE_COST / self.block_cost) if cost <= REGULAR_COST else 0
        trusted = self._stretches(counts[:cheap]) or self._few_blocks() or self._stretches(counts[cheap:])
        if trusted:
            return trusted
        if self.most < blocks:  # then a sample does if it has the work, though its reuse is in doubt
            if self.in_doubt:
                return _doubted(self.in_doubt, self.image)
            if (sample := self._fair_sample(max(int(largest), 1))) is not None:
                return _doubted(self._trace(sample), self.image)
        return self._trace(range(blocks))

    def _stretches(self, counts: list[int]) -> Trace | None:
        for sample in map(self._fair_sample, counts):
            if sample is not None:
                self.in_doubt = None  # frees it
                trace = self._trace(sample)
                if not trace.sampled or (
                    self._ran_as_counted(sample) and footprint.shows_the_reuse(trace, len(sample), self.image)
                ):
                    return trace
                self.in_doubt = trace
        return None

    def _few_blocks(self) -> Trace | None:
        if not few_blocks.may_stand(self.passes.program, self.launch):
            return None
        spread = few_blocks.spread(self.launch)
        sample = few_blocks.representatives(few_blocks.Probes(spread, self.work[spread]), self.launch, self.work)
        if sample is None:
            return None
        trace = self._trace(sample)
        return trace if self._ran_as_counted(sample) and lattice_of(trace) else None

    def _fair_sample(self, count: int) -> np.ndarray | None:
        return stretches.fair_sample(self.launch, count, self.work, self.image.resident)

    def _ran_as_counted(self, sample: np.ndarray) -> bool:
        """Blocks that race, as in a search of a graph, can take other paths when those before them are missing."""
        return isclose(self.passes.instructions, self.work[sample].sum(), rel_tol=stretches.MEAN_TOLERANCE)

    def _trace(self, blocks: range | np.ndarray) -> Trace:
        self.rewind()
        waits_for_gaps = self.passes.program.blocks_interact and len(self.work) == self.launch.blocks
        return self.passes.trace(blocks, gaps=waits_for_gaps)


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
