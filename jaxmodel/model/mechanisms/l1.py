"""The load-store unit, and the one data array that L1 and shared memory are."""

from collections.abc import Iterator

import jax.numpy as jnp
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.mechanisms.crossbar import read_requests
from jaxmodel.model.mechanisms.pipes import slot_cycles
from jaxmodel.model.smooth import greater, interpolate
from jaxmodel.model.terms import Context, Delay, Station, Term
from jaxmodel.profiles.demand.coalescing import BANK_COUNTS, LINE
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import Demand
from jaxmodel.traces.schema import LANES


def shared_wavefronts(demand: Demand, gpu: Gpu) -> Array:
    """The profile counts them for a few numbers of banks. Below the fewest, they grow in proportion."""
    banks = gpu["shared.banks"]
    return interpolate(banks, jnp.array(BANK_COUNTS), demand.shared_wavefronts) * greater(BANK_COUNTS[0] / banks, 1)


def terms(context: Context) -> Iterator[Term]:
    """A wavefront moves up to 128 bytes. An instruction with only one still needs 32 / lanes cycles to be accepted.
    A warp's arrival at a barrier goes the same way as its loads.

    busy = (wavefronts + barriers + fill_cost x missed lines + store_cost x stored lines) x 128 / l1.bandwidth
           + single wavefronts x max(32 / lanes - 128 / l1.bandwidth, 0)   [cycles]
    """
    gpu, demand, grid = context.gpu, context.kernel.demand, context.kernel.grid
    wavefront, accepting = LINE / gpu["l1.bandwidth"], slot_cycles(gpu, "lsu")

    def station(cycles: Array, key: str, meaning: str) -> Station:
        return Station(
            cycles / grid.blocks, key, meaning, resource="L1", burstiness=gpu["l1.queue"], stages=grid.l1_stages
        )

    issuing = "issuing loads, stores and shuffles"
    yield Delay(gpu["shared.latency"], "shared.latency", "waiting for shared memory", event="lsu.latency")
    yield Delay(
        wavefront, "l1.bandwidth", "accesses that need several wavefronts", event="replay", stack="memory_structural"
    )
    yield Delay(
        accepting * gpu["sm.subcores"], "pipes.lsu.lanes", issuing, event="lsu.interval", stack="compute_structural"
    )

    shared = shared_wavefronts(demand, gpu)
    conflicts = greater(shared - demand.ideal_shared_wavefronts, 0)
    yield station(demand.wavefronts * wavefront, "l1.bandwidth", "loads and stores passing through L1")
    yield station((shared - conflicts) * wavefront, "l1.bandwidth", "shared-memory accesses and shuffles")
    yield station(gpu["l1.fill_cost"] * read_requests(context) * wavefront, "l1.bandwidth", "filling L1's lines")
    stored_lines = demand.lines[Access.STORE] + demand.lines[Access.LOCAL_STORE]
    yield station(gpu["l1.store_cost"] * stored_lines * wavefront, "l1.bandwidth", "stores leaving L1")
    yield station(conflicts * wavefront, "shared.banks", "bank conflicts in shared memory")
    yield station(demand.single_wavefronts * greater(accepting - wavefront, 0), "pipes.lsu.lanes", issuing)
    yield station(demand.barriers * wavefront, "l1.bandwidth", "barriers passing through L1")
    texels = LANES * demand.texture_requests / gpu["pipes.texture.lanes"] / grid.blocks
    yield Station(texels, "pipes.texture.lanes", "texture fetches", resource="texture unit", stages=grid.l1_stages)
