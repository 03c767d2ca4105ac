"""A routine over batches. Each argument has the axes that the routine expects, after any number of batch axes, which
broadcast as in NumPy. The last batch axis is the native code's rows, and those before it are its columns."""

import math
import os
from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxpr_as_fun

from jaxmodel.compiled.conventions import own_conventions
from jaxmodel.compiled.loops import run_loops
from jaxmodel.compiled.routines import Recent, Routine

_JITTED = Recent()
_FEWEST_FOR_XLA = 64  # along an axis, which is padded to a power of two so that few shapes are compiled


def batch_axes(routine: Routine, arguments: Sequence[Any]) -> list[tuple[int, ...]]:
    return [x.shape[: x.ndim - like.ndim] for x, like in zip(arguments, routine.inputs, strict=True)]


def batch_shape(routine: Routine, arguments: Sequence[Any]) -> tuple[int, ...]:
    return np.broadcast_shapes(*set(batch_axes(routine, arguments)))


def is_native(routine: Routine) -> bool:
    return os.name == "posix" and routine.unrolled is not None


def run(routine: Routine, arguments: Sequence[Any], large: bool = False) -> list[np.ndarray]:
    """On concrete arrays. Work that is `large` repays optimised code, or an accelerator if JAX has one."""
    arguments = [np.asarray(x, like.dtype) for x, like in zip(arguments, routine.inputs, strict=True)]
    axes, shape = batch_axes(routine, arguments), batch_shape(routine, arguments)
    for argument, own, like in zip(arguments, axes, routine.inputs, strict=True):
        if argument.shape != own + like.shape:  # the native code would read past its end
            raise ValueError(f"expected arrays whose shape ends in {like.shape}, and not {argument.shape}")
    if 0 in shape or not routine.outputs:
        return [np.zeros(shape + like.shape, like.dtype) for like in routine.outputs]
    if not is_native(routine) or (large and jax.default_backend() != "cpu"):
        return _run_xla(routine, arguments, shape, large)
    tables = {number: _as_table(arguments[number], axes[number], shape) for number in routine.reads}
    address = routine.address(frozenset(number for number, table in tables.items() if len(table) > 1), large)
    results = run_loops(address, tables, math.prod(shape[-1:]), math.prod(shape[:-1]), routine.outputs)
    return [result.reshape(shape + like.shape) for result, like in zip(results, routine.outputs, strict=True)]


def _as_table(argument: np.ndarray, axes: tuple[int, ...], shape: tuple[int, ...]) -> np.ndarray:
    """[columns or 1, rows or 1, items]"""
    rows = math.prod(axes[-1:])
    if math.prod(axes[:-1]) == 1:
        return argument.reshape(1, rows, -1)
    items = argument.reshape(*axes, -1)
    return np.broadcast_to(items, shape[:-1] + items.shape[-2:]).reshape(-1, *items.shape[-2:])


@own_conventions()
def vectorized(routine: Routine, *arguments: Any) -> list[jax.Array]:
    """As ordinary JAX operations."""
    shape, function = batch_shape(routine, arguments), jaxpr_as_fun(routine.jaxpr)
    axes = [(1,) * (len(shape) - len(own)) + own for own in batch_axes(routine, arguments)]
    for axis, size in reversed(list(enumerate(shape))):
        function = jax.vmap(function, tuple(0 if own[axis] != 1 else None for own in axes), axis_size=size)
    typed = zip(arguments, axes, routine.inputs, strict=True)
    return function(*(jnp.asarray(x).reshape([n for n in own if n != 1] + [*like.shape]) for x, own, like in typed))


@own_conventions()
def _run_xla(routine: Routine, arguments: list[np.ndarray], shape: tuple[int, ...], large: bool) -> list[np.ndarray]:
    def padded(argument: np.ndarray, axes: tuple[int, ...]) -> np.ndarray:
        for axis, size in enumerate(axes):
            if size > 1:
                argument = argument.take(range(max(1 << (size - 1).bit_length(), _FEWEST_FOR_XLA)), axis, mode="clip")
        return argument

    options = {} if large else {"xla_backend_optimization_level": 0}
    jitted = _JITTED.get(
        (routine.identity, large), lambda: jax.jit(partial(vectorized, routine), compiler_options=options)
    )
    results = jitted(*map(padded, arguments, batch_axes(routine, arguments)))
    return [np.asarray(result)[tuple(map(slice, shape))] for result in results]
