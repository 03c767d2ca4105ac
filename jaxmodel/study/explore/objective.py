"""How the kernels of a mix count towards one figure."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.model.prediction import bottleneck_names
from jaxmodel.names import demangle
from jaxmodel.profiles.profile import Profile

Weights = Sequence[float] | Mapping[str, float] | np.ndarray | None

_RATES = "l1_hit_rate", "l2_hit_rate"


class Totals:
    """Sums over the kernels, a few at a time, for a batch of designs.

    cost = sum(w t), or exp(sum(w log t) / sum(w)), whose ratio between designs is the mean speed-up   [seconds]

    Hit rates weigh kernels by their sectors. The bottleneck is the key with the largest share of the cost.
    """

    def __init__(self, geomean: bool, per_kernel: bool) -> None:
        self.geomean, self.per_kernel = geomean, per_kernel
        self.sums: dict[str, Any] = defaultdict(float)
        self.by_kernel: dict[str, list[np.ndarray]] = defaultdict(list)

    def add(self, weights: np.ndarray, outputs: dict[str, Any]) -> None:
        """`outputs` holds arrays of [kernels, designs], and each hit rate paired with its sectors."""
        sums, weights, seconds = self.sums, weights[:, None], np.float64(outputs["seconds"])
        sums["weight"] += weights.sum(dtype=np.float64)
        sums["cost"] += np.sum(weights * (np.log(seconds) if self.geomean else seconds), 0)
        self.key_indices = np.array([*map(bottleneck_names().index, outputs["time_shares"])], np.int16)
        shares = np.array([*outputs["time_shares"].values()])
        if self.per_kernel:
            kept = {name: outputs[name] for name in ("cycles", "seconds", "refusal")}
            kept |= {name: outputs[name][0] for name in _RATES} | {"bottleneck": self.key_indices[shares.argmax(0)]}
            for name, values in kept.items():
                self.by_kernel[name].append(values)
            return
        sums["cycles"] += outputs["cycles"].sum(0, dtype=np.float64)
        sums["seconds"] += seconds.sum(0)
        sums["refusal"] = np.maximum(sums["refusal"], outputs["refusal"].max(0))
        scale = np.broadcast_to(weights / outputs["cycles"] if self.geomean else weights, seconds.shape)
        sums["shares"] += np.einsum("skd,kd->sd", shares, scale)
        for name in _RATES:
            rate, sectors = outputs[name]
            sectors = np.where(np.isnan(rate), 0, np.maximum(sectors, 1))
            sums[name] += np.nansum(rate * sectors, 0)
            sums[f"{name} sectors"] += sectors.sum(0)

    def result(self) -> dict[str, np.ndarray]:
        sums = self.sums
        cost = {"cost": np.exp(sums["cost"] / sums["weight"]) if self.geomean else sums["cost"]}
        if self.per_kernel:
            return cost | {name: np.concatenate(parts).T for name, parts in self.by_kernel.items()}
        with np.errstate(invalid="ignore"):
            rates = {name: sums[name] / sums[f"{name} sectors"] for name in _RATES}
        whole = {"bottleneck": self.key_indices[sums["shares"].argmax(0)], "refusal": np.int8(sums["refusal"])}
        return cost | {name: sums[name] for name in ("cycles", "seconds")} | rates | whole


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
