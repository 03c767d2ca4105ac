"""Joules and watts in plain words."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmodel.text import percent, quantity

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu

ENERGY_MEANINGS = {
    "issue": "fetching and issuing instructions",
    "registers": "reading and writing registers",
    "arithmetic": "the pipes' results",
    "tensor": "matrix products",
    "shared": "shared memory",
    "l1": "L1",
    "crossbar": "data between the SMs and L2",
    "l2": "L2",
    "dram": "data to and from DRAM",
    "clocks": "distributing the clock",
    "leakage": "leakage",
    "idle": "the board, and idle DRAM",
}
MOST_PARTS = 4


def energy_of(kernels: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """The `joules`, `watts` and `energy` of some launches of a `Summary`, together."""
    joules, seconds = (math.fsum(kernel[name] for kernel in kernels) for name in ("joules", "seconds"))
    parts = {part: math.fsum(kernel["energy"][part] for kernel in kernels) for part in ENERGY_MEANINGS}
    return {"joules": joules, "watts": joules / seconds if seconds else 0.0, "energy": parts}


def energy_sentence(figures: Mapping[str, Any], is_estimate: bool) -> str:
    """`figures` are those of `energy_of`."""
    largest = sorted(figures["energy"].items(), key=lambda item: -item[1])[:MOST_PARTS]
    parts = ", ".join(f"{part} {percent(joules / figures['joules'])}" for part, joules in largest if joules)
    return f"{quantity(figures['joules'], 'J')} at {figures['watts']:,.0f} W{' (an estimate)' * is_estimate}: {parts}"


def power_notes(kernels: Sequence[Mapping[str, Any]], gpu: "Gpu") -> list[str]:
    """What `power.limit` did to these launches."""
    if not gpu.is_limited:
        return []
    clock, limit = float(np.max(gpu["clock"])), float(np.max(gpu["power.limit"]))
    slowed = [kernel["clock"] for kernel in kernels if kernel["clock"] < 0.999 * clock]
    beyond = [kernel["watts"] for kernel in kernels if limit and kernel["watts"] > 1.02 * limit]
    notes = []
    if slowed:
        some = f"{len(slowed):,} of {len(kernels):,} launches, " * (len(kernels) > 1)
        notes.append(f"power.limit lowers the clock: {some}down to {quantity(min(slowed), 'Hz')}")
    if beyond:
        notes.append(f"no clock is low enough for a power.limit of {limit:g} W: up to {max(beyond):,.0f} W remain")
    return notes
