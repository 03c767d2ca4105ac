"""Everything that the page shows, as plain data."""

import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import SET_BY_USER, Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import format_value
from jaxmodel.model.latencies import l2_cycle
from jaxmodel.model.predict import ModelLike, model_name
from jaxmodel.names import demangle, folder_name
from jaxmodel.profiles.demand.coalescing import SECTOR
from jaxmodel.profiles.profile import Profile
from jaxmodel.reports import accuracy
from jaxmodel.reports.energy import ENERGY_MEANINGS
from jaxmodel.reports.page import what_if
from jaxmodel.reports.records import Summary, summarize
from jaxmodel.reports.wording import IDLE_SHOWN, STACK_MEANINGS, occupancy_limiter, place, shape
from jaxmodel.study.caches.analysis import cache
from jaxmodel.study.calibrate.paired import Observed
from jaxmodel.study.calibrate.validation import Validation, validate
from jaxmodel.study.launches import Record, ranked
from jaxmodel.text import csv_text, plain

MOST_INSTRUCTIONS = 5  # by each kind of cost
MOST_RESOURCES = 8
MOST_LINES = 10
_HEADLINE = {"sms": "{} SMs", "clock": "{}", "l1.size": "L1 {}", "l2.size": "L2 {}", "dram.bandwidth": "DRAM {}"}
_TOTALS = ("seconds", "seconds_range", "cycles", "joules", "watts", "power_is_estimate")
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
    validation = None if measured is None else _validated(profile, gpus[0], measured, model, warm)
    if warm is None:  # as the measurements were taken, so that a launch has one time all over the page
        warm = validation is not None and bool(validation.column("warm").all())
    first = summarize(profile, gpus[0], None, model, warm, lambda summary: _sample(summary).indices.tolist())
    sample = _sample(first)
    indices, studied = sample.indices.tolist(), profile.take(sample.indices)
    views, notes = list[Record](), list[str]()
    for number, gpu in enumerate(gpus):
        progress(2 * number + 1, 2 * len(gpus) + 1)
        summary = summarize(profile, gpu, None, model, warm, lambda _: indices) if number else first
        ranking, *rankings = what_if.rankings(studied, gpu, sample.weights * summary.times[indices], model, warm)
        progress(2 * number + 2, 2 * len(gpus) + 1)
        details = zip(summary.records(indices), cache(studied, gpu, warm=warm).kernels, rankings, strict=True)
        views.append(
            _gpu(gpu, gpus)
            | {name: getattr(summary, name) for name in _TOTALS}
            | {"ranking": ranking, "curve_keys": what_if.curve_keys(ranking, summary.main_bottleneck())}
            | {"launches": [*map(_launch, summary.records())]}
            | {"studies": [_study(studied, index, *each, source) for index, each in enumerate(details)]}
        )
        notes += summary.notes
    for gpu, view in zip(gpus, views, strict=True):
        view["curves"] = what_if.curves(studied, gpu, _wanted_curves(views), sample.weights, model, warm)
    launches, kernels = _identities(first)
    subject = kernels[0]["short"] if len(kernels) == 1 else f"{len(profile):,} launches of {len(kernels):,} kernels"
    data = {
        "subject": f"{subject} on {', '.join(view['name'] for view in views)}",
        "model": model_name(model),
        "warm": warm,
        "notes": [*dict.fromkeys(map(plain, notes))],
        "stack": STACK_MEANINGS,
        "energy": ENERGY_MEANINGS,
        "meanings": {name: key.meaning for name, key in KEYS.items()},
        "kernels": kernels,
        "launches": launches,
        "studied": indices,
        "gpus": views,
        "measured": validation and _measured(profile, validation),
    }
    return _rounded(data)


def _sample(summary: Summary) -> what_if.Sample:
    return what_if.representatives(summary.times, summary.builds.of_launch)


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


def _identities(summary: Summary) -> tuple[list[Record], list[Record]]:
    """Launches, and the kernels that they name. The page travels, so it holds no full path."""
    builds, kernels, launches = summary.builds, list[Record](), []
    for kernel, build in zip(summary.launches, builds.of_launch.tolist(), strict=True):
        launch, folder = kernel.launch, plain(folder_name(kernel.source))
        if build == len(kernels):
            short = plain(builds.labels[build])
            kernels.append({"short": short, "full": plain(demangle(launch.name)), "csv": csv_text(short)})
        launches.append(
            {
                "kernel": build,
                "folder": folder,
                "folder_csv": csv_text(folder),
                "file": plain(os.path.basename(kernel.source)),
                "grid": shape(launch.grid),
                "block": shape(launch.block),
                "warp_instructions": kernel.warp_instructions,
                **{name: getattr(launch, name) for name in ("id", "registers", "shared_bytes")},
            }
        )
    return launches, kernels


def _gpu(gpu: Gpu, every: Sequence[Gpu]) -> Record:
    namesakes = [other for other in every if other.name == gpu.name]
    number = next(index for index, other in enumerate(namesakes, 1) if other is gpu)
    name = plain(gpu.name) + (f" ({number})" if len(namesakes) > 1 else "")
    changed = [key for key, source in gpu.sources.items() if source == SET_BY_USER]
    clock = float(gpu["clock"])
    return {
        "name": name,
        "csv": csv_text(name),
        "description": gpu.description,
        "fitted_to": gpu.fitted_to,
        "headline": [words.format(format_value(KEYS[key], gpu[key], 4)) for key, words in _HEADLINE.items()],
        "changed": [f"{key}={format_value(KEYS[key], gpu[key])}" for key in changed],
        "l2_size": float(gpu["l2.size"]),
        "peak_issue": float(gpu["sms"] * gpu["sm.subcores"] * gpu["sm.issue_width"]) * clock,
        "peak_bytes": {
            "L1": float(gpu["sms"] * gpu["l1.bandwidth"]) * clock,
            "L2": float(gpu["l2.bandwidth"] / l2_cycle(gpu)) * clock,
            "DRAM": float(gpu["dram.bandwidth"]),
        },
    }


def _largest(shares: Record, whole: float) -> Record:
    by_size = sorted(((key, (value or 0) / whole) for key, value in shares.items()), key=lambda item: -item[1])
    return {key: round(share, 5) for key, share in by_size[:MOST_RESOURCES] if share >= 0.005}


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
        chosen.update(place for place in ranked(costs)[:MOST_INSTRUCTIONS] if costs[place] > 0)
    return sorted((rows[place] for place in sorted(chosen)), key=lambda row: -row["stall"])


def _validated(profile: Profile, gpu: Gpu, measured: Observed, model: ModelLike, warm: bool | None) -> Validation:
    validation = validate(profile, gpu, measured, model=model, warm=warm)
    if not validation.kernels:
        raise InputError("the page compares times, and these measurements hold only watts; give them to `validate`")
    return validation


def _measured(profile: Profile, validation: Validation) -> Record:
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
