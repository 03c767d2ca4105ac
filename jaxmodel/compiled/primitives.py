"""JAX's primitives on NumPy arrays. Each takes its operands, then those of the primitive's parameters that it names."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax.lax import GatherDimensionNumbers, GatherScatterMode
from numpy.lib.stride_tricks import sliding_window_view

Array = np.ndarray


def _broadcast_in_dim(x: Array, *, shape: tuple[int, ...], broadcast_dimensions: tuple[int, ...]) -> Array:
    sizes = [1] * len(shape)
    for axis, size in zip(broadcast_dimensions, x.shape, strict=True):
        sizes[axis] = size
    x = x.reshape(sizes)
    return x if x.shape == shape else np.broadcast_to(x, shape)


def _select_n(which: Array, *cases: Array) -> Array:
    return np.where(which, cases[1], cases[0]) if len(cases) == 2 else np.choose(which, cases)


def _div(x: Array, y: Array) -> Array:
    return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y  # integers round toward zero


def _slice(x: Array, *, start_indices: Any, limit_indices: Any, strides: Any) -> Array:
    return x[tuple(map(slice, start_indices, limit_indices, strides or [1] * x.ndim))]


def _dynamic_slice(x: Array, *starts: Array, slice_sizes: tuple[int, ...]) -> Array:
    return sliding_window_view(x, slice_sizes)[tuple(np.clip(starts, 0, np.subtract(x.shape, slice_sizes)))]


def _dynamic_update_slice(x: Array, update: Array, *starts: Array) -> Array:
    result = np.array(x)
    corner = np.clip(starts, 0, np.subtract(x.shape, update.shape))
    result[tuple(map(slice, corner, corner + update.shape))] = update
    return result


def _pad(x: Array, value: Array, *, padding_config: Any) -> Array:
    ends = [size + max(size - 1, 0) * gap for size, (_, _, gap) in zip(x.shape, padding_config, strict=True)]
    spaced = np.full(ends, value)
    spaced[tuple(slice(None, None, gap + 1) for _, _, gap in padding_config)] = x
    padded = np.pad(spaced, [(max(low, 0), max(high, 0)) for low, high, _ in padding_config], constant_values=value)
    return padded[tuple(slice(max(-low, 0), high if high < 0 else None) for low, high, _ in padding_config)]


def _iota(*, dtype: Any, shape: tuple[int, ...], dimension: int) -> Array:
    return _broadcast_in_dim(np.arange(shape[dimension], dtype=dtype), shape=shape, broadcast_dimensions=(dimension,))


def _gather(x: Array, indices: Array, *, dimension_numbers: Any, slice_sizes: Any, mode: Any, fill_value: Any) -> Array:
    """Picks among all windows of the slice's size. Starts are clamped, as in XLA."""
    numbers, batch = dimension_numbers, indices.shape[:-1]
    starts = [np.zeros(batch, np.intp)] * x.ndim
    inside = np.ones(batch, bool)
    for component, axis in enumerate(numbers.start_index_map):
        starts[axis] = np.minimum(np.maximum(indices[..., component], 0), x.shape[axis] - slice_sizes[axis])
        inside &= starts[axis] == indices[..., component]
    for axis, along in zip(numbers.operand_batching_dims, numbers.start_indices_batching_dims, strict=True):
        starts[axis] = _iota(dtype=np.intp, shape=batch, dimension=along)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    kept = tuple(size for axis, size in enumerate(slice_sizes) if axis not in dropped)
    picked = sliding_window_view(x, slice_sizes)[tuple(starts)].reshape(batch + kept)
    if mode == GatherScatterMode.FILL_OR_DROP:
        picked = np.where(inside.reshape(batch + (1,) * len(kept)), picked, x.dtype.type(fill_value))
    return np.moveaxis(picked, range(len(batch), picked.ndim), numbers.offset_dims)


def _targets(x: Array, indices: Array, updates: Array, dimension_numbers: Any, mode: Any) -> Array:
    """The flat position of each update of a scatter, found by the gather that undoes it; x.size if it is dropped."""
    numbers = GatherDimensionNumbers(*dimension_numbers)
    windows = iter(updates.shape[axis] for axis in numbers.offset_dims)
    dropped = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
    sizes = tuple(1 if axis in dropped else next(windows) for axis in range(x.ndim))
    mode = mode if mode == GatherScatterMode.CLIP else GatherScatterMode.FILL_OR_DROP
    positions = np.arange(x.size).reshape(x.shape)
    return _gather(positions, indices, dimension_numbers=numbers, slice_sizes=sizes, mode=mode, fill_value=x.size)


