"""How time answers each parameter: its slope, and the true effect of halving and doubling."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jax import Array

from jaxmodel.compiled import persistent_jit
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import is_whole
from jaxmodel.model.predict import predict
from jaxmodel.profiles.layout import Arrays
from jaxmodel.profiles.profile import Profile
from jaxmodel.study.evaluate import Study
from jaxmodel.study.objective import kernel_weights
from jaxmodel.study.refusals import require_launch

DIGITS = 6  # about what 32-bit floats hold; keys that act alike then tie, and rank in the order of KEYS


def is_amount(name: str) -> bool:
    """Whether more or less of a key can change the time. The others are labels, or prices in area."""
    return not (KEYS[name].choices or name == "capability" or name.startswith("area."))


def sensitivity(
    profile: Profile, gpu: Gpu, *, per_kernel: bool = False, model: str = "default", warm: bool = False
) -> pa.Table:
    """A row for each key, the most telling first.

    `elasticity` is d log(time) / d log(value). `halved` and `doubled` are the time after that change over the time
    before it: null where a kernel could not launch, or the value would be out of bounds. With `per_kernel`, the rows
    of the whole mix (`kernel` is null) are followed by those of each kernel (`kernel` is its index in the profile).
    """
    names = list(KEYS)
    values = np.array([float(gpu[name]) for name in names])
    seconds, ratios = _changes(Study(profile, gpu, kernel_weights(profile, None), model, warm), names, values)
    if np.isnan(seconds).any():
        require_launch(profile, gpu, predict(profile, gpu, model=model, warm=warm))
    slopes = elasticities(profile.arrays, gpu, model, warm)
    elasticity = np.array([np.asarray(slopes[name], np.float64) * is_amount(name) for name in names])

    def with_whole(by_kernel: np.ndarray) -> np.ndarray:
        """[keys, kernels] to [whole and kernels, keys]. Kernels count by their time."""
        whole = np.average(by_kernel, axis=1, weights=seconds)
        return np.vstack([whole, by_kernel.T] if per_kernel else [whole]).round(DIGITS) + 0.0

    elasticity, halved, doubled = map(with_whole, (elasticity, *ratios))
    effect = np.nan_to_num(np.fmax(abs(halved - 1), abs(doubled - 1))) * (elasticity == 0)
    is_unit = np.broadcast_to(np.array(names) == "reference_clock", effect.shape)  # it only mirrors DRAM's delays
    order = np.lexsort((-effect, -abs(elasticity), is_unit))
    kernel = np.repeat(np.arange(len(order)) - 1, len(names))
    figures = {"elasticity": elasticity, "halved": halved, "doubled": doubled}
    return pa.table(
        ({"kernel": pa.array(kernel, mask=kernel < 0)} if per_kernel else {})
        | {"key": pa.array(names).take(order.ravel()), "value": values[order.ravel()]}
        | {name: pa.array(np.take_along_axis(a, order, 1).ravel(), from_pandas=True) for name, a in figures.items()}
    )


@partial(persistent_jit, static_argnames=("model", "warm"))
def elasticities(arrays: Arrays, gpu: Gpu, model: str = "default", warm: bool = False) -> Gpu:
    """d log(seconds) / d log(key) of every kernel. Each gets its own copy of the GPU, so one backward pass serves."""

    def log_time(scales: Gpu) -> Array:
        scaled = jax.tree.map(jnp.multiply, gpu, scales)
        return jnp.log(predict(Profile(arrays, ()), scaled, model=model, warm=warm).seconds).sum()

    slopes: Gpu = jax.grad(log_time)(jax.tree.map(lambda _: jnp.ones_like(arrays.grid.blocks), gpu))
    return slopes


def _changes(study: Study, names: list[str], values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each kernel's seconds, and their ratios [halved and doubled, keys, kernels]."""
    keys = [KEYS[name] for name in names]
    changed = np.array([[0.5], [2.0]]) * values
    changed = np.where([is_whole(key) for key in keys], np.floor(changed + 0.5), changed)
    allowed = (changed >= [key.low for key in keys]) & (changed <= [key.high for key in keys])
    amounts = np.array([is_amount(name) for name in names])
    tried = np.argwhere(allowed & amounts)
    designs = np.tile(values, (1 + len(tried), 1))
    designs[1 + np.arange(len(tried)), tried[:, 1]] = changed[tuple(tried.T)]
    columns = {name: designs[:, i] for i, name in enumerate(names) if amounts[i]}
    seconds = replace(study, per_kernel=True, fields=("seconds",)).evaluate(columns)["seconds"].astype(np.float64)
    ratios = np.full((2, len(names), len(study.profile)), np.nan)
    ratios[tuple(tried.T)] = seconds[1:] / seconds[0]
    return seconds[0], ratios
