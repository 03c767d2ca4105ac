"""Predicts many designs at once. Sweeps, sensitivity and optimize all go through `Study.evaluate`."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.compiled import persistent_jit
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.predict import predict
from jaxmodel.model.prediction import Prediction
from jaxmodel.profiles.layout import Arrays
from jaxmodel.profiles.profile import Profile
from jaxmodel.study.axes import Columns
from jaxmodel.study.objective import cost

# Design-kernel pairs in one call of the model. On a CPU, its arrays then stay in cache.
BATCH_PAIRS = {"cpu": 2**11, "gpu": 2**18}

TIME_FIELDS = ("cost", "seconds")
ALL_FIELDS = (*TIME_FIELDS, "cycles", "l1_hit_rate", "l2_hit_rate", "bottleneck", "refusal")


@dataclass(frozen=True)
class Study:
    """What stays the same from one design to the next."""

    profile: Profile
    gpu: Gpu
    weights: np.ndarray
    model: str = "default"
    warm: bool = False
    geomean: bool = False
    per_kernel: bool = False
    fields: tuple[str, ...] = ALL_FIELDS  # XLA drops the work that only other fields need

    def evaluate(self, designs: Columns) -> Columns:
        """An array for each field, with a row for each design and, if `per_kernel`, a column for each kernel.

        `cost` is always of the whole mix. `bottleneck` indexes `KEYS`.
        """
        total = len(next(iter(designs.values())))
        size = power_of_two(BATCH_PAIRS.get(jax.default_backend(), BATCH_PAIRS["gpu"]) // len(self.profile))
        padded = {
            name: np.pad(values.astype(np.float32), (0, -total % size), "edge")
            for name, values in designs.items()
            if name in KEYS
        }
        options = self.model, self.warm, self.geomean, self.per_kernel, self.fields
        batches = [
            _batch(*self.on_device, {name: values[start : start + size] for name, values in padded.items()}, *options)
            for start in range(0, total, size)
        ]
        return {name: np.concatenate([batch[name] for batch in batches])[:total] for name in self.fields}

    def evaluate_own(self, keys: list[str]) -> Columns:
        """The GPU as it is, through the function that was compiled for these keys."""
        return self.evaluate({name: np.array([float(self.gpu[name])]) for name in keys if name in KEYS})

    @cached_property
    def on_device(self) -> tuple[Any, ...]:
        return jax.device_put((self.profile.arrays, jax.tree.map(np.float32, self.gpu), self.weights))


def power_of_two(most: int) -> int:
    """The largest that is at most `most`, or 1."""
    return 1 << max(int(most).bit_length() - 1, 0)


@partial(persistent_jit, static_argnames=("model", "warm", "geomean", "per_kernel", "fields"))
def _batch(
    arrays: Arrays,
    gpu: Gpu,
    weights: Array,
    designs: dict[str, Array],
    model: str,
    warm: bool,
    geomean: bool,
    per_kernel: bool,
    fields: tuple[str, ...],
) -> dict[str, Array]:
    """Only the varied keys are batched, so whatever does not depend on them is computed once."""

    def one(design: dict[str, Array]) -> dict[str, Array]:
        prediction = predict(Profile(arrays, ()), gpu.set(design), model=model, warm=warm)
        outputs = _kernels(prediction) if per_kernel else _whole(prediction, weights, geomean)
        outputs["cost"] = cost(prediction.seconds, weights, geomean)
        return {name: outputs[name] for name in fields}

    return jax.vmap(one)(designs)


def _key_index(prediction: Prediction, bottleneck: Array) -> Array:
    return jnp.array([list(KEYS).index(name) for name in sorted(prediction.time_shares)], jnp.int16)[bottleneck]


def _kernels(prediction: Prediction) -> dict[str, Array]:
    outputs = {name: getattr(prediction, name) for name in ALL_FIELDS if name != "cost"}
    return outputs | {"bottleneck": _key_index(prediction, prediction.bottleneck.astype(int))}


def _whole(prediction: Prediction, weights: Array, geomean: bool) -> dict[str, Array]:
    """Hit rates weigh kernels by their sectors. The bottleneck is the key with the largest share of the cost."""
    traffic = prediction.traffic
    scale = weights / prediction.cycles if geomean else weights
    shares = jnp.stack([jnp.sum(scale * share) for _, share in sorted(prediction.time_shares.items())])
    return {
        "cycles": prediction.cycles.sum(),
        "seconds": prediction.seconds.sum(),
        "l1_hit_rate": _mean_rate(traffic.l1_hit_rate, traffic.global_load_sectors + traffic.global_store_sectors),
        "l2_hit_rate": _mean_rate(traffic.l2_hit_rate, traffic.l2_read_sectors + traffic.l2_write_sectors),
        "bottleneck": _key_index(prediction, jnp.argmax(shares)),
        "refusal": prediction.refusal.max(),
    }


def _mean_rate(rates: Array, sectors: Array) -> Array:
    weights = jnp.where(jnp.isnan(rates), 0, jnp.maximum(sectors, 1))
    return jnp.nansum(rates * weights) / weights.sum()
