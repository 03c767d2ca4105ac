"""Runs a grid batch by batch: all of it, or a sample where that would take too long."""

from collections.abc import Callable, Iterator

import numpy as np

from ..traces import rows
from ..traces.launches import warps_per_block
from . import sampling
from .cubin import RESERVED_SHARED
from .interpreter import execute
from .loader import SM_BLOCKS, SM_REGISTERS, SM_SHARED, SM_WARPS, SMS, Image
from .packing import Packed, pack
from .program import Program

# A batch is wide enough to hide Python's cost, and small enough that its registers stay in the CPU's caches.
FIRST_WARPS, BATCH_WARPS = 128, 1024
BATCH_BYTES = 160 << 20  # of trace, and of private memory


class _TooLong(Exception):
    pass


class Runner:
    def __init__(self, program: Program, image: Image, limit: int, progress: Callable[[int, int], object]) -> None:
        self.program, self.image, self.limit, self.progress = program, image, limit, progress
        self.launch = image.launch
        self.blocks = self.steps = self.nbytes = 0  # of all that has run

    def trace(self, count: int | None) -> tuple[Packed, int]:
        """The chunks of `count` blocks, or of as many as there is time for; and how many they hold."""
        total = self.launch.blocks
        if count is None:
            try:
                return self._pack(range(total), sampling.WHOLE_COST), total
            except _TooLong:
                count = sampling.affordable(self.launch, self._block_cost())
                self.image.memory.restore()
        blocks = sampling.choose(self.launch, count, from_start=self.program.blocks_interact)
        return self._pack(blocks, float("inf")), len(blocks)

    def _block_cost(self) -> float:
        """The first blocks may be unlike the rest, so a few from all over the grid are tried, where they can be."""
        if not self.program.blocks_interact:
            self.image.memory.restore()
            self.blocks = self.steps = self.nbytes = 0
            self._run(sampling.scouts(self.launch))
        return sampling.cost(self.steps, self.nbytes) / self.blocks

    def _pack(self, blocks: range | np.ndarray, most: float) -> Packed:
        source = self.program.instructions[0].file
        return pack(rows.chunked(self._batches(blocks, most), self.program.listing.code, source))

    def _batches(self, blocks: range | np.ndarray, most: float) -> Iterator[rows.Runs]:
        done = 0
        while done < len(blocks):
            if done and sampling.cost(self.steps, self.nbytes) / self.blocks * len(blocks) > most:
                raise _TooLong
            batch = np.asarray(blocks[done : done + self._batch_size()])
            yield self._run(batch)()
            done += len(batch)
            self.progress(done, len(blocks))

    def _run(self, blocks: np.ndarray) -> Callable[[], rows.Runs]:
        recording = execute(self.program, self.image, blocks, self.limit)
        self.blocks += len(blocks)
        self.steps += recording.steps
        self.nbytes += recording.nbytes
        return recording.runs

    def _batch_size(self) -> int:
        launch, warps = self.launch, warps_per_block(self.launch)
        if self.program.blocks_interact:  # they share queues and locks, or meet at barriers: all that an H100 holds
            room = SM_SHARED // (launch.shared_bytes + RESERVED_SHARED), SM_REGISTERS // (32 * warps * launch.registers)
            return SMS * max(min(SM_BLOCKS, SM_WARPS // warps, *room), 1)
        private = launch.shared_bytes + 32 * warps * (self.image.kernel.stack_bytes + self.program.spare_stack)
        size = BATCH_BYTES // (1 + private + self.nbytes // max(self.blocks, 1))
        return max(min(size, (BATCH_WARPS if self.blocks else FIRST_WARPS) // warps), 1)
