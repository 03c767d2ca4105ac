"""A model over all the kernels of a profile."""

from collections.abc import Callable

import jax
import numpy as np

from jaxmodel.compiled import in_batches, is_concrete, persistent_jit
from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.copies import with_copies_of
from jaxmodel.model.default import default_model
from jaxmodel.model.gcom import gcom_model
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.ppt_gpu import ppt_gpu_model
from jaxmodel.model.prediction import Prediction
from jaxmodel.profiles.schema import Arrays

MODELS: dict[str, Callable[[Arrays, Gpu, bool], Prediction]] = {
    "default": default_model,
    "gcom": gcom_model,
    "ppt-gpu": ppt_gpu_model,
}


def predict(profile: ProfileLike, gpu: GpuLike, model: str = "default", warm: bool = False) -> Prediction:
    """Each kernel's time on this GPU, and why. Pure: it works under `jit`, `vmap` and `grad`.

    Caches start empty for each kernel, unless `warm` keeps L2 from one launch of an application to the next.
    A parameter is one number, or an array with one for each kernel.
    """
    if model not in MODELS:
        raise InputError(f"unknown model {model!r}: choose one of {', '.join(MODELS)}")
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


def _over_kernels(arrays: Arrays, gpu: Gpu, model: str = "default", warm: bool = False) -> Prediction:
    arrays = with_copies_of(gpu, arrays) if warm else arrays
    axes = jax.tree.map(lambda leaf: 0 if np.ndim(leaf) else None, gpu)
    return jax.vmap(lambda kernel, own: MODELS[model](kernel, own, warm), (0, axes))(arrays, gpu)


# On a profile's arrays alone, so that other kernels need no new compilation.
evaluate = persistent_jit(_over_kernels, static_argnames=("model", "warm"), quick=True)
