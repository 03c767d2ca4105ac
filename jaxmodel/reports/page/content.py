"""Everything that the page shows, as plain data."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import format_value
from jaxmodel.model.predict import ModelLike, model_name
from jaxmodel.names import demangle, folder_name
from jaxmodel.profiles.demand.coalescing import SECTOR
from jaxmodel.profiles.profile import Profile
from jaxmodel.reports import accuracy
from jaxmodel.reports.energy import ENERGY_MEANINGS
from jaxmodel.reports.page import what_if
from jaxmodel.reports.records import Record, build_labels, build_of, summarize
from jaxmodel.reports.wording import IDLE_SHOWN, STACK_MEANINGS, occupancy_limiter, place, shape
from jaxmodel.study.caches.analysis import cache
from jaxmodel.study.calibrate.cases import Observed
from jaxmodel.study.calibrate.validation import validate
from jaxmodel.text import csv_text, plain

MOST_INSTRUCTIONS = 5  # by each kind of cost
MOST_RESOURCES = 8
MOST_LINES = 10
_HEADLINE = ("sms", "clock", "l1.size", "l2.size", "dram.bandwidth")
_AS_IS = (
    "seconds",
    "cycles",
    "cycles_low",
    "cycles_high",
    "joules",
    "watts",
    "ipc",
    "bottleneck",
    "l1_hit_rate",
    "l2_hit_rate",
    "l1_size",
    "occupancy_limits",
)


def content(
    profile: Profile,
    gpus: Sequence[Gpu],
    measured: Observed | None,
    model: ModelLike,
    warm: bool | None,
    source: bool,
    progress: Callable[[int, int], None],
) -> Record:
    validation = None if measured is None else _measured(profile, gpus[0], measured, model, warm)
    warm = bool(warm)
    first = summarize(profile, gpus[0], None, model, warm, lambda rows: what_if.representatives(rows).indices.tolist())
    sample = what_if.representatives(first.kernels)
    summaries = [
        first,
        *(summarize(profile, g, None, model, warm, lambda _: sample.indices.tolist()) for g in gpus[1:]),
    ]
    studied = profile.take(sample.indices)
    views: list[Record] = []
    for number, (gpu, summary) in enumerate(zip(gpus, summaries, strict=True)):
        progress(2 * number + 1, 2 * len(gpus) + 1)
        seconds = sample.weights * [summary.kernels[index]["seconds"] for index in sample.indices]
        ranking, *rankings = what_if.rankings(studied, gpu, seconds, model, warm)
        rows = [summary.kernels[index] for index in sample.indices]
        progress(2 * number + 2, 2 * len(gpus) + 1)
        caches = cache(studied, gpu, warm=warm).kernels
        views.append(
            _gpu(gpu, gpus)
            | {
                "seconds": summary.seconds,
                "seconds_range": summary.seconds_range,
                "cycles": summary.cycles,
                "joules": summary.joules,
                "watts": summary.watts,
                "power_is_estimate": summary.power_is_estimate,
                "ranking": ranking,
                "curve_keys": what_if.curve_keys(ranking, _main_bottleneck(summary.kernels)),
            }
            | {"launches": [_launch(kernel) for kernel in summary.kernels]}
            | {"studies": [_study(studied, i, rows[i], caches[i], rankings[i], source) for i in range(len(studied))]}
        )
    for gpu, view in zip(gpus, views, strict=True):
        view["curves"] = what_if.curves(studied, gpu, _wanted_curves(views), sample.weights, model, warm)
    launches, kernels = _identities(summaries[0].kernels)
    subject = kernels[0]["short"] if len(kernels) == 1 else f"{len(launches):,} launches of {len(kernels):,} kernels"
    data = {
        "subject": f"{subject} on {', '.join(view['name'] for view in views)}",
        "model": model_name(model),
        "warm": warm,
        "notes": [*dict.fromkeys(plain(note) for summary in summaries for note in summary.notes)],
        "stack": STACK_MEANINGS,
        "energy": ENERGY_MEANINGS,
        "meanings": {name: key.meaning for name, key in KEYS.items()},
        "kernels": kernels,
        "launches": launches,
        "studied": sample.indices,
        "gpus": views,
        "measured": validation,
    }
    return _rounded(data)


def _main_bottleneck(kernels: list[Record]) -> str:
    seconds: Counter[str] = Counter()
    for kernel in kernels:
        seconds[kernel["bottleneck"]] += kernel["seconds"]
    return seconds.most_common(1)[0][0]


def _wanted_curves(views: list[Record]) -> dict[str, set[int]]:
    """Each GPU chooses its own keys, and the curves of all GPUs are drawn for those."""
    wanted = defaultdict(set, {key: set[int]() for view in views for key in view["curve_keys"]})
    for view in views:
        for index, study in enumerate(view["studies"]):
            for key in study["curve_keys"]:
                wanted[key].add(index)
    return wanted


def _rounded(value: Any) -> Any:
    """Plain JSON values. Six digits are all that the model holds, and halve the page."""
    if isinstance(value, float):
        return float(f"{value:.6g}") if math.isfinite(value) else None
    if isinstance(value, dict):
        return {name: _rounded(item) for name, item in value.items()}
    if isinstance(value, np.ndarray):
        return _rounded(value.tolist())
    return [*map(_rounded, value)] if isinstance(value, list | tuple) else value


def _identities(rows: list[Record]) -> tuple[list[Record], list[Record]]:
    """Launches, and the kernels that they name. The page travels, so it holds no full path."""
    numbers: dict[tuple, int] = {}
    labels = build_labels(rows)
    kernels: list[Record] = []
    launches = []
    for row in rows:
        if numbers.setdefault(build_of(row), len(kernels)) == len(kernels):
            short = plain(labels[build_of(row)])
            kernels.append({"short": short, "full": plain(demangle(row["name"])), "csv": csv_text(short)})
        launches.append(
            {
                "kernel": numbers[build_of(row)],
                "folder": plain(folder_name(row["source"])),
                "folder_csv": csv_text(plain(folder_name(row["source"]))),
                "file": plain(PurePath(row["source"]).name),
                "grid": shape(row["grid"]),
                "block": shape(row["block"]),
                **{name: row[name] for name in ("id", "registers", "shared_bytes", "warp_instructions")},
            }
        )
    return launches, kernels


def _gpu(gpu: Gpu, every: Sequence[Gpu]) -> Record:
    namesakes = [other for other in every if other.name == gpu.name]
    number = next(index for index, other in enumerate(namesakes, 1) if other is gpu)
    name = plain(gpu.name) + (f" ({number})" if len(namesakes) > 1 else "")
    changed = [key for key, source in gpu.sources.items() if source == "set by the user"]
    clock = float(gpu["clock"])
    return {
        "name": name,
        "csv": csv_text(name),
        "description": gpu.description,
        "fitted_to": gpu.fitted_to,
        "headline": {key: format_value(KEYS[key], gpu[key], 4) for key in _HEADLINE},
        "changed": [f"{key}={format_value(KEYS[key], gpu[key])}" for key in changed],
        "l2_size": float(gpu["l2.size"]),
        "peak_issue": float(gpu["sms"] * gpu["sm.subcores"]) * clock,
        "peak_bytes": {
            "L1": float(gpu["sms"] * gpu["l1.bandwidth"]) * clock,
            "L2": float(gpu["l2.bandwidth"]) * clock,
            "DRAM": float(gpu["dram.bandwidth"]),
        },
    }


def _largest(shares: Record, whole: float) -> Record:
    ranked = sorted(((key, (value or 0) / whole) for key, value in shares.items()), key=lambda item: -item[1])
    return {key: round(share, 5) for key, share in ranked[:MOST_RESOURCES] if share >= 0.005}


def _launch(kernel: Record) -> Record:
    levels = {"L1": ("global_load", "global_store"), "L2": ("l2_read", "l2_write"), "DRAM": ("dram_read", "dram_write")}
    return {name: kernel[name] for name in _AS_IS} | {
        "sentence": kernel["verdict"],
        "stack": [kernel["cycle_stack"][part] / kernel["cycles"] for part in STACK_MEANINGS],
        "energy": [round(kernel["energy"][part] / (kernel["joules"] or 1), 3) for part in ENERGY_MEANINGS],
        "busy_stack": [kernel["busy_cycle_stack"][part] / kernel["cycles"] for part in STACK_MEANINGS]
        if kernel["cycle_stack"]["idle"] >= IDLE_SHOWN * kernel["cycles"]
        else None,
        "busy": _largest(kernel["utilization"], 1),
        "shares": _largest(kernel["time_shares"], kernel["cycles"]),
        "bytes": {level: [SECTOR * kernel[f"{way}_sectors"] for way in ways] for level, ways in levels.items()},
        "occupancy": [kernel["achieved_occupancy"], kernel["theoretical_occupancy"]],
        "limiter": occupancy_limiter(kernel),
    }


def _study(studied: Profile, index: int, kernel: Record, caches: Record, ranking: list[Record], source: bool) -> Record:
    lines = [
        {"place": plain(place(line)), "cycles": line["cycles"], "text": plain((source and line["text"]) or "")}
        for line in kernel["lines"][:MOST_LINES]
    ]
    return {
        "fixes": [re.sub(r"(?<=\d) us\b", " µs", plain(fix["advice"])) for fix in kernel["fixes"] or ()],
        "lines": lines,
        "curve_keys": what_if.curve_keys(ranking, kernel["bottleneck"]),
        "curves": {level: {name: caches[level][name] for name in ("sizes", "miss_ratio")} for level in ("l1", "l2")},
        "instructions": _instructions(studied, index, caches["instructions"]),
        "ranking": ranking,
    }


def _instructions(profile: Profile, index: int, accesses: list[Record]) -> list[Record]:
    """Those that are waited for longest, those that miss most, and those with most bank conflicts, by their wait."""
    spots, by_place = profile.arrays.hotspots, {(row["pc"], row["opcode"]): row for row in accesses}
    figures = zip(profile.kernels[index].hotspots, spots.stall[index], spots.executions[index], strict=False)
    rows = [
        by_place.get((pc, opcode), {})
        | {"pc": pc, "opcode": plain(opcode), "line": line or None, "stall": float(stall), "runs": float(runs)}
        for (pc, opcode, line), stall, runs in figures
    ]
    chosen: set[int] = set()
    for cost in ("stall", "l1_missed_sectors", "bank_conflicts"):
        costs = np.array([row.get(cost) or 0 for row in rows])
        chosen.update(place for place in np.argsort(-costs, kind="stable")[:MOST_INSTRUCTIONS] if costs[place] > 0)
    return sorted((rows[place] for place in sorted(chosen)), key=lambda row: -row["stall"])


def _measured(profile: Profile, gpu: Gpu, measured: Observed, model: ModelLike, warm: bool | None) -> Record:
    validation = validate(profile, gpu, measured, model=model, warm=warm)
    if not validation.kernels:
        raise InputError("the page compares times, and these measurements hold only watts; give them to `validate`")
    fields = ("measured_cycles", "predicted_cycles", "error", "bottleneck")
    launches = {(kernel.source, kernel.launch.id): index for index, kernel in enumerate(profile.kernels)}
    rows = [
        {name: kernel[name] for name in fields}
        | {"launch": launches[kernel["source"], kernel["id"]]}
        | {"label": plain(label), "settings": accuracy.conditions(kernel)}
        for kernel, label in zip(validation.kernels, accuracy.labels(validation.kernels), strict=True)
    ]
    notes = [plain(note) for note in accuracy.pairing_notes(validation)]
    return {"totals": plain(accuracy.totals(validation)), "notes": notes, "rows": rows}
