"""Passes over the blocks of a grid, in batches: recorded or not, and all of them or some."""

from bisect import bisect_left
from collections.abc import Callable, Iterator
from itertools import chain
from math import inf

import numpy as np
import xxhash

from jaxmodel.tracer.engine import Execution, Outcome, Program
from jaxmodel.tracer.loader import Image
from jaxmodel.tracer.packing import Store, pack, to_trace
from jaxmodel.tracer.sampling import stretches
from jaxmodel.traces import rows
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.schema import Trace

MOST_COUNTED_BLOCKS = 1 << 26
FIRST_WARPS, BATCH_WARPS = 128, 2048  # of one call of the engine: the first that records, and any that does not
BATCH_BYTES = 16 << 20  # later recordings grow to this size, whose memory the allocator keeps for the next

Progress = Callable[[int, int], object]


class Passes:
    """The opening blocks run only once, and every later pass starts after them.

    A cluster counts as one block here, except in what `progress` is told.
    """

    def __init__(
        self,
        program: Program,
        image: Image,
        source: str,
        settings: dict,
        store: Store | None = None,
        progress: Progress = lambda done, total: None,
    ) -> None:
        self.program, self.image, self.source = program, image, source
        self.store = store or Store()
        self.progress: Progress = lambda done, total: progress(
            done * image.launch.cluster, total * image.launch.cluster
        )
        self.launch, self.execution = image.clusters, Execution(program, image, **settings)
        self.opening: list[Outcome] = []
        self.opened = 0  # blocks
        self.recorded = self.instructions = 0  # blocks and warp instructions of the latest trace
        self._next_batch = 1

    def open(self, budget: float) -> float:
        """Record the first blocks that a `budget` pays for, and from the last of them guess the whole grid's cost."""
        spent = rate = 0.0
        self._next_batch = FIRST_WARPS // warps_per_block(self.launch)
        while self.opened < self.launch.blocks and spent < budget:
            size = self._batch_size()
            if rate and not self.program.blocks_interact:
                size = min(size, int((budget - spent) / rate) + 1)
            self.opening.append(outcome := self._record(range(self.opened, self.launch.blocks)[:size]))
            self.opened += len(outcome.instructions)
            spent, rate = spent + self._cost(outcome), self._cost(outcome) / len(outcome.instructions)
        return spent + rate * (self.launch.blocks - self.opened)

    def count_work(self, least: float, most: float) -> np.ndarray:
        """Run the rest unrecorded, and return each block's warp instructions. Later passes print nothing.

        It gives up if over `most` instructions seem still to come, but not before `least` have run, since the first
        blocks may be far the longest.
        """
        work = [outcome.instructions for outcome in self.opening]
        done, spent = self.opened, 0
        for outcome in self._skim(range(self.opened, self.launch.blocks)):
            if done < MOST_COUNTED_BLOCKS:
                work.append(outcome.instructions)
            done, spent = done + len(outcome.instructions), spent + int(outcome.instructions.sum())
            to_come = outcome.instructions.mean() * (self.launch.blocks - done)
            if spent > least and to_come > most:
                break
        self.execution.output = lambda text: None
        return np.concatenate(work)

    def block_cost(self, work: np.ndarray) -> float:
        """The mean, if an instruction costs what it did in the opening blocks."""
        instructions = sum(int(outcome.instructions.sum()) for outcome in self.opening)
        return float(work.mean()) * sum(map(self._cost, self.opening)) / instructions

    def unchecked_sample(self, count: int) -> range | np.ndarray:
        if self.program.blocks_interact or count >= self.launch.blocks:  # later blocks may wait for earlier ones
            return range(self.launch.blocks)[:count]
        return stretches.evenly(self.launch, count)

    def trace(self, blocks: range | np.ndarray, gaps: bool = False, budget: float = inf) -> Trace:
        """Record `blocks`, or as many of them as a `budget` pays for. With `gaps`, run the others too, in turn."""
        self.recorded, self.instructions = bisect_left(blocks, self.opened), 0
        runs = chain(self._from_opening(blocks[: self.recorded]), self._recordings(blocks, gaps, budget))
        chunks = rows.chunked(map(self._counted, runs), self.program.listing.code, self.source, limited=False)
        if self.recorded < self.launch.blocks:
            packed = pack(chunks, self.store)
        else:  # a program launches a small kernel again and again, and packing takes several times as long as running
            if (key := (self.program, self._opening_digest())) not in self.store.small_grids:
                self.store.small_grids[key] = pack(chunks, self.store)
            packed = self.store.small_grids[key]
        self.progress(self.recorded, self.recorded)
        return to_trace(packed, self.image.launch, self.source, sampled=self.recorded < self.launch.blocks)

    def _opening_digest(self) -> bytes:
        digest = xxhash.xxh3_128()
        for runs in filter(None, (outcome.runs for outcome in self.opening)):
            for column in (runs.warp, runs.length, *runs.steps):
                digest.update(len(column).to_bytes(8))
                digest.update(column.data)
        return digest.digest()

    def _counted(self, runs: rows.Runs) -> rows.Runs:
        self.instructions += len(runs.steps.code)
        return runs

    def _from_opening(self, blocks: range | np.ndarray) -> Iterator[rows.Runs]:
        for runs in filter(None, (outcome.runs for outcome in self.opening)):
            if len(blocks) == self.opened:
                yield runs
            else:
                yield runs.keep(
                    np.repeat(np.isin((runs.warp >> rows.WARP_BITS) // self.launch.cluster, blocks), runs.length)
                )

    def _recordings(self, blocks: range | np.ndarray, gaps: bool, budget: float) -> Iterator[rows.Runs]:
        following = self.opened
        while self.recorded < len(blocks) and budget > 0:
            batch = np.asarray(blocks[self.recorded : self.recorded + self._batch_size()])
            if gaps:
                batch = batch[batch - np.arange(len(batch)) == batch[0]]
                self._pass_over(range(following, batch[0]))
            outcome = self._record(batch)
            yield from filter(None, [outcome.runs])
            self.recorded += len(batch)
            following, budget = int(batch[-1]) + 1, budget - self._cost(outcome)
            self.progress(self.recorded, len(blocks))
        if gaps:
            self._pass_over(range(following, self.launch.blocks))

    def _record(self, blocks: range | np.ndarray) -> Outcome:
        outcome = self.execution.run(blocks, record=True)
        self._next_batch = min(4 * len(blocks), len(blocks) * BATCH_BYTES // outcome.nbytes)
        return outcome

    def _pass_over(self, blocks: range) -> None:
        for _ in self._skim(blocks):
            pass

    def _skim(self, blocks: range) -> Iterator[Outcome]:
        size = self.image.resident if self.program.blocks_interact else BATCH_WARPS // warps_per_block(self.launch)
        for start in range(0, len(blocks), size):
            yield self.execution.run(batch := blocks[start : start + size])
            self.progress(batch.stop, self.launch.blocks)

    def _cost(self, outcome: Outcome) -> float:
        """Scattered accesses take far more room than a typical step's 20 bytes, and a warp takes time to set up."""
        warps = len(outcome.instructions) * warps_per_block(self.launch)
        return max(float(outcome.instructions.sum()), outcome.nbytes / 20, 10 * warps)

    def _batch_size(self) -> int:
        if self.program.blocks_interact:  # they share queues and locks, or meet at barriers: all that the GPU holds
            return self.image.resident
        return max(self._next_batch, 1)
