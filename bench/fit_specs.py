"""Fit the shipped specs to measurements, and rewrite them.

python bench/fit_specs.py TRACES

TRACES holds the traces of the programs that the project cannot ship: see docs/accuracy.md. The fit starts from round
figures, never from an earlier fit, so its cross-validated errors are honest.
"""

import sys
import tomllib
import zlib
from collections import Counter
from dataclasses import replace
from pathlib import Path

import evidence
import numpy as np
from fit_power import at_its_area
from joint_fit import JointFit
from scipy.optimize import minimize

import jaxmodel as jm
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.specs import SPECS, inherit, shipped_gpu
from jaxmodel.study.calibrate.intervals import ASSUMED, COVERAGE

FOLDS = 5
# Of the priors, in the logarithm: for the factor that all cards share, for their own, and for what papers agree on.
SHARED_WIDTH, OWN_WIDTH, KNOWN_WIDTH = 0.7, 0.25, 0.05
# Chips of one design.
FAMILIES = (("h200", "h100", "h100pcie"), ("a100",), ("a10", "rtx3080", "a40", "l40"), ("v100",))
CARDS = tuple(card for family in FAMILIES for card in family)
WITH_PROGRAMS = ("h200", "h100", "a100", "a10", "rtx3080")  # the others have only micro benchmarks

# Read off counters or single micro kernels, as specs/h200.toml says; or beyond what any row can tell.
NOT_FITTED = (
    *("launch.warm_latency", "sm.branch_latency", "sm.jump_latency", "sm.predicate_latency", "sm.special_latency"),
    *("sm.cluster_latency", "l1.scatter", "l2.scatter", "l2.far_latency", "l2.dirty_share"),
    "pipes.fp64.conversion_slots",
)
# What differs between cards, and what else differs between families. Any other key is the same on all.
CARD_KEYS = (
    *("launch.latency", "launch.rate", "launch.turnover", "launch.drain", "crossbar.read_bandwidth", "crossbar.header"),
    *("l2.clock_ratio", "l2.latency", "l2.bandwidth", "l2.replication", "l2.write_cost", "l2.modify_interval"),
    *("l2.atomic_interval", "l2.hot_atomic_interval", "dram.latency", "dram.efficiency", "dram.turnaround"),
    *("dram.spread", "dram.queue", "dram.mixed_queue", "dram.scatter"),
)
FAMILY_KEYS = (
    *("launch.interval", "icache.latency", "pipes.fp64.latency", "shared.latency"),
    *("pipes.constant.latency", "l1.latency", "l1.usable", "l1.in_flight", "l1.in_order", "crossbar.request_rate"),
    *("crossbar.write_bandwidth", "l2.double_atomic_cost", "l2.partial_line_interval"),
    *("l2.partial_sector_interval", "l2.request_interval", "l2.spread"),
)
WELL_KNOWN = (
    *(f"pipes.{pipe}.latency" for pipe in ("fp32", "imad", "alu", "fp16", "fp64", "xu", "tensor")),
    *(
        "l1.latency",
        "shared.latency",
        "sm.barrier_latency",
        "crossbar.write_bandwidth",
        "launch.rate",
        "dram.efficiency",
    ),
)
ONLY_ON = {
    "pipes.tensor.efficiency": FAMILIES[0],
    "pipes.fp64.efficiency": FAMILIES[2],  # the cards with two such lanes an SM
    "launch.off_chip_share": ("h200", "h100"),  # the other cards' launches take as many cycles at any clock
}

# Round figures from microbenchmark papers: latencies in cycles, and bytes a cycle. Other keys start at their defaults.
_STARTING_KEYS = (
    *("l1.latency", "l2.latency", "dram.latency", "l2.bandwidth", "crossbar.read_bandwidth", "pipes.fp64.latency"),
    *("pipes.fp16.latency", "pipes.tensor.latency", "pipes.tensor.efficiency", "launch.off_chip_share"),
)
_STARTS = {
    "h200": (33, 270, 680, 4600, 80, 8, 8, 26, 0.6, 0.8),
    "h100": (33, 270, 680, 4000, 80, 8, 8, 26, 0.6, 0.8),
    "h100pcie": (33, 260, 650, 4000, 64, 8, 8, 26, 0.6, 0),
    "a100": (33, 200, 550, 4000, 64, 8, 6, 25, 1, 0),
    "a10": (33, 230, 520, 1500, 64, 45, 6, 33, 1, 0),
    "rtx3080": (33, 230, 520, 1300, 64, 45, 6, 33, 1, 0),
    "a40": (33, 230, 520, 1500, 64, 45, 6, 33, 1, 0),
    "l40": (33, 270, 600, 2500, 64, 45, 6, 33, 1, 0),
    "v100": (28, 200, 430, 2000, 64, 8, 6, 25, 1, 0),
}

