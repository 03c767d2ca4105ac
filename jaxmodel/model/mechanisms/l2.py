"""L2's bandwidth."""

from collections.abc import Iterator

from jax import Array

from jaxmodel.model.latencies import l2_cycle
from jaxmodel.model.smooth import greater, ratio
from jaxmodel.model.terms import Context, Station, Term
from jaxmodel.profiles.demand.coalescing import SECTOR
from jaxmodel.profiles.isa.opcodes import Access


def terms(context: Context) -> Iterator[Term]:
    """L2 reads and writes at once, and a fill from DRAM is a write. Traffic between P partitions passes it twice.
    Of the bulk loads that DRAM need not serve, a share joins a neighbouring SM's request before it reaches L2.

    reading = (sectors read - merging x such bulk sectors + remote_cost x those from another partition)
              x 32 / l2.bandwidth
    writing = (sectors written x (2 - 1 / P) x write_cost + sectors filled) x 32 / l2.bandwidth   [L2's cycles]
    """
    gpu, grid, traffic = context.gpu, context.kernel.grid, context.caches.traffic

    def station(resource: str, sectors: Array, meaning: str, stages: Array, queue: Array | float) -> Station:
        cycles = SECTOR * sectors / gpu["l2.bandwidth"] * l2_cycle(gpu) / grid.blocks
        return Station(cycles, "l2.bandwidth", meaning, resource=resource, scope="chip", queue=queue, stages=stages)

    bulk_share = ratio(context.kernel.demand.bulk_sectors, traffic.l2_read_sectors)
    merged = gpu["l2.merging"] * bulk_share * greater(traffic.l2_read_sectors - traffic.dram_read_sectors, 0)
    reads = traffic.l2_read_sectors - merged + gpu["l2.remote_cost"] * context.caches.remote_reads
    written = traffic.l2_write_sectors + context.kernel.demand.sectors[Access.ATOMIC]
    writes = written * (2 - 1 / gpu["l2.partitions"]) * gpu["l2.write_cost"]
    yield station("L2 reading", reads, "reads from L2", grid.read_stages, gpu["l2.queue"])
    yield station("L2 writing", writes, "writes to L2", grid.write_stages, gpu["l2.queue"])
    yield station("L2 writing", traffic.dram_read_sectors, "filling L2 from DRAM", grid.read_stages, 0)
