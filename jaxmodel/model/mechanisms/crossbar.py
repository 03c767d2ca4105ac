"""An SM's two ports to the crossbar, and its misses in flight."""

from collections.abc import Iterator
from dataclasses import replace

from jax import Array

from jaxmodel.model.latencies import l2_latency, off_chip_latency
from jaxmodel.model.smooth import greater, lesser, ratio
from jaxmodel.model.terms import Context, Station, Term
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.traces.schema import LANES

_LOADS = (Access.LOAD, Access.LOCAL_LOAD, Access.BYPASS)


def read_requests(context: Context) -> Array:
    """The lines that L1 asks of L2. A missed line has as many sectors as a loaded one."""
    demand = context.kernel.demand
    lines, sectors = (sum(counts[kind] for kind in _LOADS) for counts in (demand.lines, demand.sectors))
    return context.caches.traffic.l2_read_sectors * ratio(lines, sectors)


def sending_cycles(context: Context) -> Array:
    """Of one SM's port, for all the grid's stores and atomics, with their byte masks."""
    gpu, kernel = context.gpu, context.kernel
    masks = gpu["crossbar.header"] * (kernel.stores.masked_lines + kernel.demand.lines[Access.ATOMIC])
    return (SECTOR * (kernel.stores.sectors + kernel.atomics.operations.sum()) + masks) / gpu[
        "crossbar.write_bandwidth"
    ]


def terms(context: Context) -> Iterator[Term]:
    """An SM sends its stores, their byte masks and its requests for lines. Each miss holds a line of L1, and an MSHR
    for each sector, until its data comes. By Little's law:

    lines held = lines missed x latency / lines that may wait
    MSHRs held = sectors missed x latency / MSHRs   [cycles]
    """
    gpu, kernel, grid, traffic = context.gpu, context.kernel, context.kernel.grid, context.caches.traffic

    def station(resource: str, cycles: Array, key: str, meaning: str, stages: Array, exposed: float = 0) -> Station:
        return Station(
            cycles / grid.blocks,
            key,
            meaning,
            resource=resource,
            burstiness=gpu["crossbar.queue"],
            stages=stages,
            exposed=exposed,
        )

    # Bulk loads hold nothing in L1, and no warp waits while they ask. `asynchronous` times them.
    reads = greater(traffic.l2_read_sectors - kernel.demand.bulk_sectors, 0)
    requests = read_requests(context) * ratio(reads, traffic.l2_read_sectors)
    received = SECTOR * reads / gpu["crossbar.read_bandwidth"]
    yield station("receive port", received, "crossbar.read_bandwidth", "an SM's data from L2", grid.read_stages)

    sent, asking = sending_cycles(context), requests / gpu["crossbar.request_rate"]
    sending = station("send port", sent, "crossbar.write_bandwidth", "an SM's stores to L2", grid.write_stages, 1)
    yield replace(sending, on_path=kernel.paths.coupled)
    yield station("send port", asking, "crossbar.request_rate", "an SM's requests for lines", grid.read_stages, 1)

    latency = l2_latency(gpu) + off_chip_latency(gpu) * lesser(
        ratio(traffic.dram_read_sectors, traffic.l2_read_sectors), 1
    )
    room = greater(traffic.l1_size * gpu["l1.in_flight"] / LINE, LANES)  # one request fits, even with no L1 left
    lines_held, mshrs_held = requests * latency / room, reads * latency / gpu["l1.mshrs"]
    lacks_mshrs = mshrs_held > lines_held
    yield station("misses", lines_held * ~lacks_mshrs, "l1.size", "lines of L1 that await their data", grid.read_stages)
    yield station("misses", mshrs_held * lacks_mshrs, "l1.mshrs", "too few MSHRs for the misses", grid.read_stages)
