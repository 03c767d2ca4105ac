"""Two designs, or two versions of some kernels, side by side."""

import math
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.area import area
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.energy import PARTS, POWER_HALF_WIDTH, power_is_estimate
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike, chosen_model, model_name, predict
from jaxmodel.model.prediction import STACK
from jaxmodel.names import name_parts
from jaxmodel.notebook import html_table
from jaxmodel.profiles.profile import Profile
from jaxmodel.study.explore.cautions import Cautions, amounts_of
from jaxmodel.study.launches import Record, identity
from jaxmodel.study.refusals import require_launch
from jaxmodel.text import counted

# Four of five ratios of two runs of one kernel lie within this: on our H200 a run is 0.8% from the median.
RUN_TO_RUN = 0.02


@dataclass(frozen=True)
class Comparison:
    """`whole` and each of `kernels` hold `before` and `after`, the `speedup` and the `energy_gain` with their
    intervals, and `moved`: the change in seconds of each part of the cycle stack."""

    model: str
    warm: bool
    whole: Record
    kernels: list[Record]
    unpaired: list[Record]  # launches that only one side has. They count in the whole.
    notes: list[str]

    @property
    def speedup(self) -> float:
        """The total time before, over that after."""
        return self.whole["speedup"]

    @property
    def geomean_speedup(self) -> float | None:
        logs = [math.log(kernel["speedup"]) for kernel in self.kernels]
        return math.exp(np.mean(logs)) if logs else None

    def to_dict(self) -> Record:
        lists = {"notes": self.notes, "kernels": self.kernels, "unpaired": self.unpaired}
        return {"model": self.model, "warm": self.warm, **self.whole, "geomean_speedup": self.geomean_speedup, **lists}

    def __repr__(self) -> str:
        return f"<Comparison of {counted(len(self.kernels), 'launch')}: a speed-up of {self.speedup:.3g}>"

    def _repr_html_(self) -> str:
        columns = {"kernel": [kernel["before"]["short_name"] for kernel in self.kernels]}
        columns |= {name: [k[name] for k in self.kernels] for name in ("speedup", "speedup_low", "speedup_high")}
        return html_table(columns, repr(self))


class _Side(NamedTuple):
    """Every array has a row for each launch."""

    seconds: np.ndarray
    half_width: np.ndarray  # of the logarithm of the seconds
    stack: np.ndarray  # seconds by STACK
    by_key: np.ndarray  # seconds by the keys that answer for them
    energy: np.ndarray  # joules by PARTS

    def take(self, rows: list[int]) -> "_Side":
        return _Side(*(figure[rows] for figure in self))

    def summed(self) -> "_Side":
        """One row. The errors of one program's kernels tend to go the same way."""
        whole = _Side(*(figure.sum(0, keepdims=True) for figure in self))
        return whole._replace(half_width=np.average(self.half_width, weights=self.seconds, keepdims=True))


def compare(
    profile: ProfileLike,
    gpu: GpuLike,
    other_gpu: GpuLike | None = None,
    *,
    other_profile: ProfileLike | None = None,
    model: ModelLike = "default",
    warm: bool = False,
) -> Comparison:
    """`profile` on `gpu`, before; and after, `other_profile` on `other_gpu`, each by default the same as before.

    Two profiles' launches pair by name and in order. Those that are left pair in order, if they are equally many.
    """
    if other_gpu is None and other_profile is None:
        raise InputError("nothing to compare with; give a second --gpu, a --change, or other traces with --with")
    profile, gpu = loaded(profile, gpu)
    other, other_gpu = loaded(profile if other_profile is None else other_profile, other_gpu or gpu)
    model = chosen_model(model)
    before, before_labels, before_notes = _side(profile, gpu, model, warm, "the first design")
    after, after_labels, after_notes = _side(other, other_gpu, model, warm, "the second design")

    first, second = _pairs(profile, other)
    same_code = _same_code(profile.take(first), other.take(second))
    same_gpu = gpu.parameters == other_gpu.parameters
    time_errors, energy_errors = _half_widths(before.take(first), after.take(second), same_code, same_gpu)
    kernels = _records(before.take(first), after.take(second), time_errors, energy_errors)
    for kernel, one, another in zip(kernels, first, second, strict=True):
        kernel["before"] |= before_labels[one]
        kernel["after"] |= after_labels[another]

    if len(first) == len(profile) == len(other):
        share = before.seconds[first] / before.seconds.sum() + after.seconds[second] / after.seconds.sum()
        whole_errors = [np.average(errors, weights=share, keepdims=True) for errors in (time_errors, energy_errors)]
    else:
        whole_errors = [*_half_widths(before.summed(), after.summed(), np.array([False]), same_gpu)]
    (whole,) = _records(before.summed(), after.summed(), *whole_errors)
    for side, design in (("before", gpu), ("after", other_gpu)):
        whole[side] |= {"gpu": design.name, "area": float(area(design)), "power_is_estimate": power_is_estimate(design)}
    unpaired = [
        {"side": side, **labels[index], "seconds": float(figures.seconds[index])}
        for side, labels, figures, paired in (
            ("before", before_labels, before, first),
            ("after", after_labels, after, second),
        )
        for index in sorted(set(range(len(labels))) - set(paired))
    ]
    return Comparison(model_name(model), warm, whole, kernels, unpaired, before_notes + after_notes)


