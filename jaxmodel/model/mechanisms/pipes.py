"""The SM's schedulers and arithmetic pipes."""

from collections.abc import Iterator

from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.smooth import greater, ratio
from jaxmodel.model.terms import Context, Delay, Station, Term
from jaxmodel.profiles.isa.opcodes import MMA_16816, PIPES
from jaxmodel.profiles.schema import Demand
from jaxmodel.traces.schema import LANES

ARITHMETIC = {
    "fp32": "single-precision arithmetic",
    "imad": "integer multiplication",
    "alu": "integer arithmetic and logic",
    "fp16": "half-precision arithmetic",
    "fp64": "double-precision arithmetic",
    "xu": "special functions and conversions",
    "tensor": "matrix products on tensor cores",
    "uniform": "arithmetic on uniform registers",
    "constant": "indexed constant loads",
}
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


def terms(context: Context) -> Iterator[Term]:
    """A scheduler issues `issue_width` instructions a cycle, and each sub-core has an equal part of every pipe:

    scheduler busy = (instructions + bank_conflict x conflicts + dispatch x xu slots) / (subcores x issue_width)
    pipe busy = slots x slot_cycles / efficiency   [cycles]
    """
    gpu, demand, blocks = context.gpu, context.kernel.demand, context.kernel.grid.blocks
    subcores, issue_slots = gpu["sm.subcores"], gpu["sm.subcores"] * gpu["sm.issue_width"]

    def station(resource: str, cycles: Array, key: str, meaning: str, stack: str) -> Station:
        return Station(
            cycles / blocks, key, meaning, resource=resource, scope="subcore", stack=stack, burstiness=gpu["sm.queue"]
        )

    conflicts, meaning = gpu["sm.bank_conflict"] * demand.bank_conflicts, "bank conflicts among registers"
    yield Delay(1.0, "clock", "issuing a warp's instructions one by one", event="issue", stack="base")
    yield Delay(conflicts / demand.instructions, "sm.bank_conflict", meaning, event="issue", stack="base")
    yield station("scheduler", demand.instructions / issue_slots, "sm.issue_width", "issuing instructions", "base")
    yield station("scheduler", conflicts / issue_slots, "sm.issue_width", meaning, "base")

    slots = pipe_slots(demand, gpu)
    dispatching = gpu["pipes.xu.dispatch"] * slots["xu"] / issue_slots
    yield station("scheduler", dispatching, "sm.issue_width", f"issuing {ARITHMETIC['xu']}", "base")
    slots["fp32"] += slots["imad"]  # integer multiply-adds run on FP32 lanes
    synchronous = 1 - demand.async_tensor / greater(demand.pipes[PIPES.index("tensor")], 1)
    slots["tensor"] *= synchronous  # see `asynchronous` for the rest
    for pipe, work in ARITHMETIC.items():
        lanes, latency, cycles = f"pipes.{pipe}.lanes", f"pipes.{pipe}.latency", slot_cycles(gpu, pipe)
        if pipe == "tensor":
            cycles *= 1 + synchronous * (1 / gpu["pipes.tensor.efficiency"] - 1)
        if pipe == "fp64":
            cycles /= gpu["pipes.fp64.efficiency"]
        yield Delay(gpu[latency], latency, f"the latency of {work}", event=f"{pipe}.latency", stack="compute_data")
        interval = cycles * subcores
        if pipe in _VARIANT_RATES:  # a path's slots are taken to be the grid's mix
            variants = ratio(demand.variants[PIPES.index(pipe)], demand.pipes[PIPES.index(pipe)])
            interval *= 1 + variants * (1 / gpu[_VARIANT_RATES[pipe]] - 1)
        yield Delay(interval, lanes, work, event=f"{pipe}.interval", stack="compute_structural")
        yield station(pipe, cycles * slots[pipe], lanes, work, "compute_structural")
