"""Fit the shipped specs to measurements, and rewrite them.

python bench/fit_specs.py [GPU...]

Each fit starts from round figures, never from an earlier fit, so its cross-validated errors are honest.
"""

import sys
from dataclasses import replace
from pathlib import Path

import evidence
import numpy as np
from jax.tree_util import Partial

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS

SPECS = Path(__file__).parents[1] / "specs"
BASES = {"h200": None, "h100": "h200", "h100pcie": "h100", "a100": "h200", "v100": "a100", "a40": "a100", "l40": "a40"}
FOLDS = 6

# Read off counters or single micro kernels, as specs/h200.toml says; or beyond what any row can tell.
NOT_FITTED = (
    *("launch.warm_latency", "sm.branch_latency", "sm.jump_latency", "sm.predicate_latency", "sm.special_latency"),
    *("crossbar.write_bandwidth", "crossbar.request", "l1.scatter", "l2.scatter", "l2.dirty_share", "l2.far_latency"),
    "sm.cluster_latency",
)
# What differs between chips and between cards. The other keys carry over from the H200.
CARD_KEYS = ("l2.latency", "l2.bandwidth", "l2.replication", "dram.latency", "dram.efficiency", "dram.turnaround")
H100_KEYS = (*CARD_KEYS, "launch.latency", "crossbar.read_bandwidth", "l2.modify_interval", "dram.scatter")
PUBLISHED_KEYS = (*CARD_KEYS, "l1.latency", "launch.turnover", "l2.write_cost", "dram.spread", "dram.queue")
PUBLISHED_KEYS += ("dram.mixed_queue", "crossbar.read_bandwidth", "crossbar.header")
CHIP_KEYS = {"a100": ("launch.rate",), "v100": ("pipes.fp64.latency",)}

# Recalled from microbenchmark papers: latencies in cycles, and bytes a cycle.
_STARTING_KEYS = ("l1.latency", "l2.latency", "dram.latency", "l2.bandwidth", "crossbar.read_bandwidth")
_STARTS = {
    "h100pcie": (33, 260, 650, 4000, 64),
    "a100": (33, 200, 550, 4000, 64),
    "v100": (28, 200, 430, 2000, 64),
    "a40": (33, 230, 520, 1500, 64),
    "l40": (33, 270, 600, 2500, 64),
}
_HOPPER_STARTS = {"pipes.tensor.efficiency": 0.6, "pipes.fp16.latency": 8, "crossbar.read_bandwidth": 80}

# A row's residual is scaled by this, since the model cannot be as close on some families as on others.
_WEIGHTS = {"applications": 0.5, "loose": 0.15}
JUDGED_ONLY = ("sgemm", "ffma")


def fit(name, folds=0):
    """The fitted GPU, the rows that it was fitted to, and their log errors when their workload is left out."""
    rows = [row for row in evidence.rows() if row.gpu == name and row.family not in JUDGED_ONLY]
    gpu = jm.gpu(name)
    if name == "h100":  # as a user would
        start = _restarted(gpu, {key: jm.gpu("h200")[key] for key in H100_KEYS})
        profile = jm.profile(sorted({row.trace for row in rows}))
        result = jm.calibrate(profile, start, evidence.MEASURED / "h100.csv", H100_KEYS, folds=folds)
        held_out = [np.log1p(kernel["cross_validated_error"] or 0) for kernel in result.after.kernels]
        cases = [(kernel["workload"], kernel["measured_cycles"]) for kernel in result.after.kernels]
        rows = [next(row for row in rows if row.trace.name == w and abs(row.cycles / c - 1) < 1e-6) for w, c in cases]
        return replace(result.gpu, fitted_to="66 micro kernels on the card, on 132 and 32 SMs"), rows, held_out
    if name == "h200":
        starts = {key: KEYS[key].default for key in KEYS if KEYS[key].fit and key not in NOT_FITTED} | _HOPPER_STARTS
        data = "66 micro kernels and 48 applications on the card, and a GH200's figures from RRZE-HPC/gpu-benches"
    else:
        keys = (*PUBLISHED_KEYS, *CHIP_KEYS.get(name, ()))
        starts = {key: jm.gpu(BASES[name])[key] for key in keys} | dict(zip(_STARTING_KEYS, _STARTS[name], strict=True))
        data = f"{len(rows)} figures measured by RRZE-HPC/gpu-benches"
    weights = np.array([_WEIGHTS.get(row.family, 1) for row in rows])
    residuals = Partial(lambda errors, gpu: weights * errors(gpu), evidence.log_errors(rows))
    groups = [row.trace.name for row in rows]
    result = jm.fit(
        residuals, _restarted(gpu, starts), list(starts), groups=groups, folds=folds, prior=0.5, source="fitted"
    )
    return replace(result.gpu, fitted_to=data), rows, result.held_out / weights if folds else None


def _restarted(gpu, starts):
    return gpu.set(starts, "assumed: a starting value that the measurements do not determine")


if __name__ == "__main__":
    from jaxmodel.hardware.specs import shipped_gpu

    for name in sys.argv[1:] or BASES:
        jm.write_spec(fit(name)[0], SPECS / f"{name}.toml", base=BASES[name])
        shipped_gpu.cache_clear()  # later specs inherit from this one
        print(f"wrote specs/{name}.toml")
