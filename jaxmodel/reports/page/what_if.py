"""Sensitivity and what-if curves, for the application and for its launches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import format_value, is_whole
from jaxmodel.model.predict import ModelLike
from jaxmodel.profiles.profile import Profile
from jaxmodel.reports.records import most_telling
from jaxmodel.reports.sensitivity_tables import SLOPES, telling_keys
from jaxmodel.study.explore.evaluate import Study
from jaxmodel.study.explore.sensitivity import sensitivity
from jaxmodel.study.launches import Record

MOST_STUDIED = 128  # launches that stand for the application; as many again may be added to cover each kernel
RANKED_KEYS = 10
CURVES = 6
FACTORS = 2 ** np.linspace(-2, 2, 17)
# Curves are for what an architect can choose, and always for these.
_ALWAYS = ("sms", "l2.size", "dram.bandwidth")


class Sample(NamedTuple):
    indices: np.ndarray
    weights: np.ndarray  # how many launches each stands for


def representatives(seconds: np.ndarray, builds: np.ndarray) -> Sample:
    """Every launch, or of many: a sample in proportion to time, and the longest launch of each kernel."""
    if len(seconds) <= 2 * MOST_STUDIED:
        return Sample(np.arange(len(seconds)), np.ones(len(seconds)))
    order, step = np.lexsort((seconds, builds)), seconds.sum() / MOST_STUDIED
    hits = order[np.searchsorted(seconds[order].cumsum(), (np.arange(MOST_STUDIED) + 0.5) * step)]
    indices = np.union1d(hits, most_telling(seconds, builds, MOST_STUDIED))
    return Sample(indices, (np.bincount(hits, minlength=len(seconds)) * step / seconds)[indices])


def rankings(profile: Profile, gpu: Gpu, seconds: np.ndarray, model: ModelLike, warm: bool) -> list[list[Record]]:
    """The keys that matter to the whole, in which each launch counts for `seconds`, and then to each launch."""
    table = sensitivity(profile, gpu, per_kernel=True, model=model, warm=warm).select(["key", "value", *SLOPES])
    keys = len(table) // (1 + len(profile))
    launches = [table.slice(start, keys).to_pylist() for start in range(keys, len(table), keys)]
    by_key = zip(*(sorted(launch, key=lambda row: row["key"]) for launch in launches), strict=True)

    def mean(same: Sequence[Record], name: str) -> float | None:
        values = [row[name] for row in same]
        return None if None in values else float(np.average(values, weights=seconds))

    whole = [same[0] | {name: mean(same, name) for name in SLOPES} for same in by_key]
    whole.sort(key=lambda row: -abs(row["elasticity"]))
    return [
        [row | {"value": format_value(KEYS[row["key"]], row["value"], 4)} for row in telling_keys(ranked)[:RANKED_KEYS]]
        for ranked in [whole, *launches]
    ]


def curve_keys(ranking: list[Record], bottleneck: str) -> list[str]:
    """The clock scales nearly everything, and fitted details are nobody's choice, so other keys come first."""
    ranked = [row["key"] for row in ranking]
    ranked.sort(key=lambda key: key == "clock" or (KEYS[key].fit and not key.endswith(("latency", "bandwidth"))))
    return [*dict.fromkeys(key for key in (bottleneck, *_ALWAYS, *ranked) if key in KEYS)][:CURVES]


def curves(
    profile: Profile, gpu: Gpu, wanted: dict[str, set[int]], weights: np.ndarray, model: ModelLike, warm: bool
) -> list[Record]:
    """Time against each key, from a quarter to four times its value, as a ratio to the time as it is.

    `wanted` has the keys, each with the launches that show it.
    """
    keys, tried = list(wanted), {}
    for name in keys:
        key, values = KEYS[name], FACTORS * float(gpu[name])
        values = np.append(np.round(values) if is_whole(key) else values, float(gpu[name]))
        tried[name] = np.unique(values[(values >= key.low) & (values <= key.high) & (values > 0)])
    edges = np.cumsum([1, *map(len, tried.values())])
    designs = {name: np.full(edges[-1], float(gpu[name])) for name in keys}
    for (name, values), start in zip(tried.items(), edges, strict=False):
        designs[name][start : start + len(values)] = values
    seconds = Study(profile, gpu, np.ones(len(profile)), model, warm, per_kernel=True).evaluate(designs)["seconds"]
    whole = seconds @ weights / (seconds[0] @ weights)
    return [
        {
            "key": name,
            "factors": values / float(gpu[name]),
            "labels": [format_value(KEYS[name], value, 4) for value in values],
            "whole": whole[start : start + len(values)],
            "launches": {at: seconds[start : start + len(values), at] / seconds[0, at] for at in wanted[name]},
        }
        for (name, values), start in zip(tried.items(), edges, strict=False)
    ]
