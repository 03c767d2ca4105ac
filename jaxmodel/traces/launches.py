"""What a launch may be, and how its blocks are numbered."""

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.traces import limits
from jaxmodel.traces.schema import LANES, Launch


def checked(launch: Launch, source: str) -> Launch:
    if launch.blocks > limits.BLOCKS or not all(
        0 < n <= most for n, most in zip(launch.grid, limits.GRID, strict=True)
    ):
        fault = f"a grid of {launch.grid} is outside the limits: 1 to {limits.GRID}, and {limits.BLOCKS:,} blocks"
    elif min(launch.block) < 1 or launch.threads > limits.BLOCK_THREADS:
        fault = f"a block of {launch.block} is outside the limits: 1 to {limits.BLOCK_THREADS} threads"
    elif not 0 <= launch.registers <= limits.REGISTERS:
        fault = f"{launch.registers} registers a thread are outside the limits: 0 to {limits.REGISTERS}"
    elif not 0 <= launch.shared_bytes <= limits.SHARED_BYTES:
        fault = f"{launch.shared_bytes} bytes of shared memory are outside the limits: 0 to {limits.SHARED_BYTES:,}"
    else:
        return launch
    raise InputError(f"{source}: {fault}")


def warps_per_block(launch: Launch) -> int:
    return -(-launch.threads // LANES)


def linear_blocks(coordinates: np.ndarray, launch: Launch) -> np.ndarray:
    """[n, 3] block coordinates as block numbers, x fastest."""
    if ((coordinates < 0) | (coordinates >= launch.grid)).any():
        raise ValueError(f"the block is outside the grid {launch.grid}")
    x, y, z = coordinates.T
    return x + launch.grid[0] * (y + launch.grid[1] * z)


def checked_warps(warps: np.ndarray, launch: Launch) -> np.ndarray:
    if ((warps < 0) | (warps >= warps_per_block(launch))).any():
        raise ValueError(f"a block of {launch.threads} threads has no such warp")
    return warps
