"""Runs a grid batch by batch: all of it, or a sample where that would take too long."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from jaxmodel.tracer import sampling
from jaxmodel.tracer.engine import Execution, Program
from jaxmodel.tracer.loader import Image
from jaxmodel.tracer.packing import Packed, pack, to_trace
from jaxmodel.traces import rows
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.schema import Trace

# A batch is wide enough to hide Python's cost, and small enough that its registers stay in the CPU's caches.
FIRST_WARPS, BATCH_WARPS = 128, 2048
BATCH_BYTES = 160 << 20  # of trace, and of private memory


class Runner:
    def __init__(self, program: Program, image: Image, progress: Callable[[int, int], object], **settings: Any) -> None:
        self.program, self.image, self.progress = program, image, progress
        self.execution = Execution(program, image, **settings)
        self.launch = image.launch
        self.blocks = self.nbytes = 0  # of all that has run
        self.costs: list[tuple[float, int]] = []  # of each batch, with its blocks

    def trace(self, count: int | None) -> tuple[Packed, int]:
        """The chunks of `count` blocks, or of as many as there is time for; and how many they hold."""
        if count is None:
            packed = self._pack(range(self.launch.blocks), self._too_long)
            if self.blocks == self.launch.blocks or self.program.blocks_interact:
                return packed, self.blocks
            # The first blocks may be unlike the rest, so a few from all over the grid set the sample's size.
            self._restart()
            self._run(sampling.scouts(self.launch))
            count = sampling.affordable(self.launch, self.costs[0][0] / self.blocks)
            self._restart()
        blocks = sampling.choose(self.launch, count, from_start=self.program.blocks_interact)
        return self._pack(blocks, lambda: False), len(blocks)

    def _too_long(self) -> bool:
        """Blocks that interact are sampled by stopping early, unless the first took most of the work from a queue."""
        spent, rate = sum(cost for cost, _ in self.costs), self.costs[-1][0] / self.costs[-1][1]
        steady = len(self.costs) > 1 and spent > sampling.SAMPLE_COST and 2 * rate > spent / self.blocks
        if self.program.blocks_interact and not steady:
            return False
        return min(spent, sampling.SAMPLE_COST) + rate * (self.launch.blocks - self.blocks) > sampling.WHOLE_COST

    def _restart(self) -> None:
        self.image.memory.restore()
        self.blocks, self.nbytes, self.costs = 0, 0, []

    def _pack(self, blocks: range | np.ndarray, stop: Callable[[], bool]) -> Packed:
        source = self.program.instructions[0].file
        return pack(rows.chunked(self._batches(blocks, stop), self.program.listing.code, source, limited=False))

    def _batches(self, blocks: range | np.ndarray, stop: Callable[[], bool]) -> Iterator[rows.Runs]:
        while self.blocks < len(blocks) and not (self.blocks and stop()):
            yield self._run(np.asarray(blocks[self.blocks : self.blocks + self._batch_size()]))
            self.progress(self.blocks, len(blocks))

    def _run(self, blocks: np.ndarray) -> rows.Runs:
        recording = self.execution.run(blocks, record=True).runs
        assert recording is not None
        self.blocks += len(blocks)
        self.nbytes += recording.nbytes
        self.costs.append(
            (sampling.cost(len(recording.steps.code), recording.nbytes, len(recording.warp)), len(blocks))
        )
        return recording

    def _batch_size(self) -> int:
        launch, warps = self.launch, warps_per_block(self.launch)
        if self.program.blocks_interact:  # they share queues and locks, or meet at barriers: all that the GPU holds
            return self.image.resident
        private = launch.shared_bytes + 32 * warps * (self.image.kernel.stack_bytes + self.program.spare_stack)
        size = BATCH_BYTES // (1 + private + self.nbytes // max(self.blocks, 1))
        return max(min(size, (BATCH_WARPS if self.blocks else FIRST_WARPS) // warps), 1)


def record(program: Program, image: Image, source: str, **settings: Any) -> Trace:
    """Run every block, and record them."""
    packed, _ = Runner(program, image, lambda done, total: None, **settings).trace(image.launch.blocks)
    return to_trace(packed, image.launch, source, sampled=False)


def execute(program: Program, image: Image, **settings: Any) -> None:
    """Run every block for its results alone."""
    Execution(program, image, **settings).run(range(image.launch.blocks))
