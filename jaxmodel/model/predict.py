"""A model over all the kernels of a profile."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxmodel.compiled import in_batches, is_concrete, persistent_jit, pinned, unpinned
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
from jaxmodel.profiles.schema import Arrays

ModelFunction = Callable[[Arrays, Gpu, bool], Prediction | jax.Array]
ModelLike = str | ModelFunction

MODELS: dict[str, ModelFunction] = {"default": Model(), "gcom": gcom_model, "ppt-gpu": ppt_gpu_model}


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
    if not is_concrete((profile.arrays, gpu)):
        return evaluate(profile.arrays, gpu, model, warm)
    count = len(profile.arrays.grid.blocks)
    if not count:
        raise InputError("the profile holds no kernel")
    if odd := [key for key, value in gpu.parameters.items() if np.shape(value) not in ((), (1,), (count,))]:
        raise InputError(f"{odd[0]} must be one number, or one for each kernel; for several designs use sweep or vmap")
    each = jax.tree.map(lambda leaf: np.broadcast_to(np.asarray(leaf, np.float32), count), gpu)
    return jax.device_put(in_batches(lambda rows: evaluate(*rows, model, warm), (profile.arrays, each)))


def _over_kernels(arrays: Arrays, gpu: Gpu, model: ModelFunction, warm: bool) -> Prediction:
    arrays = with_copies_of(gpu, arrays) if warm else arrays
    axes = jax.tree.map(lambda leaf: 0 if np.ndim(leaf) else None, gpu)

    def one(kernel: Arrays, gpu: Gpu) -> Prediction:
        result = model(kernel, gpu, warm)
        return result if isinstance(result, Prediction) else _from_cycles(result, context_of(kernel, gpu, warm))

    return jax.vmap(partial(within_power_limit, one) if gpu.is_limited else one, (0, axes))(arrays, gpu)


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


# On a profile's arrays alone, so that other kernels need no new compilation.
evaluate = persistent_jit(_over_kernels, static_argnames=("model", "warm"), quick=True)
