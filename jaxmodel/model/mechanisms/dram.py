"""DRAM's bandwidth."""

from collections.abc import Iterator

from jaxmodel.model.latencies import at_clock
from jaxmodel.model.smooth import greater, lesser, ratio
from jaxmodel.model.terms import Context, Station, Term
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE

_FETCHES_A_GRANULE = LINES_A_GRANULE * LINE // (2 * SECTOR)


def terms(context: Context) -> Iterator[Term]:
    """With a share r of reads, mixing = 4 r (1 - r) is 0 for a pure stream, and 1 for as many writes as reads. A
    stream takes a granule in one visit to its page, and scattered accesses need up to seven more for as many bytes.

    busy = bytes x (1 + turnaround x mixing + scatter x further visits) / sustained bytes a cycle   [cycles]
    """
    gpu, kernel, caches = context.gpu, context.kernel, context.caches
    read, written = caches.traffic.dram_read_sectors, caches.traffic.dram_write_sectors
    mixing = 4 * ratio(read * written, (read + written) ** 2)
    further_visits = greater(kernel.reuse.page_openings * _FETCHES_A_GRANULE - 1, 0)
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