def _scatter(x: Array, indices: Array, updates: Array, *, dimension_numbers: Any, mode: Any) -> Array:
    result = np.resize(x, x.size + 1)
    result[_targets(x, indices, updates, dimension_numbers, mode)] = updates
    return result[:-1].reshape(x.shape)


def _scatter_add(x: Array, indices: Array, updates: Array, *, dimension_numbers: Any, mode: Any) -> Array:
    sums = np.bincount(
        _targets(x, indices, updates, dimension_numbers, mode).ravel(), updates.ravel(), minlength=x.size + 1
    )
    return x + sums[:-1].reshape(x.shape).astype(x.dtype)


def _dot_general(x: Array, y: Array, *, dimension_numbers: Any) -> Array:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_axes, y_axes = list(range(x.ndim)), list(range(x.ndim, x.ndim + y.ndim))
    for x_axis, y_axis in zip((*x_summed, *x_batch), (*y_summed, *y_batch), strict=True):
        y_axes[y_axis] = x_axis
    free = sorted(set(x_axes) ^ set(y_axes))
    return np.einsum(x, x_axes, y, y_axes, [*x_batch, *free])


def _special(name: str) -> Callable[[Array], Array]:
    def function(x: Array) -> Array:
        import scipy.special  # slow to import

        return getattr(scipy.special, name)(x)

    return function


ELEMENTWISE: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in ("add", "abs", "sign", "floor", "ceil", "sqrt", "cbrt", "square", "tanh")},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log1p")},
    "add_any": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _div,
    "rem": np.fmod,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "is_finite": np.isfinite,
    "pow": lambda x, y: np.power(x, y, dtype=x.dtype),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "clamp": lambda low, x, high: np.minimum(np.maximum(x, low), high),
    "select_n": _select_n,
    "erf": _special("erf"),
    "erfc": _special("erfc"),
    "lgamma": _special("gammaln"),
    "digamma": _special("digamma"),
}

PRIMITIVES: dict[str, Callable[..., Any]] = {
    **ELEMENTWISE,
    "integer_pow": lambda x, *, y: x**y,
    "round": lambda x, *, rounding_method: np.rint(x) if rounding_method else np.trunc(x + np.sign(x) / 2),
    "convert_element_type": lambda x, *, new_dtype: x.astype(new_dtype),
    "broadcast_in_dim": _broadcast_in_dim,
    "reshape": lambda x, *, new_sizes, dimensions: x.transpose(dimensions or range(x.ndim)).reshape(new_sizes),
    "squeeze": lambda x, *, dimensions: x.squeeze(dimensions),
    "transpose": lambda x, *, permutation: x.transpose(permutation),
    "rev": lambda x, *, dimensions: np.flip(x, dimensions),
    "concatenate": lambda *xs, dimension: np.concatenate(xs, dimension),
    "stack": lambda *xs, axis: np.stack(xs, axis),
    "unstack": lambda x, *, axis: list(np.moveaxis(x, axis, 0)),
    "split": lambda x, *, sizes, axis: np.split(x, np.cumsum(sizes)[:-1], axis),
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "dynamic_update_slice": _dynamic_update_slice,
    "pad": _pad,
    "iota": _iota,
    "gather": _gather,
    "scatter": _scatter,
    "scatter-add": _scatter_add,
    "dot_general": _dot_general,
    "reduce_sum": lambda x, *, axes: x.sum(axes, x.dtype),
    "reduce_prod": lambda x, *, axes: x.prod(axes, x.dtype),
    "reduce_max": lambda x, *, axes: x.max(axes),
    "reduce_min": lambda x, *, axes: x.min(axes),
    "reduce_and": lambda x, *, axes: np.bitwise_and.reduce(x, axes),
    "reduce_or": lambda x, *, axes: np.bitwise_or.reduce(x, axes),
    "argmax": lambda x, *, axes, index_dtype: x.argmax(*axes).astype(index_dtype),
    "argmin": lambda x, *, axes, index_dtype: x.argmin(*axes).astype(index_dtype),
    "cumsum": lambda x, *, axis, reverse: (
        np.flip(np.flip(x, axis).cumsum(axis, x.dtype), axis) if reverse else x.cumsum(axis, x.dtype)
    ),
}
