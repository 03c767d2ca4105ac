"""A model over all the kernels of a profile."""

from collections.abc import Callable
from operator import attrgetter, itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmodel.compiled.mapping import Mapped, mapped, pinned, unpinned
from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches.copies import with_copies_of
from jaxmodel.model.default import Model
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.power_limit import within_power_limit
from jaxmodel.model.prediction import STACK, Prediction, prediction
from jaxmodel.model.published.gcom import gcom_model
from jaxmodel.model.published.ppt_gpu import ppt_gpu_model
from jaxmodel.model.terms import Context, context_of
from jaxmodel.profiles.schema import SHAPES, Arrays, unflatten

ModelFunction = Callable[[Arrays, Gpu, bool], Prediction | jax.Array]
ModelLike = str | ModelFunction

MODELS: dict[str, ModelFunction] = {"default": Model(), "gcom": gcom_model, "ppt-gpu": ppt_gpu_model}
BATCH = 256  # kernels that are unpacked at a time: 20 MB
NUMBER = jax.core.ShapedArray((), np.float32)


def chosen_model(model: ModelLike) -> Any:
    """The model's function, as a static argument for the compiled calls of one study."""
    if isinstance(model, str) and model in MODELS:
        return pinned(MODELS[model])
    if not callable(unpinned(model)):
        raise InputError(f"unknown model {model!r}: choose one of {', '.join(MODELS)}, or pass a function")
    return pinned(model)


def model_name(model: ModelLike) -> str:
    """What outputs call it."""
    model = unpinned(model)
    named = [name for name, function in MODELS.items() if model in (name, function)]
    return named[0] if named else getattr(model, "__name__", "custom")


def predict(profile: ProfileLike, gpu: GpuLike, model: ModelLike = "default", warm: bool = False) -> Prediction:
    """Each kernel's time on this GPU, and why. Pure: it works under `jit`, `vmap` and `grad`.

    Caches start empty for each kernel, unless `warm` keeps L2 from one launch of an application to the next.
    A parameter is one number, or an array with one for each kernel. `model` is a name, a `Model`, or any function of
    one kernel's arrays, a GPU and `warm`, which returns a `Prediction` or just the cycles.
    """
    model = chosen_model(model)
    profile, gpu = loaded(profile, gpu)
    count = len(profile) if profile.is_packed else len(profile.arrays.grid.blocks)
    if not count:
        raise InputError("the profile holds no kernel")
    if odd := [key for key, value in gpu.parameters.items() if np.shape(value) not in ((), (1,), (count,))]:
        raise InputError(f"{odd[0]} must be one number, or one for each kernel; for several designs use sweep or vmap")
    function = predictor(gpu, model, warm)
    if not (profile.is_packed and count > BATCH and function.can_run_on_host(gpu)):
        return function(profile.arrays, gpu)
    each, parts = jax.tree.map(lambda value: np.broadcast_to(value, count), gpu), []
    for rows in np.array_split(np.arange(count), -(-count // BATCH)):
        parts.append(function.on_host(profile.take(rows).arrays, jax.tree.map(itemgetter(rows), each)))
    return jax.device_put(jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts))


def predictor(gpu: Gpu, model: Any, warm: bool) -> Mapped:
    """The model as a function of any profile's arrays and any GPU, whose keys may have axes of designs before that of
    the kernels. `model` comes from `chosen_model`."""
    return mapped(_one_kernel, one_of_each(gpu), model, bool(warm))


def slopes(arrays: Arrays, gpu: Gpu, model: Any, warm: bool, figure: str = "seconds") -> tuple[np.ndarray, np.ndarray]:
    """One figure of each kernel's prediction, and d log(figure) / d key as [kernels, keys]."""
    chosen = predictor(gpu, model, warm).only(attrgetter(figure))
    values = chosen.on_host(arrays, gpu).astype(np.float64)
    return values, chosen.slopes(arrays, gpu) / values[:, None]


def one_of_each(gpu: Gpu) -> tuple[Arrays, Gpu]:
    """The types of one kernel and one design."""
    return unflatten([jax.core.ShapedArray(shape, np.float32) for shape in SHAPES]), jax.tree.map(lambda _: NUMBER, gpu)


def _one_kernel(kernel: Arrays, gpu: Gpu, model: ModelFunction, warm: bool) -> Prediction:
    def at_its_clock(kernel: Arrays, gpu: Gpu) -> Prediction:
        result = model(kernel, gpu, warm)
        return result if isinstance(result, Prediction) else _from_cycles(result, context_of(kernel, gpu, warm))

    kernel = with_copies_of(gpu, kernel) if warm else kernel
    return within_power_limit(at_its_clock, kernel, gpu) if gpu.is_limited else at_its_clock(kernel, gpu)


def _from_cycles(cycles: Any, context: Context) -> Prediction:
    """The prediction of a model that gives no reasons: all its time is `base`, and only the clock answers for it."""
    if np.shape(cycles) != ():
        raise InputError(f"a model returns a Prediction, or the cycles of one kernel; not the shape {np.shape(cycles)}")
    kernel, gpu, _, occupancy, caches = context
    cycles = jnp.asarray(cycles, float)
    stack = {part: cycles * (part == "base") for part in STACK}
    return prediction(
        kernel, gpu, occupancy, caches.traffic, cycles, jnp.nan * cycles, stack, {}, {"clock": {"": cycles}}
    )