def _side(profile: Profile, gpu: Gpu, model: Any, warm: bool, subject: str) -> tuple[_Side, list[Record], list[str]]:
    prediction = jax.device_get(predict(profile, gpu, model, warm))
    require_launch(profile, gpu, prediction)
    keys = sorted(prediction.time_shares)

    def table(parts: dict[str, np.ndarray], names: Any) -> np.ndarray:
        return np.array([parts[name] for name in names], float).T

    side = _Side(
        seconds=np.asarray(prediction.seconds, float),
        half_width=np.log(np.float64(prediction.cycles_high / prediction.cycles)),
        stack=table(prediction.cycle_stack, STACK) / prediction.clock[:, None],
        by_key=table(prediction.time_shares, keys) / prediction.clock[:, None],
        energy=table(prediction.energy, PARTS),
    )
    labels = [
        identity(k) | {"cycles": float(cycles), "bottleneck": keys[bottleneck]}
        for k, cycles, bottleneck in zip(profile.kernels, prediction.cycles, prediction.bottleneck, strict=True)
    ]
    return side, labels, Cautions(gpu).see({}, amounts_of(profile.arrays, gpu, prediction)).notes(subject)


def _pairs(profile: Profile, other: Profile) -> tuple[list[int], list[int]]:
    """By name and template arguments: a new version may take other parameters."""
    waiting: dict[tuple, deque[int]] = defaultdict(deque)
    for index, kernel in enumerate(other.kernels):
        waiting[name_parts(kernel.launch.name)[:2]].append(index)
    queues = (waiting[name_parts(kernel.launch.name)[:2]] for kernel in profile.kernels)
    partners = {index: queue.popleft() for index, queue in enumerate(queues) if queue}
    left = [index for index in range(len(profile)) if index not in partners]
    others_left = sorted(index for queue in waiting.values() for index in queue)
    if len(left) == len(others_left):
        partners |= zip(left, others_left, strict=True)
    return sorted(partners), [partners[index] for index in sorted(partners)]


def _same_code(profile: Profile, other: Profile) -> np.ndarray:
    """Whether each pair of launches asks the same of a GPU."""
    same = [
        np.asarray(one == another).all(axis=tuple(range(1, np.ndim(one))))
        for one, another in zip(profile.arrays.demand, other.arrays.demand, strict=True)
    ]
    return np.all(same, axis=0)


def _half_widths(before: _Side, after: _Side, same_code: np.ndarray, same_gpu: bool) -> tuple[np.ndarray, np.ndarray]:
    """Of the logarithms of the speed-up and of the energy's gain.

    What stays the same on both sides is wrong alike, and cancels. With a and b the two sides' own half-widths, and
    `moved` the share of their time that does not stay with its key, or 1 for other code:

    time's   = sqrt((a - b)^2 + 2 a b x moved + RUN_TO_RUN^2, unless nothing at all differs)
    energy's = sqrt(time's^2 + 2 x POWER_HALF_WIDTH^2 x the same share of the joules)
    """

    def moved(one: np.ndarray, another: np.ndarray) -> np.ndarray:
        return np.where(same_code, abs(one - another).sum(1) / (one + another).sum(1), 1)

    a, b = before.half_width, after.half_width
    of_time = (a - b) ** 2 + 2 * a * b * moved(before.by_key, after.by_key)
    of_time += RUN_TO_RUN**2 * ~(same_code & same_gpu)
    return np.sqrt(of_time), np.sqrt(of_time + 2 * POWER_HALF_WIDTH**2 * moved(before.energy, after.energy))


def _records(before: _Side, after: _Side, time_errors: np.ndarray, energy_errors: np.ndarray) -> list[Record]:
    def figures(side: _Side, row: int) -> Record:
        seconds, joules = float(side.seconds[row]), float(side.energy[row].sum())
        return {
            **{"seconds": seconds, "joules": joules, "watts": joules / seconds},
            "stack": dict(zip(STACK, side.stack[row].tolist(), strict=True)),
            "energy": dict(zip(PARTS, side.energy[row].tolist(), strict=True)),
        }

    def with_interval(name: str, ratio: float, half_width: float) -> Record:
        return {name: ratio, f"{name}_low": ratio / math.exp(half_width), f"{name}_high": ratio * math.exp(half_width)}

    records = []
    for row, (time_error, energy_error) in enumerate(zip(time_errors, energy_errors, strict=True)):
        one, another = figures(before, row), figures(after, row)
        records.append(
            with_interval("speedup", one["seconds"] / another["seconds"], time_error)
            | with_interval("energy_gain", one["joules"] / another["joules"], energy_error)
            | {"moved": {part: another["stack"][part] - one["stack"][part] for part in STACK}}
            | {"before": one, "after": another}
        )
    return records
