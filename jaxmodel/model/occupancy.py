"""How many blocks an SM holds, and how much L1 that leaves."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KIB
from jaxmodel.model.smooth import floor, maximum, snap
from jaxmodel.profiles.isa.opcodes import PIPES
from jaxmodel.profiles.schema import Arrays

# Why a kernel cannot launch, by the key that is too small. `Prediction.refusal` indexes this.
REFUSALS = ("", "sm.max_warps", "sm.registers", "shared.max_size", "pipes.tensor.lanes", "capability")

# What can limit occupancy. `Prediction.occupancy_limits` gives the resident blocks that each allows.
OCCUPANCY_LIMITS = ("sm.max_blocks", "sm.max_warps", "sm.registers", "shared.max_size")

# Time answers these in steps: a wave, a resident block or a carve-out comes or goes.
STEPPED_KEYS = ("sms", "sm.subcores", *OCCUPANCY_LIMITS, "shared.carveout")

_REGISTER_UNIT = 256
_CARVEOUTS = KIB * np.array([0, 8, 16, 32, 64, 100, 132, 164, 196, 228])
_UNLIMITED = 1e6
MOST_SHARED_BEFORE_VOLTA = 48 * KIB  # a block


class Occupancy(NamedTuple):
    resident: Array  # blocks; 1 where the kernel is refused
    limits: dict[str, Array]
    refusal: Array
    l1_size: Array  # bytes


def occupancy(kernel: Arrays, gpu: Gpu) -> Occupancy:
    """As CUDA computes it. With w warps a block, and up(x, k) and down(x, k) rounding to a multiple of k:

    resident = min(max_blocks, max_warps / w, down(registers / up(32 regs, 256), subcores) / w, shared / up(bytes))

    From capability 8.0 a block reserves 1 KiB more, and before 7.0 it may have 48 KiB at most. L1 is what the smallest
    sufficient carve-out leaves. A "packed" `sm.allocation` only rounds a thread's registers up to a multiple of 4.
    """
    grid, capability, packed = kernel.grid, gpu["capability"], gpu["sm.allocation"] > 0.5
    subcores = jnp.where(packed, 1, gpu["sm.subcores"])
    warp_registers = _round_up(32 * jnp.maximum(grid.registers, 1), jnp.where(packed, 32 * 4, _REGISTER_UNIT))
    most_shared = jnp.minimum(gpu["shared.max_size"], gpu["l1.size"])
    forced = gpu["shared.carveout"] > 0
    shared = jnp.where(forced, jnp.minimum(gpu["shared.carveout"], most_shared), most_shared)
    block_shared = jnp.where(
        capability >= 80, _round_up(grid.shared_bytes, 128) + KIB, _round_up(grid.shared_bytes, 256)
    )
    block_shared = jnp.where(packed, grid.shared_bytes, block_shared)
    by_shared = floor(shared / jnp.maximum(block_shared, 1))
    allowed = (
        jnp.asarray(gpu["sm.max_blocks"]),
        floor(gpu["sm.max_warps"] / grid.warps),
        floor(floor(gpu["sm.registers"] / warp_registers / subcores) * subcores / grid.warps),
        # A kernel that asks for no shared memory runs without any, reserve included.
        jnp.where((block_shared == 0) | (grid.shared_bytes == 0) & (by_shared < 1), _UNLIMITED, by_shared),
    )
    limits = dict(zip(OCCUPANCY_LIMITS, allowed, strict=True))
    resident = -maximum([-limit for limit in allowed])

    lacking = {key: limits[key] < 1 for key in OCCUPANCY_LIMITS[1:]}
    lacking["pipes.tensor.lanes"] = (kernel.demand.pipes[PIPES.index("tensor")] > 0) & (gpu["pipes.tensor.lanes"] == 0)
    lacking["capability"] = (capability < 70) & (grid.shared_bytes > MOST_SHARED_BEFORE_VOLTA) & jnp.logical_not(packed)
    refusal = jnp.stack([jnp.where(lacks, REFUSALS.index(key), 0) for key, lacks in lacking.items()]).max()

    resident = jnp.where(resident >= 1, resident, 1)
    chosen = _carveout(resident * block_shared, capability)
    carveout = jnp.where(forced | (capability < 70), shared, jnp.minimum(chosen, shared))
    return Occupancy(resident, limits, refusal, gpu["l1.size"] - carveout)


def _round_up(x: Array, unit: Array | int) -> Array:
    return jnp.ceil(x / unit) * unit


def _carveout(needed: Array, capability: Array) -> Array:
    """Turing offers nothing below 32 KiB. Past the largest real size, the steps of 32 KiB go on."""
    needed = jnp.where(capability == 75, jnp.maximum(needed, 32 * KIB), needed)
    size = _CARVEOUTS[-1] + _round_up(needed - _CARVEOUTS[-1], 32 * KIB)
    for option in _CARVEOUTS[::-1]:
        size = jnp.where(needed <= option, option, size)
    return snap(size, needed)
