"""A prediction joined to its kernels' names, as plain rows: for JSON, Arrow, the terminal and the page."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmodel.names import folder_name, short_name
from jaxmodel.notebook import html_table
from jaxmodel.reports.energy import energy_of, power_notes
from jaxmodel.reports.wording import advice, verdict
from jaxmodel.text import first_few, percent, quantity
from jaxmodel.traces.architectures import generation

if TYPE_CHECKING:
    import pyarrow as pa

    from jaxmodel.hardware.gpu import Gpu
    from jaxmodel.model.inputs import GpuLike, ProfileLike
    from jaxmodel.model.predict import ModelLike
    from jaxmodel.model.prediction import Prediction
    from jaxmodel.profiles import Profile

Record = dict[str, Any]

MOST_ADVISED = 64  # launches whose fixes are tried
_NAMED_SHARE = 0.2  # of a key's time, from which a cause is named


@dataclass(frozen=True)
class Summary:
    """What `jaxmodel predict` shows. `kernels` holds a dictionary of plain numbers for each launch."""

    gpu: str
    model: str
    warm: bool
    kernels: list[Record]
    notes: tuple[str, ...] = ()  # what makes the prediction less sure
    power_is_estimate: bool = True  # no watts were measured on this card

    @property
    def joules(self) -> float:
        return energy_of(self.kernels)["joules"]

    @property
    def watts(self) -> float:
        return energy_of(self.kernels)["watts"]

    @property
    def cycles(self) -> float:
        return math.fsum(kernel["cycles"] for kernel in self.kernels)

    @property
    def seconds(self) -> float:
        return math.fsum(kernel["seconds"] for kernel in self.kernels)

    @property
    def seconds_range(self) -> tuple[float, float]:
        """The sum of the launches' intervals: the errors of one program's kernels tend to go the same way."""
        low, high = (
            math.fsum(k["seconds"] * k[end] / k["cycles"] for k in self.kernels)
            for end in ("cycles_low", "cycles_high")
        )
        return low, high

    def to_dict(self) -> Record:
        head: Record = {"gpu": self.gpu, "model": self.model, "warm": self.warm}
        head |= {"cycles": self.cycles, "seconds": self.seconds, **energy_of(self.kernels)}
        return {**head, "power_is_estimate": self.power_is_estimate, "notes": [*self.notes], "kernels": self.kernels}

    def to_arrow(self) -> "pa.Table":
        """A row for each launch. Nested fields become dotted columns: `cycle_stack.base`."""
        import pyarrow as pa

        return pa.Table.from_pylist(
            [k | {"unknown_opcodes": list(k["unknown_opcodes"])} for k in self.kernels]
        ).flatten()

    def __repr__(self) -> str:
        return f"<Summary of {len(self.kernels):,} launches on {self.gpu}: {quantity(self.seconds, 's')}>"

    def _repr_html_(self) -> str:
        fields = ("cycles", "seconds", "ipc", "achieved_occupancy", "l1_hit_rate", "l2_hit_rate", "bottleneck")
        columns = {field: [kernel[field] for kernel in self.kernels] for field in ("id", "short_name", *fields)}
        return html_table(columns, f"{self.gpu}: {quantity(self.seconds, 's')}")


def _rows(columns: Record, count: int) -> list[Record]:
    """Turn a nested dictionary of arrays into a dictionary for each kernel. NaN and infinities become None."""
    lists = [
        _rows(column, count) if isinstance(column, dict) else _values(column, count) for column in columns.values()
    ]
    return [{name: values[i] for name, values in zip(columns, lists, strict=True)} for i in range(count)]


def _values(array: Any, count: int) -> list[float | None]:
    values = np.broadcast_to(np.asarray(array, np.float64), (count,)).tolist()
    return [value if math.isfinite(value) else None for value in values]


def _whole(counts: Record, names: Iterable[str]) -> Record:
    return counts | {name: round(counts[name]) for name in names if counts[name] is not None}


def _main_causes(causes: Record, key: str, launch: int) -> dict[str, float]:
    """The cycles of a key's largest causes, the very largest first."""
    ranked = sorted(((float(cycles[launch]), cause) for cause, cycles in causes[key].items()), reverse=True)
    least = min(_NAMED_SHARE * sum(cycles for cycles, _ in ranked), ranked[0][0])
    return {cause: cycles for cycles, cause in ranked[:2] if cycles >= least}


