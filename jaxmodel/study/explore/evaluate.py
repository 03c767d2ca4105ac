"""Predicts many designs at once. Sweeps, sensitivity and optimize all go through a `Study`.

The model runs on tiles of kernels by designs. Their few shapes depend on no profile, so what is compiled serves all.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.compiled import in_batches, persistent_jit
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS, Key, added_keys
from jaxmodel.model.interval import distance_from_measured
from jaxmodel.model.predict import ModelFunction, chosen_model, predict
from jaxmodel.profiles.profile import Profile
from jaxmodel.profiles.schema import Arrays
from jaxmodel.study.explore.axes import Columns
from jaxmodel.study.explore.cautions import is_starved, launch_share
from jaxmodel.study.explore.objective import Totals

LARGE_PAIRS = 2**18  # a study of more design-kernel pairs repays optimised code, made for the keys that it varies
TILE_PAIRS = {"small": 2**8, "cpu": 2**13, "accelerator": 2**16}  # on a CPU, a tile's arrays stay in cache
MANY_KERNELS = 128
TILE_KERNELS = 64  # of that many; fewer go one at a time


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
        kind = "small" if not self.is_large else "cpu" if jax.default_backend() == "cpu" else "accelerator"
        kernels = TILE_KERNELS if len(self.profile) >= MANY_KERNELS else 1
        return kernels, TILE_PAIRS[kind] // kernels

    def evaluate(self, designs: Columns) -> Columns:
        """Outputs by name, with a row for each design and, if `per_kernel`, a column for each kernel.

        Those of `Totals.whole` are always of the whole mix. `bottleneck` indexes `bottleneck_names()`.
        """
        KEYS.update((key.name, key) for key in self.users_keys if key.name not in KEYS)
        keys = tuple(name for name in KEYS if name in designs or not self.is_large)
        values = np.array(np.broadcast_arrays(*(designs.get(name, self.gpu[name]) for name in keys)), np.float32)
        total, width = values.shape[1], self.tile[1]
        batches = []
        for start in range(0, total, width):
            totals = Totals(self.geomean, self.per_kernel)
            batch = values.take(np.arange(start, start + width), 1, mode="clip")
            for kernels, outputs in self._tiles(keys, batch, self.is_limited(designs)):
                totals.add(self.weights[kernels], outputs)
            batches.append(totals.result())
        return {name: np.concatenate([batch[name] for batch in batches])[:total] for name in batches[0]}

    def is_limited(self, designs: Columns) -> bool:
        return self.gpu.is_limited or "power.limit" in designs

    def evaluate_own(self, keys: list[str]) -> Columns:
        """The GPU as it is, through the function that serves designs of these keys."""
        return self.evaluate({name: np.array([float(self.gpu[name])]) for name in keys})

    def slopes(self, of_energy: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Each kernel's seconds on the GPU as it is, and d log(seconds) / d key as [kernels, keys]; or its joules."""
        rows = self.profile.arrays, np.broadcast_to(self.own_values, (len(self.profile), len(KEYS)))
        figures, slopes = in_batches(
            lambda batch: seconds_and_slopes(*batch, self.model, self.warm, self.gpu.is_limited, of_energy), rows
        )
        return figures.astype(np.float64), slopes.astype(np.float64)

    @property
    def own_values(self) -> np.ndarray:
        return np.array([*self.gpu.parameters.values()], np.float32)

    def _tiles(self, keys: tuple[str, ...], values: np.ndarray, limited: bool) -> Iterator[tuple[np.ndarray, dict]]:
        """Some kernels' indices, and their outputs as [kernels, designs]."""
        run, own, height = _optimised if self.is_large else _quick, self.own_values, self.tile[0]
        for first in range(0, len(self.profile), height):
            kernels = np.arange(first, min(first + height, len(self.profile)))
            arrays = jax.tree.map(partial(np.take, indices=np.resize(kernels, height), axis=0), self.profile.arrays)
            outputs = run(arrays, own, values, keys, self.model, self.warm, limited, self.breakdown)
            yield kernels, jax.tree.map(itemgetter(slice(len(kernels))), jax.tree.map(np.asarray, outputs))


def power_of_two(most: int) -> int:
    """The largest that is at most `most`, or 1."""
    return 1 << max(int(most).bit_length() - 1, 0)


def gpu_of(values: Iterable[Array], limited: bool) -> Gpu:
    """From a value for each of KEYS, inside compiled code."""
    return Gpu(dict(zip(KEYS, values, strict=True)), is_limited=limited)


def _tile(
    arrays: Arrays,
    own: Array,
    values: Array,
    keys: tuple[str, ...],
    model: ModelFunction,
    warm: bool,
    limited: bool,
    breakdown: bool,
) -> dict:
    """`values` has a row for each of `keys`. Whatever depends on no such key is computed once."""
    unvaried = dict(zip(KEYS, own, strict=True))

    def one(design: dict[str, Array]) -> dict:
        gpu = gpu_of((unvaried | design).values(), limited)
        prediction = predict(Profile(arrays, ()), gpu, model=model, warm=warm)
        traffic = prediction.traffic
        return {
            **{name: getattr(prediction, name) for name in ("cycles", "seconds", "joules", "refusal", "time_shares")},
            "l1_hit_rate": (traffic.l1_hit_rate, traffic.global_load_sectors + traffic.global_store_sectors),
            "l2_hit_rate": (traffic.l2_hit_rate, traffic.l2_read_sectors + traffic.l2_write_sectors),
            "energy": prediction.energy if breakdown else {},
            "starved": is_starved(arrays, gpu, prediction),
            "launching": launch_share(prediction),
            "distance": jnp.broadcast_to(distance_from_measured(gpu), prediction.cycles.shape),
        }

    return jax.vmap(one, out_axes=1)(dict(zip(keys, values, strict=True)))


_STATIC = "keys", "model", "warm", "limited", "breakdown"
_quick, _optimised = (persistent_jit(_tile, _STATIC, quick) for quick in (True, False))


@partial(persistent_jit, static_argnames=("model", "warm", "limited"), quick=True)
def seconds_and_slopes(
    arrays: Arrays, values: Array, model: ModelFunction, warm: bool, limited: bool = False, of_energy: bool = False
) -> tuple[Array, Array]:
    """As `Study.slopes`. Each kernel has its own GPU, a row of `values`, so one backward pass serves them all."""

    def logarithm(columns: list[Array]) -> tuple[Array, Array]:
        prediction = predict(Profile(arrays, ()), gpu_of(columns, limited), model=model, warm=warm)
        figure = jnp.where(of_energy, prediction.joules, prediction.seconds)
        return jnp.log(figure).sum(), figure

    slopes, figure = jax.grad(logarithm, has_aux=True)(list(values.T))
    return figure, jnp.stack(slopes, axis=1)
