"""The link to the host, for kernels that read or write its pinned memory in place."""

from collections.abc import Iterator

from jaxmodel.model.smooth import lesser
from jaxmodel.model.terms import Context, Station, Term
from jaxmodel.profiles.demand.coalescing import SECTOR


def terms(context: Context) -> Iterator[Term]:
    """The link carries both ways at once, and only reads that miss L1 cross it.

    busy = sectors x 32 x clock / host.bandwidth   [cycles]
    """
    gpu, kernel = context.gpu, context.kernel
    loaded, stored = kernel.demand.host_sectors
    ways = {"from": lesser(loaded, context.caches.traffic.l2_read_sectors), "to": stored}
    for way, sectors in ways.items():
        cycles = SECTOR * sectors * gpu["clock"] / gpu["host.bandwidth"] / kernel.grid.blocks
        yield Station(
            cycles, "host.bandwidth", f"data {way} the host's memory", resource=f"link {way} host", scope="chip"
        )