JUDGED_ONLY = ("sgemm", "set aside")
PROGRAMS = ("applications", "hecbench")  # the families of rows that say how sure a prediction is
# A row's share of the loss. A kernel of ours has a row for each of several set-ups, which say much the same.
_WEIGHTS = {"hecbench": 1, "micro": 1, "applications": 0.6, "loose": 0.15}
_LIKE_KERNELS = 3  # a program with more counts as the root of their number


def joint_fit(runs):
    fitted = [name for name, key in KEYS.items() if key.fit and name not in NOT_FITTED]
    starts = {}
    for name in CARDS:
        values = {key: KEYS[key].default for key in fitted} | dict(zip(_STARTING_KEYS, _STARTS[name], strict=True))
        values["host.bandwidth"] = 12e9 if name == "v100" else values["host.bandwidth"]  # PCIe 3, not 4
        values["pipes.fp64.efficiency"] = 0.9 if name in ONLY_ON["pipes.fp64.efficiency"] else 1
        values |= {"l2.clock_ratio": 1.1, "reference_l2_latency": values["l2.latency"]}
        values["l2.request_interval"] = 1  # from its default it hardly binds, and the fit ends in a worse minimum
        starts[name] = _with_own_l2(shipped_gpu(name).set(values, "assumed: a starting value that no row bears on"))
    factors = [(key, ONLY_ON.get(key, CARDS), SHARED_WIDTH) for key in fitted]
    factors += [(key, family, OWN_WIDTH) for key in CARD_KEYS + FAMILY_KEYS for family in FAMILIES]
    factors += [(key, (card,), OWN_WIDTH) for key in CARD_KEYS for family in FAMILIES for card in family if family[1:]]
    factors = [(key, cards, min(width, KNOWN_WIDTH) if key in WELL_KNOWN else width) for key, cards, width in factors]
    factors += [("host.bandwidth", (card,), 4 * SHARED_WIDTH) for card in CARDS]  # it depends on the machine
    return JointFit(runs, starts, factors)


def _with_own_l2(gpu):
    gpu = gpu.set({"l2.clock": gpu["clock"]}, "equal to `clock`")
    return gpu.set({"reference_l2_size": gpu["l2.size"]}, "equal to `l2.size`")


def weights(rows):
    kernels = Counter((row.gpu, row.program) for row in rows if row.family == "hecbench")
    alike = np.array([max(kernels[row.gpu, row.program], _LIKE_KERNELS) for row in rows])
    by_family = np.array([(row.family not in JUDGED_ONLY) * _WEIGHTS.get(row.family, 2) for row in rows])
    return by_family * np.sqrt(_LIKE_KERNELS / alike)


def held_out_errors(fit, groups):
    """Each row's log error under a fit that never saw its group. Rows of the group None are left in."""
    errors, by_row = np.full(len(groups), np.nan), weights(fit.runs.rows)
    for group in set(groups) - {None}:
        left_out = np.array([own == group for own in groups])
        errors[left_out] = fit.linearize(fit.solve(by_row * ~left_out))[0][left_out]
    return errors


