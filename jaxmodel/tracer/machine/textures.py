"""Textures and surfaces, as the host describes them."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from jaxmodel.tracer.machine.state import layout

WRAP, CLAMP, MIRROR, BORDER = range(4)  # as cudaTextureAddressMode numbers them


@dataclass(frozen=True)
class Texture:
    """A texture or a surface: rows of texels in global memory."""

    address: int
    shape: tuple[int, int, int]  # width, height, and depth or layers
    pitch: int  # bytes a row
    dtype: np.dtype  # of one channel
    channels: int = 1
    normalized_coordinates: bool = False
    normalized_values: bool = False  # integers are read as fractions of their largest
    linear: bool = False  # the filter
    address_modes: tuple[int, int, int] = (CLAMP, CLAMP, CLAMP)
    border: tuple[float, float, float, float] = (0, 0, 0, 0)


# A texture, as the native code reads it. The table of these is indexed by handle; a row without channels is unused.
DESCRIPTOR = layout(
    start="u8",
    pitch="u8",
    shape=("i4", 3),
    channel_bytes="u4",
    kind="u4",  # NumPy's letter
    channels="u4",
    normalized_coordinates="u4",
    normalized_values="u4",
    linear="u4",
    address_modes=("u4", 3),
    border=("f4", 4),
)


def descriptors(textures: Mapping[int, Texture]) -> np.ndarray:
    table = np.zeros(max(textures, default=0) + 1, DESCRIPTOR)
    for handle, texture in textures.items():
        dtype = np.dtype(texture.dtype)
        fields = vars(texture) | {"start": texture.address, "channel_bytes": dtype.itemsize, "kind": ord(dtype.kind)}
        fields["shape"] = [max(length, 1) for length in texture.shape]
        table[handle] = tuple(fields[name] for name in DESCRIPTOR.names or ())
    return table
