"""Loops over NumPy arrays, written in plain Python and run as native code. `translation.py` says how much of Python."""

import ctypes
from array import array
from collections.abc import Callable, Iterator
from functools import cache, wraps
from itertools import count
from typing import Any, TypeVar

import numpy as np

from jaxmodel.native.arrays import View
from jaxmodel.native.flow import define
from jaxmodel.native.linking import address_by_key
from jaxmodel.native.storage import Array
from jaxmodel.native.translation import Faults, inlined
from jaxmodel.native.values import I32, I64, U64, Value, as_value, constant

F = TypeVar("F", bound=Callable[..., Any])

# They take a quarter of the time of `-O1`, whose code is at most a tenth quicker.
_PASSES = "sroa", "simplify_cfg", "loop_rotate", "loop_unroll", "instruction_combine", "simplify_cfg"


def native(function: F) -> F:
    """Compile `function` when it is first called with each set of types. It runs outside Python's lock.

    It takes integers, None, contiguous arrays and named tuples of those. It allocates nothing, and may return integers.
    """

    @wraps(function)
    def call(*arguments: Any) -> Any:
        words = array("q")
        run, faults, results = _compiled(function, _flatten(arguments, words))
        words.frombytes(bytes(8 * results))
        if fault := run(words.buffer_info()[0]):
            raise faults.errors[fault - 1]()
        return tuple(words[-results:]) if results > 1 else words[-1] if results else None

    return call  # type: ignore[return-value]


def _flatten(items: tuple, words: array) -> tuple:
    """Append a word for each integer and array, and return their types."""
    types: list[Any] = [type(items)]
    for item in items:
        if isinstance(item, np.ndarray):
            words.append(id(item))
            types.append((item.dtype, item.ndim, item.flags.c_contiguous))
        elif isinstance(item, tuple):
            types.append(_flatten(item, words))
        elif item is None:
            types.append(None)
        else:
            words.append(item)
            types.append(int)
    return tuple(types)


def _unflatten(kind: Any, words: Iterator[Value]) -> Any:
    if kind in (int, None):
        return kind and next(words)
    if isinstance(kind[0], np.dtype):
        dtype, dimensions, is_contiguous = kind
        if not is_contiguous:
            raise TypeError("native code needs contiguous arrays")
        return View.of_ndarray(next(words).astype(U64), dtype, dimensions)
    items = [_unflatten(item, words) for item in kind[1:]]
    return items if kind[0] is tuple else kind[0](*items)


@cache
def _compiled(function: Callable[..., Any], types: tuple) -> tuple[Callable[[int], int], Faults, int]:
    faults, results = Faults(function.__name__), list[Value]()

    def write(address: Value) -> Value:
        words, places = Array(address, I64), count()
        with faults.caught():
            result = inlined(function, _unflatten(types, (words[place] for place in places)), faults)
        results.extend(() if result is None else result if isinstance(result, tuple) else (result,))
        for value, place in zip(results, places, strict=False):
            words[place] = as_value(value, I64).astype(I64)
        return constant(0, I32)

    written = define(write, [(U64, 1)])
    address = address_by_key(written.symbol, lambda: written, optimised=True, passes=_PASSES)
    return ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_uint64)(address), faults, len(results)