def _busy_stack(stack: Record) -> Record:
    """That of the busiest SM, which does for all of the time what the mean one does while it has work."""
    working = sum(cycles for part, cycles in stack.items() if part not in ("launch", "idle"))
    stretch = 1 + stack["idle"] / working if working else 1
    return {part: cycles * stretch for part, cycles in stack.items()} | {"launch": stack["launch"], "idle": 0.0}


def most_telling(kernels: list[Record], count: int = MOST_ADVISED) -> list[int]:
    """The longest launch of each kernel, by the kernels' time, and then the longest of the others."""
    by_time = sorted(range(len(kernels)), key=lambda index: -kernels[index]["seconds"])
    groups = defaultdict(list)
    for index in by_time:
        groups[build_of(kernels[index])].append(index)
    ranked = sorted(groups.values(), key=lambda group: -sum(kernels[index]["seconds"] for index in group))
    return [*dict.fromkeys([*(group[0] for group in ranked), *by_time])][:count]


def build_of(kernel: Record) -> tuple[str, str, str | None]:
    """What tells kernels apart. The same name in another folder may be other code."""
    return kernel["name"], os.path.dirname(kernel["source"]), kernel["build"]


def build_labels(kernels: list[Record]) -> dict[tuple, str]:
    """A label of its own for each build: its short name and, where that is shared, its folder or else a number."""
    firsts = {build_of(kernel): kernel for kernel in kernels}
    namesakes = defaultdict(list)
    for build, kernel in firsts.items():
        namesakes[kernel["short_name"]].append(build)
    labels: dict[tuple, str] = {}
    for name, builds in namesakes.items():
        folders = [folder_name(firsts[build]["source"]) for build in builds]
        marks = folders if len({*folders}) == len(folders) else [f"#{number + 1}" for number in range(len(builds))]
        labels |= {build: f"{name} ({mark})" if builds[1:] else name for build, mark in zip(builds, marks, strict=True)}
    return labels


def _advise(
    kernels: list[Record],
    launches: Iterable[int],
    profile: "Profile",
    gpu: "Gpu",
    prediction: "Prediction",
    model: "ModelLike",
    warm: bool,
) -> None:
    """Fill in the `fixes` of some launches. The papers' models read other parts of a profile than fixes change."""
    from jaxmodel.model.advice.fixes import fixes
    from jaxmodel.model.predict import MODELS, model_name

    if model_name(model) not in MODELS.keys() - {"default"}:
        for launch, found in fixes(profile, gpu, prediction, launches, model, warm).items():
            kernels[launch]["fixes"] = [fix | {"advice": advice(fix, kernels[launch])} for fix in found]


