"""The units that work while their warps go on: TMA's bulk copies, and the tensor cores of `wgmma` and `tcgen05`.

The profile has put their jobs on a block's path, in the order of their queues, so their stations only count against
other blocks.
"""

from collections.abc import Iterator
from dataclasses import replace

from jax import Array

from jaxmodel.model.constants import EQUAL_JOBS_BURSTINESS
from jaxmodel.model.mechanisms.crossbar import sending_cycles
from jaxmodel.model.mechanisms.pipes import slot_cycles
from jaxmodel.model.smooth import Number, ratio
from jaxmodel.model.terms import Context, Delay, Station, Term
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.isa.opcodes import Access


def terms(context: Context) -> Iterator[Term]:
    """A copy passes the SM's port, and signals its barrier one wait on memory and `tma.latency` later. A multicast is
    read from L2 once, and received by each of its blocks.

    tensor cores busy = slots x 16 x 8 x 16 / lanes
    L1 busy = operands' wavefronts x 128 / l1.bandwidth
    port busy = (sectors loaded + sectors that other blocks multicast) x 32 / crossbar.read_bandwidth   [cycles]
    """
    gpu, demand, blocks = context.gpu, context.kernel.demand, context.kernel.grid.blocks

    def station(resource: str, cycles: Array, key: str, meaning: str, burstiness: Number) -> Station:
        return Station(cycles / blocks, key, meaning, resource=resource, burstiness=burstiness, on_path=1.0)

    multiplying, meaning = demand.async_tensor * slot_cycles(gpu, "tensor"), "matrix products on tensor cores"
    products = station("tensor cores", multiplying, "pipes.tensor.lanes", meaning, EQUAL_JOBS_BURSTINESS)
    yield replace(products, stack="compute_structural")
    operands = demand.operand_wavefronts * LINE / gpu["l1.bandwidth"]
    yield station("L1", operands, "l1.bandwidth", "tensor cores reading shared memory", 0.0)  # they queue as products

    key, meaning = "crossbar.read_bandwidth", "bulk copies arriving from L2"
    sector = SECTOR / gpu[key]
    yield station(
        "receive port", (demand.bulk_sectors + demand.multicast_sectors) * sector, key, meaning, gpu["crossbar.queue"]
    )
    line = sector * ratio(demand.bulk_sectors, demand.bulk_lines)
    yield Delay(line, key, meaning, event="receive", stack="memory_structural")
    yield Delay(gpu["tma.latency"], "tma.latency", "starting bulk copies", event="bulk")

    lines = sum(demand.lines[kind] for kind in (Access.STORE, Access.LOCAL_STORE, Access.ATOMIC))
    line = ratio(sending_cycles(context), lines)
    yield Delay(line, "crossbar.write_bandwidth", "an SM's stores to L2", event="send", stack="memory_structural")
