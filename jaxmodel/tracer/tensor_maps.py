"""An array that a kernel takes as a `CUtensorMap`, for TMA."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer.machine.tensor_maps import ELEMENTS, MOST_AXES, encode
from jaxmodel.tracer.memory import GlobalMemory


@dataclass(frozen=True)
class TensorMapArgument:
    array: np.ndarray
    box: tuple[int, ...]
    swizzle: int
    nan_fill: bool

    def encoded(self, memory: GlobalMemory | None) -> bytes:
        array, dtypes = self.array, [element.dtype for element in ELEMENTS]
        element = dtypes.index(array.dtype if array.dtype in dtypes else np.dtype(f"u{array.itemsize}"))
        shapes = array.shape[::-1], array.strides[-2::-1], self.box[::-1], [1] * array.ndim
        return encode(memory.address(array) if memory else 0, element, *shapes, self.swizzle, self.nan_fill)


def tensor_map(array: np.ndarray, box: Sequence[int], *, swizzle: int = 0, nan_fill: bool = False) -> TensorMapArgument:
    """An argument of `trace` that the kernel takes as a `CUtensorMap`, by value or through a pointer.

    Args:
        array: Of 1 to 5 axes, the last of them contiguous. The kernel's first coordinate runs along that one.
        box: The shape of the tile that one copy moves, with its axes in the array's order.
        swizzle: 0 for none, or 32, 64 or 128 bytes.
        nan_fill: Whether elements outside the array load as NaN, and not as 0.
    """
    is_array = isinstance(array, np.ndarray) and array.itemsize in (1, 2, 4, 8)
    if not is_array or not 1 <= array.ndim <= MOST_AXES or array.strides[-1] != array.itemsize:
        raise InputError(f"a tensor map takes an array of numbers with 1 to {MOST_AXES} axes, the last one contiguous")
    sides = np.atleast_1d(box)
    if sides.shape != (array.ndim,) or sides.dtype.kind not in "iu":
        raise InputError(f"a tensor map's box needs a whole number for each axis of {array.shape}, not {box}")
    argument = TensorMapArgument(array, tuple(sides.tolist()), swizzle, bool(nan_fill))
    try:
        argument.encoded(None)
    except ValueError as error:
        raise InputError(f"a tensor map of a {array.shape} array of {array.dtype}: {error}") from None
    return argument