def summarize(
    profile: "ProfileLike",
    gpu: "GpuLike",
    prediction: "Prediction | None" = None,
    model: "ModelLike" = "default",
    warm: bool = False,
    advised: Callable[[list[Record]], Iterable[int]] = most_telling,
) -> Summary:
    """Predict, unless given the prediction, and name the rows. A kernel that cannot launch is an InputError.

    `advised` chooses, from the rows, the launches whose fixes are tried.
    """
    from jaxmodel.model.advice.lines import time_by_line
    from jaxmodel.model.energy import power_is_estimate
    from jaxmodel.model.inputs import loaded
    from jaxmodel.model.predict import model_name, predict
    from jaxmodel.study.refusals import require_launch

    profile, gpu = loaded(profile, gpu)
    if prediction is None:
        prediction = predict(profile, gpu, model=model, warm=warm)
    require_launch(profile, gpu, prediction)
    columns = prediction._asdict()
    columns |= columns.pop("traffic")._asdict()
    del columns["refusal"], columns["causes"]
    counts = ["resident_blocks", "l1_size", *(name for name in columns if name.endswith(("_requests", "_sectors")))]
    resources = sorted(prediction.time_shares)
    causes = {key: {c: np.asarray(v) for c, v in parts.items()} for key, parts in prediction.causes.items()}
    kernels = [
        {
            "source": kernel.source,
            "id": kernel.launch.id,
            "name": kernel.launch.name,
            "short_name": short_name(kernel.launch.name),
            "grid": list(kernel.launch.grid),
            "block": list(kernel.launch.block),
            "sm_version": kernel.launch.sm_version or None,
            "build": kernel.build or None,
            "registers": kernel.launch.registers,
            "shared_bytes": kernel.launch.shared_bytes,
            "warp_instructions": kernel.warp_instructions,
            "thread_instructions": kernel.thread_instructions,
            **_whole(row, counts),
            "bottleneck": resources[int(row["bottleneck"])],
            "sampled": kernel.sampled,
            "unknown_opcodes": dict(kernel.unknown_opcodes),
        }
        for kernel, row in zip(profile.kernels, _rows(columns, len(profile)), strict=True)
    ]
    sms = np.broadcast_to(gpu["sms"], len(kernels))
    for index, (kernel, row) in enumerate(zip(profile.kernels, kernels, strict=True)):
        of_key = partial(_main_causes, causes, launch=index)
        row |= {"cause": next(iter(of_key(row["bottleneck"]))), "verdict": verdict(row, sms[index], of_key)}
        row |= {
            "busy_cycle_stack": _busy_stack(row["cycle_stack"]),
            "lines": time_by_line(kernel.lines, row),
            "fixes": None,
        }
    _advise(kernels, advised(kernels), profile, gpu, prediction, model, warm)
    notes = *caveats(profile), *generation_caveats(profile, gpu), *power_notes(kernels, gpu)
    return Summary(gpu.name, model_name(model), warm, kernels, notes, power_is_estimate(gpu))


def generation_caveats(profile: "Profile", gpu: "Gpu") -> list[str]:
    """One line, if any trace holds the machine code of another generation than the GPU's."""
    own = generation(round(float(gpu["capability"])))
    versions = sorted({kernel.launch.sm_version for kernel in profile.kernels} - {0})
    if not (others := [f"sm_{version} ({generation(version)})" for version in versions if generation(version) != own]):
        return []
    return [
        f"the trace is code for {first_few(others)}, another generation than {gpu.name} ({own}), "
        "whose own code may differ in registers, spills and instructions"
    ]


def caveats(profile: "Profile") -> list[str]:
    """What makes a prediction less sure: traces that hold only some blocks, and opcodes of no known pipe."""
    notes = []
    sampled = [
        f"{short_name(k.launch.name)} (launch {k.launch.id}, {k.sampled * 100:.3g}% of its blocks)"
        for k in profile.kernels
        if k.sampled < 1
    ]
    if sampled:
        notes.append(f"sampled, so scaled up to the whole grid: {first_few(sampled)}")
    if silent := [
        f"{short_name(k.launch.name)} (launch {k.launch.id}, {k.silent_warps * 100:.3g}% of its warps)"
        for k in profile.kernels
        if k.silent_warps
    ]:
        notes.append(f"no GPU runs a warp without an instruction, so work is missing from: {first_few(silent)}")
    worst: dict[str, tuple[float, str]] = {}
    for kernel in profile.kernels:
        for opcode, share in kernel.unknown_opcodes.items():
            worst[opcode] = max(worst.get(opcode, (0.0, "")), (share, kernel.launch.name))
    unknown = [
        f"{opcode} ({percent(share, 1)} of {short_name(name)})"
        for opcode, (share, name) in sorted(worst.items(), key=lambda item: item[1], reverse=True)
    ]
    if unknown:
        notes.append(f"unknown opcodes, timed as simple arithmetic: {first_few(unknown)}")
    return notes
