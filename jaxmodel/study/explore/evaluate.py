"""Predicts many designs at once. Sweeps, sensitivity and optimize all go through a `Study`."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from jaxmodel.compiled.mapping import mapped
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS, Key, added_keys
from jaxmodel.model.interval import distance_from_measured
from jaxmodel.model.predict import chosen_model, one_of_each, predictor
from jaxmodel.model.prediction import Prediction, Traffic
from jaxmodel.profiles.profile import Profile
from jaxmodel.study.explore.axes import Columns
from jaxmodel.study.explore.cautions import LAUNCH_KEYS, is_starved, launch_share
from jaxmodel.study.explore.objective import Totals

LARGE_PAIRS = 2**22  # a study of more design-kernel pairs repays optimised code
TILE_PAIRS = {"cpu": 2**14, "accelerator": 2**16}  # of one call; on a CPU, its results stay in cache
TILE_KERNELS = 64

_KEPT = ("cycles", "seconds", "joules", "refusal", "bottleneck", "time_shares", "energy")
_TRAFFIC = (
    *("l1_hit_rate", "global_load_sectors", "global_store_sectors"),
    *("l2_hit_rate", "l2_read_sectors", "l2_write_sectors"),
)


@dataclass(frozen=True)
class Study:
    """What stays the same from one design to the next."""

    profile: Profile
    gpu: Gpu
    weights: np.ndarray
    model: Any = "default"  # given as a name or a function, and kept as `chosen_model` gives it
    warm: bool = False
    geomean: bool = False
    per_kernel: bool = False
    designs: int = 1  # about how many it will see in one go
    breakdown: bool = False  # whether the outputs hold each part of the joules
    users_keys: tuple[Key, ...] = field(default_factory=added_keys)  # they travel with it to a cluster's workers

    def __post_init__(self) -> None:
        object.__setattr__(self, "model", chosen_model(self.model))

    @property
    def is_large(self) -> bool:
        return self.designs * len(self.profile) > LARGE_PAIRS

    @property
    def tile(self) -> tuple[int, int]:
        """Kernels and designs."""
        kind = "accelerator" if self.is_large and jax.default_backend() != "cpu" else "cpu"
        kernels = min(len(self.profile), TILE_KERNELS)
        return kernels, power_of_two(TILE_PAIRS[kind] // kernels)

    def evaluate(self, designs: Columns) -> Columns:
        """Outputs by name, with a row for each design and, if `per_kernel`, a column for each kernel.

        Those of `Totals.whole` are always of the whole mix. `bottleneck` indexes `bottleneck_names()`.
        """
        KEYS.update((key.name, key) for key in self.users_keys if key.name not in KEYS)
        varied = {name: np.asarray(values, np.float32) for name, values in designs.items() if name in KEYS}
        total, width = max(map(np.size, designs.values())), self.tile[1]
        batches = []
        for start in range(0, total, width):
            # Never one design alone, so that the same code serves every batch.
            chosen = np.arange(start, max(min(start + width, total), start + 2))[:, None]
            gpu = self.gpu.set({name: values.take(chosen, mode="clip") for name, values in varied.items()})
            totals = Totals(self.geomean, self.per_kernel)
            for kernels, outputs in self._tiles(replace(gpu, is_limited=self.is_limited(designs)), len(chosen)):
                totals.add(self.weights[kernels], outputs)
            batches.append(totals.result())
        return {name: np.concatenate([batch[name] for batch in batches])[:total] for name in batches[0]}

    def is_limited(self, designs: Columns) -> bool:
        return self.gpu.is_limited or "power.limit" in designs

    def evaluate_own(self, keys: list[str]) -> Columns:
        """The GPU as it is, through the function that serves designs of these keys."""
        return self.evaluate({name: np.array([float(self.gpu[name])]) for name in keys})

    def _tiles(self, gpu: Gpu, designs: int) -> Iterator[tuple[slice, dict]]:
        """Some kernels, and their outputs as [kernels, designs]."""
        model = predictor(self.profile.arrays, gpu, self.model, self.warm)
        keys, needed = sorted(model.places.time_shares), model.only(self._needed)
        distance = mapped(distance_from_measured, one_of_each(self.profile.arrays, gpu)[1:]).on_host(gpu)
        for first in range(0, len(self.profile), self.tile[0]):
            kernels = slice(first, first + self.tile[0])
            arrays = jax.tree.map(itemgetter(kernels), self.profile.arrays)
            prediction, shape = needed.on_host(arrays, gpu, large=self.is_large), (designs, len(arrays.grid.blocks))
            traffic = prediction.traffic
            outputs = {
                **{name: getattr(prediction, name) for name in _KEPT},
                "l1_hit_rate": (traffic.l1_hit_rate, traffic.global_load_sectors + traffic.global_store_sectors),
                "l2_hit_rate": (traffic.l2_hit_rate, traffic.l2_read_sectors + traffic.l2_write_sectors),
                "starved": is_starved(arrays, gpu, prediction),
                "launching": launch_share(prediction),
                "distance": distance,
            }
            yield kernels, {"keys": keys} | jax.tree.map(partial(_by_kernel, shape=shape), outputs)

    def _needed(self, prediction: Prediction) -> Prediction:
        """One kernel's bottleneck is its own. That of a mix comes from each key's share."""
        kept = {name: getattr(prediction, name) for name in (*_KEPT, "resident_blocks")}
        if self.per_kernel or len(self.profile) == 1:
            kept["time_shares"] = {key: share for key, share in kept["time_shares"].items() if key in LAUNCH_KEYS}
        else:
            kept["bottleneck"] = None
        kept["energy"] = prediction.energy if self.breakdown else {}
        kept["traffic"] = Traffic._make(x if n in _TRAFFIC else None for n, x in prediction.traffic._asdict().items())
        return Prediction._make(map(kept.get, Prediction._fields))


def _by_kernel(figures: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    return (figures if figures.shape == shape else np.broadcast_to(figures, shape)).T


def power_of_two(most: int) -> int:
    """The largest that is at most `most`, or 1."""
    return 1 << max(int(most).bit_length() - 1, 0)
