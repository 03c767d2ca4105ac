"""The energy of a launch: what its events take, and what the chip draws while it lasts."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from jaxmodel.hardware.area import sm_area, unscaled_area
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KIB, MIB
from jaxmodel.model.smooth import Number, clamp
from jaxmodel.profiles.demand.coalescing import BANK_COUNTS, SECTOR
from jaxmodel.profiles.isa.opcodes import MMA_16816, PIPES, Access
from jaxmodel.profiles.schema import Arrays

PARTS = (
    *("issue", "registers", "arithmetic", "tensor", "shared", "l1", "crossbar", "l2", "dram"),
    *("clocks", "leakage", "idle"),
)
LANE_PIPES = ("fp32", "imad", "alu", "fp16", "fp64", "xu")  # each has a key, `energy.PIPE`

# The arrays and the chip for which the energy of an access is stated.
STATED_REGISTERS, STATED_L1, STATED_L2, STATED_AREA = 65536, 256 * KIB, 32 * MIB, 800
# Both from an A100's idle watts and volts against its clock, in EnergAIzer's artifact.
LEAKAGE_POWER = 3  # of the voltage
KNEE_WIDTH = 1e8  # Hz over which the voltage starts to rise
# The logarithm of the factor within which four of five measured watts fall, on programs left out (bench/fit_power.py).
POWER_HALF_WIDTH = 0.14
_PICO = 1e-12


class Activity(NamedTuple):
    """The events of a launch that take energy, for its whole grid."""

    instructions: Number  # of warps
    register_lanes: Number  # active lanes of the instructions that use a thread's registers
    lanes: dict[str, Number]  # results, by LANE_PIPES
    multiply_adds: Number  # on tensor cores, in half-precision ones
    shared_wavefronts: Number
    l1_sectors: Number  # that loads and stores ask for
    l2_sectors: Number  # that cross the crossbar, either way
    dram_sectors: Number
    busy: Number  # share of the SMs' time in which they have blocks


def activity(kernel: Arrays, traffic: Any, cycle_stack: dict[str, Array], cycles: Array) -> Activity:
    """From a profile's arrays and what a model predicts of them, for one kernel or for several."""
    demand = kernel.demand
    active = {pipe: demand.active_lanes[..., index] for index, pipe in enumerate(PIPES)}
    return Activity(
        instructions=demand.instructions,
        register_lanes=sum(active[pipe] for pipe in PIPES if pipe != "uniform"),
        lanes={pipe: active[pipe] for pipe in LANE_PIPES},
        multiply_adds=MMA_16816 * demand.pipes[..., PIPES.index("tensor")],
        shared_wavefronts=demand.shared_wavefronts[..., BANK_COUNTS.index(32)] + demand.operand_wavefronts,
        l1_sectors=demand.sectors.sum(-1),
        l2_sectors=traffic.l2_read_sectors + traffic.l2_write_sectors + demand.sectors[..., Access.ATOMIC],
        dram_sectors=traffic.dram_read_sectors + traffic.dram_write_sectors,
        busy=clamp(1 - (cycle_stack["launch"] + cycle_stack["idle"]) / cycles, 0, 1),
    )


def voltage(gpu: Gpu) -> Array:
    """It stays at its floor up to the knee, and then follows the clock.

    V = min_voltage + voltage_slope x max(clock - knee_clock, 0) / 1 GHz, with a rounded corner   [volts]
    """
    beyond_knee = KNEE_WIDTH * jax.nn.softplus((gpu["clock"] - gpu["power.knee_clock"]) / KNEE_WIDTH)
    return gpu["power.min_voltage"] + gpu["power.voltage_slope"] * beyond_knee / 1e9


def energy(events: Activity, seconds: Number, gpu: Gpu) -> dict[str, Array]:
    """By PARTS. With V the voltage, and A the unscaled area of the chip and a that of an SM:

    on chip = events x energy.EVENT x (size of its array / stated size)^size_exponent x energy.scale x V^2
    clocks  = (idle_clock x A + busy_clock x a x SMs x busy) x clock x seconds x energy.scale x V^2
    leakage = power.leakage x A x V^3 x seconds
    dram    = bytes x energy.dram
    idle    = (power.idle + power.dram_idle x dram.bandwidth / 1 TB/s) x seconds   [joules]

    The crossbar's wires grow as the root of A, and DRAM has a supply of its own.
    """
    volts, chip = voltage(gpu), unscaled_area(gpu)

    def larger(key: str, stated: float) -> Array:
        return jnp.power(gpu[key] / stated, gpu["energy.size_exponent"])

    in_l1 = larger("l1.size", STATED_L1)
    clocked = gpu["energy.idle_clock"] * chip + gpu["energy.busy_clock"] * sm_area(gpu) * gpu["sms"] * events.busy
    picojoules_at_one_volt = {
        "issue": events.instructions * gpu["energy.issue"],
        "registers": events.register_lanes * gpu["energy.registers"] * larger("sm.registers", STATED_REGISTERS),
        "arithmetic": sum(events.lanes[pipe] * gpu[f"energy.{pipe}"] for pipe in LANE_PIPES),
        "tensor": events.multiply_adds * gpu["energy.tensor"],
        "shared": events.shared_wavefronts * gpu["energy.shared"] * in_l1,
        "l1": events.l1_sectors * gpu["energy.l1"] * in_l1,
        "crossbar": events.l2_sectors * gpu["energy.crossbar"] * jnp.sqrt(chip / STATED_AREA + 1e-9),
        "l2": (events.l2_sectors + events.dram_sectors) * gpu["energy.l2"] * larger("l2.size", STATED_L2),
        "clocks": clocked * (gpu["clock"] * seconds),
    }
    to_joules = _PICO * gpu["energy.scale"] * volts**2
    parts = {part: picojoules * to_joules for part, picojoules in picojoules_at_one_volt.items()}
    parts["dram"] = SECTOR * events.dram_sectors * _PICO * gpu["energy.dram"]
    parts["leakage"] = gpu["power.leakage"] * chip * volts**LEAKAGE_POWER * seconds
    parts["idle"] = (gpu["power.idle"] + gpu["power.dram_idle"] * gpu["dram.bandwidth"] / 1e12) * seconds
    return {part: jnp.asarray(parts[part]) for part in PARTS}


def watts(events: Activity, seconds: Number, gpu: Gpu) -> Array:
    return sum(energy(events, seconds, gpu).values(), jnp.zeros(())) / seconds


def power_is_estimate(gpu: Gpu) -> bool:
    """Whether no watts of this very card stand behind its power keys."""
    return not any(source.startswith("fitted") for key, source in gpu.sources.items() if is_power_key(key))


def is_power_key(name: str) -> bool:
    """Whether it is a coefficient of the equations above."""
    return name.startswith(("energy.", "power.")) and name != "power.limit"
