"""Predicts many designs at once. Sweeps, sensitivity and optimize all go through a `Study`."""

from dataclasses import dataclass, field, replace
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
from jaxmodel.profiles.schema import Arrays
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

        Those of `Totals.whole`, and `distance`, are always of the whole mix. `bottleneck` indexes `bottleneck_names()`.
        """
        KEYS.update((key.name, key) for key in self.users_keys if key.name not in KEYS)
        varied = {name: np.asarray(values, np.float32) for name, values in designs.items() if name in KEYS}
        gpu, arrays = replace(self.gpu, is_limited=self.is_limited(designs)), self.profile.arrays
        model = predictor(gpu, self.model, self.warm)
        keys, needed = sorted(model.places.time_shares), model.only(self._needed)
        distance = mapped(distance_from_measured, one_of_each(gpu)[1:])
        total, (height, width), batches = max(map(np.size, designs.values())), self.tile, []
        for start in range(0, total, width):
            # Never one design alone, so that the same code serves every batch.
            chosen = np.arange(start, max(min(start + width, total), start + 2))[:, None]
            batch = gpu.set({name: values.take(chosen, mode="clip") for name, values in varied.items()})
            batch = replace(batch, is_limited=gpu.is_limited)
            totals = Totals(self.geomean, self.per_kernel, keys)
            for first in range(0, len(self.profile), height):
                kernels = slice(first, first + height)
                tile = jax.tree.map(itemgetter(kernels), arrays)
                outputs = _outputs(tile, batch, needed.on_host(tile, batch, large=self.is_large), len(chosen))
                totals.add(self.weights[kernels], outputs)
            batches.append(totals.result() | {"distance": np.broadcast_to(distance.on_host(batch), chosen.shape)[:, 0]})
        return {name: np.concatenate([batch[name] for batch in batches])[:total] for name in batches[0]}

    def is_limited(self, designs: Columns) -> bool:
        return self.gpu.is_limited or "power.limit" in designs

    def evaluate_own(self, keys: list[str]) -> Columns:
        """The GPU as it is, through the function that serves designs of these keys."""
        return self.evaluate({name: np.array([float(self.gpu[name])]) for name in keys})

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


def _outputs(arrays: Arrays, gpu: Gpu, prediction: Prediction, designs: int) -> dict:
    """What `Totals` adds up, as [kernels, designs]."""
    traffic, shape = prediction.traffic, (designs, len(arrays.grid.blocks))
    outputs = {
        **{name: getattr(prediction, name) for name in _KEPT},
        "l1_hit_rate": (traffic.l1_hit_rate, traffic.global_load_sectors + traffic.global_store_sectors),
        "l2_hit_rate": (traffic.l2_hit_rate, traffic.l2_read_sectors + traffic.l2_write_sectors),
        "starved": is_starved(arrays, gpu, prediction),
        "launching": launch_share(prediction),
    }
    return jax.tree.map(lambda each: (each if each.shape == shape else np.broadcast_to(each, shape)).T, outputs)


def power_of_two(most: int) -> int:
    """The largest that is at most `most`, or 1."""
    return 1 << max(int(most).bit_length() - 1, 0)
