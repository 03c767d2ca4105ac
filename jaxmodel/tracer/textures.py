"""An array that a kernel takes as a `cudaTextureObject_t` or a `cudaSurfaceObject_t`."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer.machine.textures import Texture
from jaxmodel.tracer.memory import GlobalMemory

ADDRESS_MODES = ("wrap", "clamp", "mirror", "border")


@dataclass(frozen=True)
class TextureArgument:
    array: np.ndarray
    texture: Texture  # all but its address


def texture(
    array: np.ndarray,
    *,
    channels: int = 1,
    linear: bool = False,
    address: Literal["wrap", "clamp", "mirror", "border"] = "clamp",
    normalized_coordinates: bool = False,
    normalized_values: bool = False,
) -> TextureArgument:
    """An argument of `trace` that the kernel takes as a texture or surface object.

    Args:
        array: Indexed [x], [y, x] or [z or layer, y, x], and then by channel if there are several.
        channels: 1, 2 or 4.
        linear: Whether fetches blend the neighbouring texels.
        address: What lies outside the array. Only normalized coordinates wrap or mirror. The border is 0.
        normalized_coordinates: Whether coordinates run from 0 to 1.
        normalized_values: Whether integers are read as fractions of their largest value.
    """
    is_array = isinstance(array, np.ndarray)
    if not is_array or array.dtype.kind not in "iuf" or array.itemsize > 4 or not array.flags.c_contiguous:
        raise InputError("a texture takes an array of integers or floats of up to 32 bits, in C order")
    lengths = array.shape[: array.ndim - (channels > 1)]
    if channels not in (1, 2, 4) or not 1 <= len(lengths) <= 3 or not 0 < array.size == channels * np.prod(lengths):
        raise InputError(
            f"a texture has 1 to 3 axes, and then one for its 2 or 4 channels; not {array.shape} with {channels}"
        )
    if address not in ADDRESS_MODES:
        raise InputError(f"a texture's address mode is one of {', '.join(ADDRESS_MODES)}; not {address!r}")
    if linear and array.dtype.kind != "f" and not normalized_values:
        raise InputError("a texture of integers can be blended only with normalized_values")
    (width, height, depth, *_), mode = (*lengths[::-1], 1, 1), ADDRESS_MODES.index(address)
    flags = normalized_coordinates, normalized_values, linear
    pitch = width * channels * array.itemsize
    return TextureArgument(array, Texture(0, (width, height, depth), pitch, array.dtype, channels, *flags, (mode,) * 3))


def bind(arguments: list[Any], memory: GlobalMemory) -> tuple[list[Any], dict[int, Texture]]:
    """The arguments with a handle in place of each texture, also within structs; and the textures by handle."""
    bound: dict[int, Texture] = {}
    return [_with_handles(value, number, memory, bound) for number, value in enumerate(arguments, 1)], bound


def _with_handles(value: Any, number: int, memory: GlobalMemory, bound: dict[int, Texture]) -> Any:
    if isinstance(value, tuple):
        return tuple(_with_handles(field, number, memory, bound) for field in value)
    if not isinstance(value, TextureArgument):
        return value
    memory.place([(f"argument {number}", value.array)])
    bound[len(bound) + 1] = replace(value.texture, address=memory.address(value.array))
    return np.uint64(len(bound))
