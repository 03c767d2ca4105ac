"""DRAM's bandwidth."""

from collections.abc import Iterator

from jax import Array

from jaxmodel.model.constants import FIRST_EVICTIONS
from jaxmodel.model.latencies import at_clock
from jaxmodel.model.smooth import clamp, greater, lesser, ratio
from jaxmodel.model.terms import Context, Station, Term
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE
from jaxmodel.profiles.schema import LINE_SIZES

_FETCHES_A_GRANULE = LINES_A_GRANULE * LINE // (2 * SECTOR)


def terms(context: Context) -> Iterator[Term]:
    """With a share r of reads, mixing = 4 r (1 - r) is 0 for a pure stream, and 1 for as many writes as reads. A
    stream takes a granule in one visit to its page, and scattered accesses need up to seven more for as many bytes; or
    twice that, where DRAM serves single sectors and the loads ask for those.

    busy = bytes x (1 + turnaround x mixing + scatter x further visits) / sustained bytes a cycle   [cycles]
    """
    gpu, kernel, caches = context.gpu, context.kernel, context.caches
    read, written = caches.traffic.dram_read_sectors, caches.traffic.dram_write_sectors
    stale = 0.0 if context.warm else stale_write_backs(context)
    mixing = 4 * ratio(read * (written + stale), (read + written + stale) ** 2)
    further_visits = greater(kernel.reuse.page_openings * _FETCHES_A_GRANULE - 1, 0)
    sectors_a_line = ratio(kernel.demand.sectors[Access.LOAD], kernel.demand.lines[Access.LOAD], 4.0)
    further_visits *= greater(2 * SECTOR / greater(gpu["dram.fetch"], SECTOR * sectors_a_line), 1)
    lost = gpu["dram.turnaround"] * mixing + gpu["dram.scatter"] * further_visits
    bytes_a_cycle = gpu["dram.bandwidth"] * gpu["dram.efficiency"] / gpu["clock"]
    sector_cycles = SECTOR * (1 + lost) / bytes_a_cycle / kernel.grid.blocks

    to_dram = lesser(ratio(caches.dram_waits, caches.l1_miss_waits), 1)
    queue = to_dram * at_clock(gpu["dram.queue"] + gpu["dram.mixed_queue"] * mixing, gpu)
    yield Station(
        read * sector_cycles,
        "dram.bandwidth",
        "reads from DRAM",
        resource="DRAM",
        scope="chip",
        queue=queue,
        stages=kernel.grid.read_stages,
    )
    yield Station(written * sector_cycles, "dram.bandwidth", "writes to DRAM", resource="DRAM", scope="chip")
    meaning = "writing back what the profiler left in L2"
    yield Station(stale * sector_cycles, "dram.bandwidth", meaning, resource="DRAM", scope="chip")


def stale_write_backs(context: Context) -> Array:
    """The profiler's flush leaves some of its own data dirty. A kernel pushes it out as it fills the card's L2.

    sectors = l2.cold_dirty / 32 x (0 below a footprint of a third of L2, rising to 1 at all of it)
    """
    gpu, footprint = context.gpu, context.kernel.reuse.footprint[LINE_SIZES.index(LINE)]
    displaced = (footprint / gpu["reference_l2_size"] - FIRST_EVICTIONS) / (1 - FIRST_EVICTIONS)
    return gpu["l2.cold_dirty"] / SECTOR * clamp(displaced, 0, 1)
