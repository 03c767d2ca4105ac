"""Predicts many designs at once. Sweeps, sensitivity and optimize all go through `Study.evaluate`."""

from dataclasses import dataclass
from functools import cached_property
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
BATCH_PAIRS = {"numpy": 2**13, "cpu": 2**11, "accelerator": 2**16}
COMPILE_PAIRS = 2**22  # a study of more pairs than this repays the time that XLA takes to compile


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
    compiled: bool = False  # run on XLA, and so on a GPU if JAX has one

    def evaluate(self, designs: Columns) -> Columns:
        """Outputs by name, with a row for each design and, if `per_kernel`, a column for each kernel.

        `cost` is always of the whole mix. `bottleneck` indexes `KEYS`.
        """
        engine = "numpy" if not self.compiled else "cpu" if jax.default_backend() == "cpu" else "accelerator"
        size = power_of_two(BATCH_PAIRS[engine] // len(self.profile))
        keys = tuple(name for name in KEYS if name in designs)
        values = np.array([designs[name] for name in keys], np.float32)
        total = values.shape[1]
        run, options = (_compiled if self.compiled else _quick), (self.model, self.warm, self.geomean, self.per_kernel)
        batches = [
            run(*self.inputs, values.take(np.arange(start, start + size), axis=1, mode="clip"), keys, *options)
            for start in range(0, total, size)
        ]
        return {name: np.concatenate([batch[name] for batch in batches])[:total] for name in batches[0]}

    def evaluate_own(self, keys: list[str]) -> Columns:
        """The GPU as it is, through the function that serves designs of these keys."""
        return self.evaluate({name: np.array([float(self.gpu[name])]) for name in keys})

    @cached_property
    def inputs(self) -> tuple[Any, ...]:
        inputs = self.profile.arrays, jax.tree.map(np.float32, self.gpu), self.weights
        return jax.device_put(inputs) if self.compiled else inputs


def power_of_two(most: int) -> int:
    """The largest that is at most `most`, or 1."""
    return 1 << max(int(most).bit_length() - 1, 0)


def _batch(
    arrays: Arrays,
    gpu: Gpu,
    weights: Array,
    values: Array,
    keys: tuple[str, ...],
    model: str,
    warm: bool,
    geomean: bool,
    per_kernel: bool,
) -> dict[str, Array]:
    """`values` has a row for each of `keys`. Whatever depends on no such key is computed once."""

    def one(design: dict[str, Array]) -> dict[str, Array]:
        prediction = predict(Profile(arrays, ()), gpu.set(design), model=model, warm=warm)
        outputs = _kernels(prediction) if per_kernel else _whole(prediction, weights, geomean)
        return outputs | {"cost": cost(prediction.seconds, weights, geomean)}

    return jax.vmap(one)(dict(zip(keys, values, strict=True)))


_quick, _compiled = (
    persistent_jit(_batch, ("keys", "model", "warm", "geomean", "per_kernel"), quick) for quick in (True, False)
)


def _key_index(prediction: Prediction, bottleneck: Array) -> Array:
    return jnp.array([list(KEYS).index(name) for name in sorted(prediction.time_shares)], jnp.int16)[bottleneck]


def _kernels(prediction: Prediction) -> dict[str, Array]:
    names = "cycles", "seconds", "l1_hit_rate", "l2_hit_rate", "refusal"
    bottleneck = _key_index(prediction, prediction.bottleneck.astype(int))
    return {name: getattr(prediction, name) for name in names} | {"bottleneck": bottleneck}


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