def folds_of(rows):
    """A program is left out on all cards at once."""
    return [zlib.crc32(row.program.encode()) // 7 % FOLDS for row in rows]


def interval_widths(weaknesses, errors):
    """The `interval.*` keys under which these log errors are likeliest, if they follow Laplace's law; then stretched
    so that four of five fall inside. An error beyond a factor of 2 counts as that."""
    names = [name for name in weaknesses if f"interval.{name}" not in ASSUMED]
    amounts, sizes = np.array([weaknesses[name] for name in names], float).T, np.minimum(np.abs(errors), np.log(2))
    defaults = np.array([KEYS[f"interval.{name}"].default for name in names])

    def half_widths(x):
        return np.linalg.norm(amounts * defaults * np.exp(x), axis=1)

    def cost(x):
        return np.sum(sizes / half_widths(x) + np.log(half_widths(x))) + np.sum((x - x.mean()) ** 2) / 2

    x = minimize(cost, np.zeros(len(names))).x
    widths = defaults * np.exp(x) * np.quantile(sizes / half_widths(x), COVERAGE)
    return {f"interval.{name}": float(f"{width:.3g}") for name, width in zip(names, widths, strict=True)}


def row_weaknesses(runs, gpus):
    return {name: amounts[runs.first] for name, amounts in runs.predict(gpus)[0].weaknesses.items()}


def fitted_gpus(runs):
    """The GPUs by name, and the cross-validated log error of each row."""
    fit, rows = joint_fit(runs), runs.rows
    gpus, held_out = fit.gpus(fit.solve(weights(rows))), held_out_errors(fit, folds_of(rows))
    programs = np.array([row.family in PROGRAMS for row in rows])
    weaknesses = {name: amounts[programs] for name, amounts in row_weaknesses(runs, gpus).items()}
    widths = interval_widths(weaknesses, held_out[programs])
    # A card without programs is as unsure as those with them are, when all of a card's are left out.
    by_card = held_out_errors(fit, [row.gpu if row.family == "hecbench" else None for row in rows])
    stretch = max(
        np.nanquantile(np.abs(by_card), COVERAGE) / np.quantile(np.abs(held_out[~np.isnan(by_card)]), COVERAGE), 1
    )
    for name, gpu in gpus.items():
        own = {key: float(f"{width * (1 if name in WITH_PROGRAMS else stretch):.3g}") for key, width in widths.items()}
        dram_latency = round(gpu["dram.latency"] + gpu["l2.latency"] - gpu["reference_l2_latency"], 1)
        gpu = gpu.set({"dram.latency": dram_latency}, "fitted").set(own, "from cross-validated errors")
        gpu = gpu.set({"reference_l2_latency": gpu["l2.latency"]}, "equal to `l2.latency`")
        gpus[name] = replace(gpu, fitted_to=_evidence_of(name, rows))
    return gpus, held_out


def _evidence_of(card, rows):
    own = [row for row in rows if row.gpu == card and row.family not in JUDGED_ONLY]
    kinds = {
        "micro kernels of ours": lambda row: row.family == "micro",
        "applications of ours": lambda row: row.family == "applications",
        "HeCBench kernels, measured by Bolet et al.": lambda row: row.family == "hecbench",
        "figures of RRZE-HPC/gpu-benches": lambda row: row.case == "published",
        "launches of sarchlab/mgpusim": lambda row: row.family == "ffma",
    }
    counts = {kind: len({row.name for row in own if is_kind(row)}) for kind, is_kind in kinds.items()}
    return "; ".join(f"{count} {kind}" for kind, count in counts.items() if count)


def rewrite(name, fitted, done):
    """Write a spec after its base. It states only what differs from that."""
    base = tomllib.loads((SPECS / f"{name}.toml").read_text(encoding="utf-8")).get("base")
    if base and base not in done:
        rewrite(base, fitted, done)
    if name in fitted:
        gpu = fitted[name]
    else:
        widths = {key: KEYS[key].default for key in KEYS if key.startswith("interval.")}
        gpu = _with_own_l2(shipped_gpu(name)).set(widths, "assumed: the spec is not fitted")
    if base:
        inherited = inherit(shipped_gpu(base))
        for key in KEYS:
            is_common = (
                KEYS[key].fit or key.startswith("interval.") or gpu.sources[key].startswith(("as on", "assumed"))
            )
            if is_common and gpu[key] == inherited[key]:
                gpu = gpu.set({key: gpu[key]}, inherited.sources[key])
    jm.write_spec(at_its_area(gpu), SPECS / f"{name}.toml", base=base)
    shipped_gpu.cache_clear()
    done.add(name)


def rewrite_all(fitted):
    done = set()
    for name in jm.gpu_names():
        if name not in done:
            rewrite(name, fitted, done)


if __name__ == "__main__":
    rewrite_all(fitted_gpus(evidence.Runs(evidence.rows(Path(sys.argv[1]))))[0])
