"""What JAX is doing around the model."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import jax


def is_concrete(tree: Any) -> bool:
    """Whether no JAX transformation is tracing these values."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


@contextmanager
def uncollected() -> Iterator[None]:
    """Tracing makes many objects that stay, and Python's collector would spend a quarter of the time on them."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


@contextmanager
def own_conventions() -> Iterator[None]:
    """Exempt the model from JAX's checks of a user's program. Also a decorator.

    A rate with no access is NaN by design, and the model broadcasts, mixes types and takes NumPy arrays.
    """
    with (
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
        jax.transfer_guard("allow"),
    ):
        yield
