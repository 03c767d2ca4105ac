"""The measurements that specs are fitted to and judged by, and a model's predictions for them."""

import csv
from functools import cache
from pathlib import Path
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial

import jaxmodel as jm

MEASURED = Path(__file__).parent / "measured"
SHARED = Path(__file__).parents[2] / "shared"

# Published rows that depend on register allocation, or on the replacement policy at a cache's very edge.
LOOSE = ("pub_sweep_36m", "pub_sweep_62m", "pub_chase_146k", "pub_chase_36m")
FFMA_CYCLES = {10: 9576, 20: 14781, 40: 25446}  # an H100 PCIe at 1,088 MHz, from sarchlab/mgpusim


class Row(NamedTuple):
    gpu: str
    family: str
    case: str  # how the GPU was set up, in words
    trace: Path
    baseline: Path | None  # its cycles are subtracted
    settings: dict
    cycles: float


def read(path):
    with open(path, newline="") as file:
        return list(csv.DictReader(file))


def ours(gpu):
    for row in read(MEASURED / f"{gpu}.csv"):
        settings = {"sms": row["sms"], "clock": f"{row['mhz']}MHz", "shared.carveout": row["carveout"] or 0}
        family = "micro" if row["workload"].startswith("micro_") else "applications"
        case = f"{row['sms']} SMs" + (", 28 KiB L1" if row["carveout"] else "")
        yield Row(gpu, family, case, SHARED / "corpus/traces" / row["workload"], None, settings, float(row["cycles"]))


def published():
    for row in read(SHARED / "public/measured.csv"):
        loose = row["family"] == "fma_operands" or row["workload"] in LOOSE
        trace, baseline = (SHARED / "public/traces" / row[name] for name in ("workload", "baseline"))
        settings = dict(setting.split("=") for setting in row["set"].split())
        family = "loose" if loose else row["family"]
        yield Row(row["gpu"], family, "published", trace, baseline, settings, float(row["cycles"]))
    for trips, cycles in FFMA_CYCLES.items():
        trace = SHARED / f"samples/accelsim/v5_sm90_ffma_iters{trips}"
        yield Row("h100pcie", "ffma", "real traces", trace, None, {"clock": "1088MHz"}, cycles)


@cache
def rows():
    return [*ours("h200"), *ours("h100"), *published()]


def log_errors(chosen, model="default"):
    """A differentiable function from a GPU to log(predicted / measured) of these rows."""
    differences = [index for index, row in enumerate(chosen) if row.baseline]
    runs = [(row, row.trace) for row in chosen] + [(chosen[i], chosen[i].baseline) for i in differences]
    traces = sorted({trace for _, trace in runs})
    profile = jm.profile(traces).take([traces.index(trace) for _, trace in runs])
    parsed = [jm.gpu(row.gpu).set(row.settings) for row, _ in runs]
    overrides = {
        key: np.array([gpu[key] if key in row.settings else np.nan for gpu, (row, _) in zip(parsed, runs, strict=True)])
        for key in sorted({key for row in chosen for key in row.settings})
    }

    def errors(arrays, gpu):
        each = gpu.set({key: jnp.where(np.isnan(values), gpu[key], values) for key, values in overrides.items()})
        cycles = jm.predict(jm.Profile(arrays, ()), each, model).cycles
        net = cycles[: len(chosen)].at[np.array(differences, int)].add(-cycles[len(chosen) :])
        return jnp.log(jnp.maximum(net, 1) / np.array([row.cycles for row in chosen]))

    return Partial(errors, profile.arrays)
