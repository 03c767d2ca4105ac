"""What the two published models share: the price of each delay, and the queues of the memory system."""

from collections import defaultdict
from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model import smooth
from jaxmodel.model.latencies import dram_latency, l2_cycle, l2_latency, launch_latency
from jaxmodel.model.mechanisms import control, l1, pipes
from jaxmodel.model.mechanisms.pipes import ARITHMETIC, pipe_slots, slot_cycles
from jaxmodel.model.occupancy import Occupancy
from jaxmodel.model.prediction import STACK, Prediction, Traffic, prediction
from jaxmodel.model.smooth import ceil, lesser, maximum, ratio
from jaxmodel.model.terms import Context, Delay
from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import Arrays


class Cost(NamedTuple):
    """A part of the time. In these models the parts simply add up."""

    cycles: Array
    key: str  # the parameter that answers for it
    stack: str  # its part of the cycle stack


Costs = dict[str, Cost]


def load_latency(gpu: Gpu, past_l1: Array, past_l2: Array) -> list[Cost]:
    """The parts of l1 + m1 (l2 - l1) + m2 (dram - l2) [cycles], where m1 and m2 are both shares of all loads."""
    dram = dram_latency(gpu)
    past_l2 = jnp.minimum(past_l2, past_l1)
    return [
        Cost((1 - past_l1) * gpu["l1.latency"], "l1.latency", "memory_data"),
        Cost((past_l1 - past_l2) * l2_latency(gpu), "l2.latency", "memory_data"),
        Cost(past_l2 * dram, "dram.latency", "memory_data"),
    ]


def delays(context: Context, load: list[Cost]) -> Costs:
    """The price of each of PATH_EVENTS, in their order. Within the SM, they are those of the default model."""
    prices: Costs = {}
    for term in (*control.terms(context), *pipes.terms(context), *l1.terms(context)):
        if isinstance(term, Delay):
            first = prices.get(term.event, Cost(jnp.zeros(()), term.key, term.stack))
            prices[term.event] = first._replace(cycles=first.cycles + term.cycles)
    prices["issue"] = Cost(jnp.ones(()), "sm.subcores", "compute_data")
    prices["memory"] = Cost(total(load), "l1.latency", "memory_data")
    prices["replay"] = prices["replay"]._replace(stack="memory_data")
    free = Cost(jnp.zeros(()), "l1.latency", "memory_data")  # these models follow one warp, and know no bulk copies
    return {event: prices.get(event, free) for event in PATH_EVENTS}


def by_delay(cycles: Array, prices: Costs, load: list[Cost]) -> list[Cost]:
    """Name the cycles spent on each of PATH_EVENTS. Those spent on memory are shared among its levels."""
    spent = {name: price._replace(cycles=part) for (name, price), part in zip(prices.items(), cycles, strict=True)}
    loads = spent.pop("memory").cycles / total(load)
    return [*spent.values(), *scaled(load, loads)]


def unit_cycles(kernel: Arrays, gpu: Gpu) -> Array:
    """[ARITHMETIC, then L1] cycles of one SM for the whole grid. L1 and shared memory serve one wavefront at a time."""
    demand = kernel.demand
    shared = l1.shared_wavefronts(demand, gpu)
    cycles = jnp.stack([*(slot_cycles(gpu, unit) for unit in ARITHMETIC), LINE / gpu["l1.bandwidth"]])
    slots = pipe_slots(demand, gpu)
    return cycles * jnp.stack([*(slots[unit] for unit in ARITHMETIC), demand.wavefronts + shared])


def by_unit(cycles: Array) -> list[Cost]:
    """Name the cycles spent waiting for each of ARITHMETIC, and then for L1."""
    keys = [
        *((f"pipes.{unit}.lanes", "compute_structural") for unit in ARITHMETIC),
        ("l1.bandwidth", "memory_structural"),
    ]
    return [Cost(part, *key) for part, key in zip(cycles, keys, strict=True)]


