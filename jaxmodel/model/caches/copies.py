"""Whether copies from the host leave their data in L2."""

import jax.numpy as jnp

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.profiles.schema import Arrays


def with_copies_of(gpu: Gpu, arrays: Arrays) -> Arrays:
    """The kernels' arrays with the warm tables that `l2.copies` chooses."""
    reuse, bypass = arrays.reuse, jnp.asarray(gpu["l2.copies"])[..., None] > 0.5
    warm = jnp.where(bypass, reuse.uncopied[..., 0], reuse.warm)
    carried = jnp.where(bypass[..., None], reuse.uncopied[..., 1:], reuse.carried)
    return arrays._replace(reuse=reuse._replace(warm=warm, carried=carried))
