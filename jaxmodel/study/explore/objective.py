"""How the kernels of a mix count towards one figure."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.model.energy import PARTS
from jaxmodel.model.prediction import bottleneck_names
from jaxmodel.names import demangle
from jaxmodel.profiles.profile import Profile

Weights = Sequence[float] | Mapping[str, float] | np.ndarray | None

_RATES = "l1_hit_rate", "l2_hit_rate"
_SHARES_OF_COST = "starved", "launching"


class Totals:
    """Sums over the kernels, a few at a time, for a batch of designs.

    cost = sum(w t), or exp(sum(w log t) / sum(w)), whose ratio between designs is the mean speed-up   [seconds]

    `energy_cost` is the same of the joules. Hit rates weigh kernels by their sectors.
    The bottleneck is the key with the largest share of the cost.
    """

    def __init__(self, geomean: bool, per_kernel: bool, keys: Sequence[str]) -> None:
        """`keys` are those that the model's bottleneck indexes."""
        self.key_indices = np.array([*map(bottleneck_names().index, keys)], np.int16)
        self.geomean, self.per_kernel = geomean, per_kernel
        self.sums: dict[str, Any] = defaultdict(float)
        self.by_kernel: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, weights: np.ndarray, outputs: dict[str, Any]) -> None:
        """`outputs` holds arrays of [kernels, designs], and each hit rate paired with its sectors."""
        sums, weights = self.sums, weights[:, None]
        seconds, joules = np.float64(outputs["seconds"]), np.float64(outputs["joules"])
        counts_for = np.broadcast_to(weights if self.geomean else weights * seconds, seconds.shape)
        sums["weight"] += counts_for.sum(0, dtype=np.float64)
        for cost, name, figure in (("cost", "seconds", seconds), ("energy_cost", "joules", joules)):
            sums[cost] += np.sum(weights * (np.log(figure) if self.geomean else figure), 0)
            sums[name] += figure.sum(0)
        for name in _SHARES_OF_COST:
            sums[name] += np.sum(counts_for * outputs[name], 0)
        parts = {f"joules.{part}": outputs["energy"][part] for part in PARTS if part in outputs["energy"]}
        self.summed = ["cycles", "seconds", "joules", *parts]
        if self.per_kernel:
            kept = {name: outputs[name] for name in ("cycles", "seconds", "joules", "refusal")} | parts
            kept |= {name: outputs[name][0] for name in _RATES}
            kept["bottleneck"] = self.key_indices[outputs["bottleneck"]]
            for name, values in (kept | {"is_starved": outputs["starved"]}).items():
                self.by_kernel[name].append(values)
            return
        for name, values in (parts | {"cycles": outputs["cycles"]}).items():
            sums[name] += values.sum(0, dtype=np.float64)
        sums["refusal"] = np.maximum(sums["refusal"], outputs["refusal"].max(0))
        if outputs["bottleneck"] is None:
            shares = np.array([*outputs["time_shares"].values()])
            sums["shares"] += np.einsum("skd,kd->sd", shares, np.float32(counts_for / outputs["cycles"]))
        else:  # the only kernel's
            sums["bottleneck"] = outputs["bottleneck"][0]
        for name in _RATES:
            rate, sectors = outputs[name]
            sectors = np.where(np.isnan(rate), 0, np.maximum(sectors, 1))
            sums[name] += np.nansum(rate * sectors, 0)
            sums[f"{name} sectors"] += sectors.sum(0)

    def whole(self) -> dict[str, np.ndarray]:
        """The figures of the whole mix, whether or not the rest are by kernel."""
        sums = self.sums
        costs = {name: sums[name] for name in ("cost", "energy_cost")}
        return (
            {name: np.exp(cost / sums["weight"]) if self.geomean else cost for name, cost in costs.items()}
            | {name: sums[name] / sums["weight"] for name in _SHARES_OF_COST}
            | {"mean_watts": sums["joules"] / sums["seconds"]}
        )

    def result(self) -> dict[str, np.ndarray]:
        sums = self.sums
        if self.per_kernel:
            return self.whole() | {name: np.concatenate(parts).T for name, parts in self.by_kernel.items()}
        with np.errstate(invalid="ignore"):
            rates = {name: sums[name] / sums[f"{name} sectors"] for name in _RATES}
        bottleneck = sums["shares"].argmax(0) if "shares" in sums else sums["bottleneck"]
        blame = {"bottleneck": self.key_indices[bottleneck], "refusal": np.int8(sums["refusal"])}
        return self.whole() | {name: sums[name] for name in self.summed} | rates | blame


def shares_of_cost(seconds: np.ndarray, weights: np.ndarray, geomean: bool) -> np.ndarray:
    """d log(cost) / d log(seconds) of each kernel."""
    parts = weights if geomean else weights * seconds
    return parts / parts.sum()


def kernel_weights(profile: Profile, weights: Weights) -> np.ndarray:
    """A weight for each kernel: from a list of them, or from patterns of names. Unmatched kernels weigh 1."""
    if weights is None:
        return np.ones(len(profile), np.float32)
    values = _by_pattern(profile, weights) if isinstance(weights, Mapping) else np.asarray(weights, np.float64)
    if values.shape != (len(profile),):
        raise InputError(f"{values.size} weights for {len(profile)} kernels; give one each, or name them: gemm=2")
    if not (np.all((values >= 0) & (values < 1e18)) and values.max() > 1e-18):
        raise InputError("weights must be finite and not negative, and at least one must be above 0")
    return values.astype(np.float32)


def _by_pattern(profile: Profile, weights: Mapping[str, float]) -> np.ndarray:
    values = np.ones(len(profile))
    for pattern, weight in weights.items():
        try:
            search = re.compile(pattern).search
        except re.error as error:
            raise InputError(f"the weight's pattern {pattern!r} is not a regular expression: {error}") from None
        by_name = [bool(search(k.launch.name) or search(demangle(k.launch.name))) for k in profile.kernels]
        matches = by_name if any(by_name) else [bool(search(str(kernel.source))) for kernel in profile.kernels]
        if not any(matches):
            raise InputError(f"the weight's pattern {pattern!r} matches no kernel's name or file")
        values[matches] = weight
    return values
