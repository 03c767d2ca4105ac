"""The profile that a larger problem would have: more blocks like the traced ones, each on data of its own.

The larger grid is taken as copies of the traced one, in launch order. Blocks share data only within a copy. While a GPU
holds no more blocks than one copy has, the caches see what they saw; with c copies at once, each has 1/c of L2.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmodel.errors import InputError
from jaxmodel.profiles.profile import Kernel, Profile
from jaxmodel.profiles.schema import ANCHORS, BINS, BINS_AN_OCTAVE, TODAYS_ANCHOR, Arrays, Reuse

LARGEST_FACTOR = 10**6
_ROUNDS = 2  # of resident blocks, from which an SM's L1 is as full as it gets


def check_factor(factor: float) -> None:
    if not 1 <= factor <= LARGEST_FACTOR:
        raise InputError(f"--scale is {factor:g}; it must be from 1 to {LARGEST_FACTOR:,}")


def scaled(profile: Profile, factor: float) -> Profile:
    """Each grid's longest axis grows by `factor`, to a whole number of clusters."""
    check_factor(factor)
    if factor == 1:
        return profile
    kernels = tuple(_larger_kernel(kernel, factor) for kernel in profile.kernels)
    blocks = np.array([kernel.launch.blocks for kernel in kernels], float)
    return Profile(_larger_arrays(profile.arrays, blocks / np.asarray(profile.arrays.grid.blocks)), kernels)


def _larger_kernel(kernel: Kernel, factor: float) -> Kernel:
    launch, grid = kernel.launch, list(kernel.launch.grid)
    axis = int(np.argmax(grid))
    unit = int(np.gcd(grid[axis], launch.cluster))
    length = unit * round(grid[axis] * factor / unit)
    growth, grid[axis] = length / grid[axis], length
    return replace(
        kernel,
        launch=replace(launch, grid=(grid[0], grid[1], grid[2])),
        warp_instructions=round(kernel.warp_instructions * growth),
        thread_instructions=round(kernel.thread_instructions * growth),
    )


def _larger_arrays(arrays: Arrays, growth: NDArray) -> Arrays:
    """Whatever is counted over the grid grows with it. Atomics keep their addresses, as a histogram's do."""

    def grown(group: Any, *but: str) -> Any:
        return group._replace(
            **{name: _times(getattr(group, name), growth) for name in group._fields if name not in but}
        )

    grid = arrays.grid
    return arrays._replace(
        grid=grid._replace(blocks=_times(grid.blocks, growth).round(), traced=_times(grid.traced, 1 / growth)),
        demand=grown(arrays.demand, "code_bytes", "code_runs"),
        stores=grown(arrays.stores),
        atomics=grown(arrays.atomics),
        hotspots=grown(arrays.hotspots, "stall"),
        reuse=_larger_reuse(arrays.reuse, np.asarray(grid.blocks), growth),
    )


def _larger_reuse(reuse: Reuse, blocks: NDArray, growth: NDArray) -> Reuse:
    """New anchors for the larger grid, each read off the traced anchors that are most like it.

    An SM of the larger grid is like one of fewer SMs of the traced grid, which then gets as many blocks or is full.
    """
    from jaxmodel.profiles.reuse.anchors import anchor_sms  # with the profiler, which --scale 1 does not need

    blocks, growth, resident = blocks[:, None], growth[:, None], np.asarray(reuse.resident)
    most = resident[:, TODAYS_ANCHOR, None]
    sms = anchor_sms(np.round(blocks * growth)[:, 0], most[:, 0])
    in_flight = np.minimum(sms * np.maximum(resident, most), blocks * growth)
    like_sms = np.minimum(sms, np.maximum(sms / growth, blocks / (_ROUNDS * most)))
    copies = np.maximum(in_flight / blocks, 1)  # on the chip at once
    growth = growth[:, 0]

    def all_copies(table: NDArray) -> NDArray:
        """What a launch finds in L2, and leaves there, is divided among all its copies."""
        return _with_less_room(table, growth, 1)

    waits = _with_less_room(_at_anchors(reuse.waits, reuse.sms, like_sms), copies, 3)
    l2 = _with_less_room(_at_anchors(reuse.l2, reuse.in_flight, in_flight), copies, 3)
    l1 = _at_anchors(reuse.l1, reuse.sms, like_sms)
    uncopied = all_copies(reuse.uncopied)
    return reuse._replace(
        sms=sms.astype(np.float32),
        in_flight=in_flight.astype(np.float32),
        l1=np.concatenate([_times(l1[..., :-1], growth), l1[..., -1:]], axis=-1),
        l2=_times(l2, growth),
        waits=waits,
        joined=_at_anchors(reuse.joined, reuse.in_flight, in_flight),
        footprint=_times(reuse.footprint, growth),
        partial_sectors=_times(reuse.partial_sectors, growth),
        warm=all_copies(reuse.warm),
        left_dirty=_times(all_copies(reuse.left_dirty), growth),
        carried=_times(all_copies(reuse.carried), growth),
        uncopied=np.concatenate([uncopied[..., :1], _times(uncopied[..., 1:], growth)], axis=-1),
    )


def _along(values: NDArray, like: NDArray) -> NDArray:
    """`values`, whose axes are the first of `like`, ready to broadcast against it."""
    return values.reshape(values.shape + (1,) * (np.ndim(like) - values.ndim))


def _times(counts: NDArray, factors: NDArray) -> NDArray:
    return (np.asarray(counts) * _along(factors, counts)).astype(np.float32)


def _between(table: NDArray, position: NDArray, axis: int) -> NDArray:
    """The table at fractional positions along an axis."""
    index = np.minimum(position.astype(int), table.shape[axis] - 2)
    low, high = (np.take_along_axis(table, _along(index + step, table), axis) for step in (0, 1))
    return low + (high - low) * _along((position - index).astype(np.float32), table)


def _at_anchors(table: NDArray, anchors: NDArray, wanted: NDArray) -> NDArray:
    """[kernels, ANCHORS, ...] interpolated in the logarithm of the anchors, and clamped at their ends."""
    logs = np.log(np.asarray(anchors, float))[:, None, :]
    steps = (np.log(wanted)[..., None] - logs[..., :-1]) / np.maximum(np.diff(logs), 1e-6)
    return _between(np.asarray(table), np.minimum(steps.clip(0, 1).sum(-1), ANCHORS - 1), 1)


def _with_less_room(table: NDArray, sharers: NDArray, axis: int) -> NDArray:
    """A capacity table, for a cache of which one copy gets 1 / `sharers`. What misses in any cache stays."""
    shift = BINS_AN_OCTAVE * np.log2(sharers).reshape(sharers.shape + (1,) * (axis + 1 - sharers.ndim))
    bins = np.arange(BINS)
    return _between(np.asarray(table), np.where(bins < BINS - 1, np.maximum(bins - shift, 0), bins), axis)
