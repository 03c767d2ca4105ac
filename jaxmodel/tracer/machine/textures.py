"""Textures and surfaces, as the host describes them."""

from dataclasses import dataclass

import numpy as np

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
