"""The SM's schedulers and pipes: the delays along a warp's path, and the time for which a block keeps each busy."""

from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.costs import Cost, Costs
from jaxmodel.model.smooth import greater
from jaxmodel.profiles.isa.opcodes import MMA_16816, PIPES
from jaxmodel.profiles.schema import Arrays
from jaxmodel.traces.schema import LANES

ARITHMETIC = tuple(pipe for pipe in PIPES if pipe != "lsu")


def slot_cycles(gpu: Gpu, pipe: str) -> Array:
    """Cycles of a whole SM's pipe for one slot: 32 / lanes, or for tensor cores 16 x 8 x 16 / lanes."""
    lanes = gpu[f"pipes.{pipe}.lanes"]
    return MMA_16816 / greater(lanes, 1) if pipe == "tensor" else LANES / lanes


def core_costs(kernel: Arrays, gpu: Gpu) -> Costs:
    demand, blocks, subcores = kernel.demand, kernel.grid.blocks, gpu["sm.subcores"]
    slots = dict(zip(PIPES, demand.pipes, strict=True))
    slots["fp32"] += slots["imad"]  # integer multiply-adds run on FP32 lanes
    synchronous = 1 - demand.async_tensor / greater(slots["tensor"], 1)
    cycles = {pipe: slot_cycles(gpu, pipe) for pipe in PIPES}
    cycles["tensor"] *= 1 + synchronous * (1 / gpu["pipes.tensor.efficiency"] - 1)
    barrier = gpu["sm.barrier_latency"] + gpu["sm.barrier_arrival"] * kernel.grid.warps
    operand_cycles = gpu["sm.bank_conflict"] * demand.bank_conflicts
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
        "issue.busy": Cost((demand.instructions + operand_cycles) / subcores / blocks, "sm.subcores", "base"),
    }
    for pipe in PIPES:
        costs[f"{pipe}.interval"] = Cost(cycles[pipe] * subcores, f"pipes.{pipe}.lanes", "compute_structural")
    for pipe in ARITHMETIC:
        costs[f"{pipe}.latency"] = Cost(gpu[f"pipes.{pipe}.latency"], f"pipes.{pipe}.latency", "compute_data")
        costs[f"{pipe}.busy"] = Cost(cycles[pipe] * slots[pipe] / blocks, f"pipes.{pipe}.lanes", "compute_structural")
    return costs
