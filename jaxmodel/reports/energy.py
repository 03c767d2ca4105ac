"""Joules and watts in plain words."""

from typing import TYPE_CHECKING

import numpy as np

from jaxmodel.text import percent, quantity

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu
    from jaxmodel.model.prediction import Prediction
    from jaxmodel.reports.records import Summary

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


def energy_sentence(summary: "Summary") -> str:
    largest = sorted(summary.energy.items(), key=lambda item: -item[1])[:MOST_PARTS]
    parts = ", ".join(f"{part} {percent(joules / summary.joules)}" for part, joules in largest if joules)
    estimate = " (an estimate)" * summary.power_is_estimate
    return f"{quantity(summary.joules, 'J')} at {summary.watts:,.0f} W{estimate}: {parts}"


def power_notes(prediction: "Prediction", gpu: "Gpu") -> list[str]:
    """What `power.limit` did to the launches."""
    if not gpu.is_limited:
        return []
    clocks, watts, limit = np.asarray(prediction.clock), np.asarray(prediction.watts), np.max(gpu["power.limit"])
    notes = []
    if slowed := np.count_nonzero(clocks < 0.999 * np.asarray(gpu["clock"])):
        some = f"{slowed:,} of {len(clocks):,} launches, " * (len(clocks) > 1)
        notes.append(f"power.limit lowers the clock: {some}down to {quantity(float(clocks.min()), 'Hz')}")
    if limit and watts.max() > 1.02 * limit:
        notes.append(f"no clock is low enough for a power.limit of {limit:g} W: up to {watts.max():,.0f} W remain")
    return notes
