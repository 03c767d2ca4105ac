"""Whether a sample shows the reuse of its whole grid.

Data that the grid uses twice, but the sample once, counts as new in the sample's profile. Scaled up, that profile then
touches more memory than the whole grid did. So the two amounts agree only if no reuse went unseen.
"""

from typing import NamedTuple

import numpy as np

from jaxmodel.profiles import cache
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.packed import pack
from jaxmodel.profiles.pipeline.one_trace import build
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.profiles.reuse.stack import to_bins
from jaxmodel.profiles.schema import TODAYS_ANCHOR, L2Misses
from jaxmodel.tracer.loader import Image
from jaxmodel.tracer.memory import PAGE, GlobalMemory
from jaxmodel.traces.schema import Trace

TOLERANCE = 0.03
# Where blocks share more than L2 holds, each wave fetches it again. A sample's count of those errs by up to one.
WAVES_IF_L2_OVERFLOWS = 40


class Touched(NamedTuple):
    """The bytes that a grid read, or wrote, as far as the pages that it marked tell."""

    pages: int  # of those pages
    allocations: int  # of the allocations that hold them
    rounding: int  # what `pages` may count too much: a page an allocation

    @staticmethod
    def of(memory: GlobalMemory, marks: np.ndarray) -> "Touched":
        marked = [(len(a.data), count) for a in memory.allocations if (count := int(marks[a.pages].sum()))]
        pages = sum(min(size, count * PAGE) for size, count in marked)
        return Touched(pages, sum(size for size, _ in marked), sum(min(size, PAGE) for size, _ in marked))

    def agrees(self, estimate: float, stacks: int) -> bool:
        """The threads' `stacks` lie in no allocation, and may add so many bytes."""
        return any(
            (1 - TOLERANCE) * least <= estimate <= (1 + TOLERANCE) * most + stacks + SECTOR
            for least, most in ((self.pages - self.rounding, self.pages), (self.allocations, self.allocations))
        )


def shows_the_reuse(trace: Trace, blocks: int, image: Image) -> bool:
    """`trace` holds a sample of so many blocks. The whole grid has run, and has left its marks in memory."""
    built = build(trace, Fidelity())
    cache.PROFILES.save(cache.entry_for(trace, Fidelity()), pack(built))  # the prediction will want it too
    reuse = built.arrays.reuse
    missed = L2Misses(*SECTOR * reuse.l2[TODAYS_ANCHOR, 0].T)  # bytes, by the capacity of L2
    reads, memory = missed.read + missed.atomic, image.memory
    overflows = reads[to_bins(np.array(image.device.l2_bytes / 2 / LINE))] > (1 + TOLERANCE) * reads[-1]
    if overflows and blocks < WAVES_IF_L2_OVERFLOWS * image.resident:
        return False
    stacks = int(reuse.in_flight[TODAYS_ANCHOR]) * image.launch.threads * image.kernel.stack_bytes
    read, written = Touched.of(memory, memory.read), Touched.of(memory, memory.written)
    return read.agrees(reads[-1], 0) and written.agrees(missed.dirtied[-1], stacks)
