"""A routine over batches as one JAX primitive, so that a user's `jit`, `vmap` and `grad` need not compile the model.

Each transformation turns the primitive into itself with another routine or more batch axes. On a CPU, XLA then calls
the native code; elsewhere it compiles the routine's own operations.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from jaxmodel.compiled.batches import batch_axes, batch_shape, is_native, run, vectorized
from jaxmodel.compiled.conventions import own_conventions
from jaxmodel.compiled.routines import Derivative, Routine

over_batches = Primitive("jaxmodel")
over_batches.multiple_results = True


@over_batches.def_impl
@own_conventions()
def _now(*arguments: Any, routine: Routine) -> list[jax.Array]:
    return jax.device_put(run(routine, arguments))


@over_batches.def_abstract_eval
def _types(*arguments: Any, routine: Routine) -> list[Any]:
    shape = batch_shape(routine, arguments)
    return [jax.core.ShapedArray(shape + like.shape, like.dtype) for like in routine.outputs]


def _batched(arguments: Sequence[Any], mapped: Sequence[int | None], routine: Routine) -> tuple[list, list[int]]:
    """The new axis goes before all the others."""
    inner = [len(own) - (axis is not None) for own, axis in zip(batch_axes(routine, arguments), mapped, strict=True)]
    moved = [
        x if axis is None else jnp.expand_dims(jnp.moveaxis(x, axis, 0), range(1, 1 + max(inner) - count))
        for x, axis, count in zip(arguments, mapped, inner, strict=True)
    ]
    return over_batches.bind(*moved, routine=routine), [0] * len(routine.outputs)


def _forward(arguments: Sequence[Any], changes: Sequence[Any], routine: Routine) -> tuple[list, list]:
    results = over_batches.bind(*arguments, routine=routine)
    moved = tuple(number for number, change in enumerate(changes) if not isinstance(change, ad.Zero))
    real = tuple(number for number, like in enumerate(routine.outputs) if like.dtype.kind == "f")
    derivative = routine.only(real).derivative(moved, forward=True)
    found = over_batches.bind(*arguments, *(changes[number] for number in moved), routine=derivative)
    unchanged = {number: ad.Zero(jax.typeof(result).to_tangent_aval()) for number, result in enumerate(results)}
    return results, list((unchanged | dict(zip(real, found, strict=True))).values())


def _transposed(weights: Sequence[Any], *arguments: Any, routine: Derivative) -> list:
    count, kept = len(routine.base.inputs), tuple(i for i, w in enumerate(weights) if not isinstance(w, ad.Zero))
    if not kept:
        return [None] * len(arguments)
    transposed = routine.only(kept).transposed()
    slopes = over_batches.bind(*arguments[:count], *(weights[number] for number in kept), routine=transposed)
    linear = zip(slopes, arguments[count:], strict=True)
    return [None] * count + [_summed_to(s, x.aval.shape) if ad.is_undefined_primal(x) else None for s, x in linear]


def _summed_to(slope: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    """Over the axes along which an argument of this shape was broadcast."""
    padded = (1,) * (slope.ndim - len(shape)) + shape
    return slope.sum([axis for axis, size in enumerate(padded) if size != slope.shape[axis]]).reshape(shape)


def _without_unused(is_used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    equation = rest[-1]  # newer releases of JAX pass its live inputs before it
    kept = tuple(number for number, used in enumerate(is_used) if used)
    if not kept:
        return [False] * len(equation.invars), None
    results, routine = [equation.outvars[number] for number in kept], equation.params["routine"].only(kept)
    return [True] * len(equation.invars), equation.replace(outvars=results, params={"routine": routine})


def _inlined(context: Any, *arguments: Any, routine: Routine) -> Any:
    return mlir.lower_fun(partial(vectorized, routine))(context, *arguments)


def _called_back(context: Any, *arguments: Any, routine: Routine) -> Any:
    """Not through `jax.pure_callback`, which takes milliseconds to put so many arrays on a device."""
    if not is_native(routine) or context.module_context.lowering_parameters.for_export:
        return _inlined(context, *arguments, routine=routine)

    def on_host(*given: np.ndarray) -> list[np.ndarray]:
        return [np.array(result, order="C") for result in run(routine, given)]

    types = context.avals_in, context.avals_out
    return mlir.emit_python_callback(
        context, on_host, None, arguments, *types, has_side_effect=False, returns_token=False
    )[0]


batching.primitive_batchers[over_batches] = _batched
ad.primitive_jvps[over_batches] = _forward
ad.primitive_transposes[over_batches] = _transposed
partial_eval.dce_rules[over_batches] = _without_unused
mlir.register_lowering(over_batches, _inlined)
mlir.register_lowering(over_batches, _called_back, platform="cpu", cacheable=False)