def service(kernel: Arrays, gpu: Gpu, traffic: Traffic) -> list[Cost]:
    """Core cycles for which the whole grid keeps each stage of memory busy: sectors x 32 bytes / bytes a cycle.

    The network is as fast as L2, or as the ports of the SMs in use. Atomics on one slice take turns.
    """
    sent = traffic.l2_write_sectors + kernel.demand.sectors[Access.ATOMIC]
    ports = jnp.minimum(gpu["sms"], kernel.grid.blocks)
    dram = gpu["dram.bandwidth"] * gpu["dram.efficiency"] / gpu["clock"]
    cycles = {
        "crossbar.read_bandwidth": SECTOR * traffic.l2_read_sectors / (ports * gpu["crossbar.read_bandwidth"]),
        "crossbar.write_bandwidth": SECTOR * sent / (ports * gpu["crossbar.write_bandwidth"]),
        "l2.bandwidth": SECTOR * (traffic.l2_read_sectors + sent) / gpu["l2.bandwidth"] * l2_cycle(gpu),
        "l2.hot_atomic_interval": kernel.atomics.hottest_granule.sum() * gpu["l2.hot_atomic_interval"],
        "dram.bandwidth": SECTOR * (traffic.dram_read_sectors + traffic.dram_write_sectors) / dram,
    }
    return [Cost(value, key, "memory_data") for key, value in cycles.items()]


def queueing(unloaded: Array, stages: list[Cost]) -> list[Cost]:
    """The stages work as a pipeline, so the busiest sets the pace. With its service time S, and T without queues:

    queueing = alpha S,   alpha = S / (S + T)   [cycles]

    alpha is 1/2 where the two are equal and tends to 1 at saturation, and T + alpha S is never below S.
    """
    busiest = maximum([stage.cycles for stage in stages])
    weights = [ratio(stage.cycles, busiest) ** 8 for stage in stages]
    each = ratio(busiest * busiest / (busiest + unloaded), sum(weights))
    return [stage._replace(cycles=weight * each) for stage, weight in zip(stages, weights, strict=True)]


def waves(kernel: Arrays, gpu: Gpu, fit: Occupancy) -> tuple[Array, Array]:
    """The busiest SM runs full waves and then a last one: the blocks of each of the two, and how often it occurs."""
    blocks_an_sm = ceil(kernel.grid.blocks / gpu["sms"])
    resident = lesser(fit.resident, blocks_an_sm)
    full = ceil(blocks_an_sm / resident) - 1
    return jnp.stack([resident, blocks_an_sm - full * resident]), jnp.stack([full, 1])


def total(costs: list[Cost]) -> Array:
    return smooth.total(cost.cycles for cost in costs)


def scaled(costs: list[Cost], factor: Array) -> list[Cost]:
    return [cost._replace(cycles=cost.cycles * factor) for cost in costs]


def conclude(kernel: Arrays, gpu: Gpu, fit: Occupancy, traffic: Traffic, running: list[Cost], warm: bool) -> Prediction:
    """`running` is the busiest SM's time. The mean SM has fewer blocks, and is idle for the rest."""
    grid, key = kernel.grid, "launch.warm_latency" if warm else "launch.latency"
    launch, (blocks, times) = launch_latency(gpu, warm), waves(kernel, gpu, fit)
    cycles, busy = total(running) + launch, grid.blocks / gpu["sms"] / (blocks @ times)
    stack: dict[str, Array] = {part: busy * total([cost for cost in running if cost.stack == part]) for part in STACK}
    stack["launch"] += launch
    stack["idle"] += (1 - busy) * total(running)
    shares: dict[str, Array] = defaultdict(lambda: jnp.zeros(()), {key: jnp.asarray(launch)})
    for cost in running:
        shares[cost.key] += cost.cycles
    used = [*by_unit(unit_cycles(kernel, gpu) / gpu["sms"]), *service(kernel, gpu, traffic)]
    utilization = {cost.key: cost.cycles / cycles for cost in used}
    utilization["sm.subcores"] = kernel.demand.instructions / gpu["sm.subcores"] / gpu["sms"] / cycles
    warps = jnp.maximum(grid.blocks / gpu["sms"], 1) / times.sum() * grid.warps * grid.warp_balance
    causes = {key: {"": share} for key, share in shares.items()}
    return prediction(kernel, gpu, fit, traffic, cycles, warps / gpu["sm.max_warps"], stack, utilization, causes)
