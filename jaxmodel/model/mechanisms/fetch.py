"""Fetching instructions."""

from collections.abc import Iterator

from jaxmodel.model.latencies import dram_latency, l2_latency
from jaxmodel.model.smooth import clamp, greater
from jaxmodel.model.terms import Context, Fixed, Term
from jaxmodel.profiles.demand.counts import INSTRUCTION_BYTES


def terms(context: Context) -> Iterator[Term]:
    """Every launch finds the instruction caches empty. Its code streams in, and each jump into another piece of it
    stops the stream. What lies beyond the launch's preload arrives `icache.prefetch` bytes a latency: from DRAM the
    first time, and from L2 on each later pass if it outgrows the instruction cache.

    evicted = 0 for code that fits, rising to 1 at one and a half times the cache
    """
    kernel, gpu = context.kernel, context.gpu
    code = kernel.demand.code_bytes
    yield Fixed((kernel.demand.code_runs - 1) * gpu["icache.latency"], "icache.latency", "jumps into cold code")

    first = l2_latency(gpu) if context.warm else dram_latency(gpu)
    again = greater(kernel.paths.warp_instructions * INSTRUCTION_BYTES - code, 0)
    evicted = clamp(2 * (code / gpu["icache.size"] - 1), 0, 1)
    fetched = greater(code - gpu["icache.preload"], 0) * first + again * evicted * l2_latency(gpu)
    yield Fixed(fetched / gpu["icache.prefetch"], "icache.prefetch", "fetching instructions")
