"""A prediction joined to its kernels' names, as plain rows: for JSON, Arrow, the terminal and the page."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxmodel.names import short_name
from jaxmodel.notebook import html_table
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


@dataclass(frozen=True)
class Summary:
    """What `jaxmodel predict` shows. `kernels` holds a dictionary of plain numbers for each launch."""

    gpu: str
    model: str
    warm: bool
    kernels: list[Record]
    notes: tuple[str, ...] = ()  # what makes the prediction less sure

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
        head = {"gpu": self.gpu, "model": self.model, "warm": self.warm}
        return {**head, "cycles": self.cycles, "seconds": self.seconds, "notes": [*self.notes], "kernels": self.kernels}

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


def _main_causes(parts: Record) -> list[str]:
    """For each kernel, the cause with the most cycles."""
    names = list(parts)
    return [names[index] for index in np.argmax([np.asarray(cycles) for cycles in parts.values()], axis=0).tolist()]


def summarize(
    profile: "ProfileLike",
    gpu: "GpuLike",
    prediction: "Prediction | None" = None,
    model: "ModelLike" = "default",
    warm: bool = False,
) -> Summary:
    """Predict, unless given the prediction, and name the rows. A kernel that cannot launch is an InputError."""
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
    causes = {key: _main_causes(parts) for key, parts in prediction.causes.items()}
    kernels = [
        {
            "source": kernel.source,
            "id": kernel.launch.id,
            "name": kernel.launch.name,
            "short_name": short_name(kernel.launch.name),
            "grid": list(kernel.launch.grid),
            "block": list(kernel.launch.block),
            "sm_version": kernel.launch.sm_version or None,
            "registers": kernel.launch.registers,
            "shared_bytes": kernel.launch.shared_bytes,
            "warp_instructions": kernel.warp_instructions,
            "thread_instructions": kernel.thread_instructions,
            **_whole(row, counts),
            "bottleneck": (bottleneck := resources[int(row["bottleneck"])]),
            "cause": causes[bottleneck][index],
            "sampled": kernel.sampled,
            "unknown_opcodes": dict(kernel.unknown_opcodes),
        }
        for index, (kernel, row) in enumerate(zip(profile.kernels, _rows(columns, len(profile)), strict=True))
    ]
    return Summary(gpu.name, model_name(model), warm, kernels, (*caveats(profile), *generation_caveats(profile, gpu)))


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
