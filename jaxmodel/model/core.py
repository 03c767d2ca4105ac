"""The SM's schedulers and pipes: the delays along a warp's path, and the time for which a block keeps each busy."""

from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.costs import Cost, Costs
from jaxmodel.model.smooth import greater, ratio
from jaxmodel.profiles.isa.opcodes import MMA_16816, PIPES
from jaxmodel.profiles.schema import Arrays, Demand
from jaxmodel.traces.schema import LANES

ARITHMETIC = tuple(pipe for pipe in PIPES if pipe != "lsu")
_VARIANT_RATES = {"fp16": "pipes.fp16.bf16_rate", "fp64": "pipes.fp64.tensor_rate", "tensor": "pipes.tensor.fp32_rate"}


def slot_cycles(gpu: Gpu, pipe: str) -> Array:
    """Cycles of a whole SM's pipe for one slot: 32 / lanes, or for tensor cores 16 x 8 x 16 / lanes."""
    lanes = gpu[f"pipes.{pipe}.lanes"]
    return MMA_16816 / greater(lanes, 1) if pipe == "tensor" else LANES / lanes


def pipe_slots(demand: Demand, gpu: Gpu) -> dict[str, Array]:
    """Slots of each pipe for the whole grid. One that runs at a rate r of its pipe's own counts 1 / r times.

    A conversion to or from 64 bits passes the double-precision pipe too, which is the narrower on most cards.
    """
    slots, variants = (dict(zip(PIPES, counts, strict=True)) for counts in (demand.pipes, demand.variants))
    for pipe, rate in _VARIANT_RATES.items():
        slots[pipe] += variants[pipe] * (1 / gpu[rate] - 1)
    slots["fp64"] += variants["xu"] * gpu["pipes.fp64.conversion_slots"]
    return slots


def core_costs(kernel: Arrays, gpu: Gpu) -> Costs:
    demand, blocks, subcores = kernel.demand, kernel.grid.blocks, gpu["sm.subcores"]
    slots = pipe_slots(demand, gpu)
    slots["fp32"] += slots["imad"]  # integer multiply-adds run on FP32 lanes
    synchronous = 1 - demand.async_tensor / greater(demand.pipes[PIPES.index("tensor")], 1)
    cycles = {pipe: slot_cycles(gpu, pipe) for pipe in PIPES}
    cycles["tensor"] *= 1 + synchronous * (1 / gpu["pipes.tensor.efficiency"] - 1)
    barrier = gpu["sm.barrier_latency"] + gpu["sm.barrier_arrival"] * kernel.grid.warps
    operand_cycles = gpu["sm.bank_conflict"] * demand.bank_conflicts
    issue_cycles = (demand.instructions + operand_cycles) / gpu["sm.issue_width"]
    costs = {
        "issue": Cost(1 + operand_cycles / demand.instructions, "sm.subcores", "base"),
        "branch": Cost(gpu["sm.branch_latency"], "sm.branch_latency", "compute_data"),
        "jump": Cost(gpu["sm.jump_latency"], "sm.jump_latency", "compute_data"),
        "converge": Cost(gpu["sm.converge_latency"], "sm.converge_latency", "sync"),
        "barrier": Cost(barrier, "sm.barrier_latency", "sync"),
        "cluster": Cost(gpu["sm.cluster_latency"], "sm.cluster_latency", "sync"),
        "predicate": Cost(gpu["sm.predicate_latency"], "sm.predicate_latency", "compute_data"),
        "special": Cost(gpu["sm.special_latency"], "sm.special_latency", "compute_data"),
        "release": Cost(gpu["sm.release_latency"], "sm.release_latency", "compute_data"),
        "lsu.latency": Cost(gpu["shared.latency"], "shared.latency", "memory_data"),
        "issue.busy": Cost(issue_cycles / subcores / blocks, "sm.subcores", "base"),
    }
    for index, pipe in enumerate(PIPES):
        interval = cycles[pipe] * subcores
        if pipe in _VARIANT_RATES:  # a path's slots are taken to be the grid's mix
            interval *= 1 + ratio(demand.variants[index], demand.pipes[index]) * (1 / gpu[_VARIANT_RATES[pipe]] - 1)
        costs[f"{pipe}.interval"] = Cost(interval, f"pipes.{pipe}.lanes", "compute_structural")
    for pipe in ARITHMETIC:
        costs[f"{pipe}.latency"] = Cost(gpu[f"pipes.{pipe}.latency"], f"pipes.{pipe}.latency", "compute_data")
        costs[f"{pipe}.busy"] = Cost(cycles[pipe] * slots[pipe] / blocks, f"pipes.{pipe}.lanes", "compute_structural")
    return costs
