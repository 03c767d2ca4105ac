"""The arrays of a profile. Shapes are those of one kernel; counts cover its whole grid.

A capacity table holds, at index k, what misses in a fully associative LRU cache of 2^(k / BINS_AN_OCTAVE) lines. Its
last entry is what misses in any cache.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxmodel.profiles.critical_path.intervals import Intervals

Array = Any  # NumPy on the host, JAX in a model

BINS_AN_OCTAVE = 4
BINS = 26 * BINS_AN_OCTAVE
ANCHORS = 3  # of SM counts, and of resident blocks
LINE_SIZES = (32, 64, 128, 256, 512)
SUBCORE_COUNTS = (1, 2, 4, 8)
STRETCHES = 16  # of the grid, in launch order
STAGES = 6  # of a block's life
DEALT_SMS = 256
HOTSPOTS = 32

# The last axes of the capacity tables.
L1_FIELDS = ("load", "store", "local_load", "local_store", "wait")
L2_FIELDS = ("own_fetched", "other_fetched", "read_missed", "atomic_missed", "dirtied")
WAIT_FIELDS = ("first_on_sm", "any")
# Dirty sectors: as a launch starts; of those, what it stores again while they are still dirty, once by L2's lines and
# once by the lines' worth of room for dirty data; and as it ends. These tables count what is held, not what misses.
CARRIED_FIELDS = ("inherited", "overwritten", "overwritten_by_room", "left")


class Grid(NamedTuple):
    blocks: Array
    cluster: Array  # blocks that must run at once, each on an SM of its own
    warps: Array  # a block
    registers: Array  # a thread
    shared_bytes: Array  # a block
    subcore_skew: Array  # [SUBCORE_COUNTS] instructions of a block's busiest sub-core, over those of equal warps
    warp_balance: Array  # a block's mean warp over its longest, in instructions
    barrier_balance: Array  # a warp's instructions over those of the longest between each two barriers
    stages: Array  # [3, STAGES] shares of a block's wavefronts, reads from L2, and writes
    work_spread: Array  # standard deviation of the instructions of neighbouring blocks, over the mean block's
    dealt: Array  # [DEALT_SMS] by SM count: the busiest SM's first blocks, in mean blocks each
    work_before: Array  # [STRETCHES] share of the work launched before each stretch's longest block
    longest: Array  # [STRETCHES] that block's path: 0 for the mean block, 1 for the grid's longest


class Demand(NamedTuple):
    instructions: Array
    pipes: Array  # [PIPES] slots
    variants: Array  # [PIPES] of those, the slots with a rate of their own: BF16, DMMA, FP32 sums, 64-bit conversions
    async_tensor: Array  # the tensor slots that warp groups issue
    bank_conflicts: Array  # extra cycles to read registers
    wavefronts: Array  # of global and local requests
    shared_wavefronts: Array  # [BANK_COUNTS]
    single_wavefronts: Array  # load-store instructions that need one wavefront at most
    requests: Array  # [Access]
    lines: Array  # [Access]
    sectors: Array  # [Access]
    read_only_sectors: Array  # of those that loads ask L1 for, the ones marked as read-only
    host_sectors: Array  # [2] of `sectors`, those in the host's pinned memory: loaded, and stored or atomic
    masked_lines: Array  # lines of stores that need a byte mask: narrow ones, and those that leave gaps
    partial_sectors: Array  # sectors that a store writes in part
    atomic_operations: Array  # sectors, and lanes that repeat an address
    hottest_line: Array  # atomic operations on one line
    atomic_norm: Array  # root of the sum, over lines, of their squared operations
    code_bytes: Array


class Paths(NamedTuple):
    """How often each of COSTS lies on a lone block's critical path, at a few corners of latency space."""

    mean: Array  # [corners, COSTS]
    longest: Array  # [corners, COSTS]
    waits: Array  # [2] memory waits of the mean and of the longest block, when memory is slow
    in_phase: Array  # share of those that all the warps of a block sit out together
    warp_instructions: Array  # of the longest warp


class Reuse(NamedTuple):
    sms: Array  # [ANCHORS]
    resident: Array  # [ANCHORS] most blocks on an SM
    in_flight: Array  # [ANCHORS] blocks on the chip
    l1: Array  # [sms, resident, BINS, L1_FIELDS] sectors that miss; the share of waits with a sector that does
    l2: Array  # [in_flight, fetch of 32 or 64 bytes, BINS, L2_FIELDS] sectors
    waits: Array  # [sms, resident, BINS, WAIT_FIELDS] share of waits with a sector that misses L2
    wait_lines: Array  # mean logarithm of the independent lines that a wait on DRAM awaits
    joined: Array  # [in_flight] share of the waits on DRAM whose fetch another block began
    worst_misses: Array  # waits beyond L1 of the grid's worst warp, over those of a typical block's worst
    footprint: Array  # [LINE_SIZES] bytes
    partial_sectors: Array  # written in part and never read, so filled from DRAM when evicted
    warm: Array  # [BINS] share of first reads that still miss after the application's earlier kernels and copies
    left_dirty: Array  # [BINS] sectors that are dirty at the end, if L2 began empty and all of it may be dirty
    carried: Array  # [BINS, CARRIED_FIELDS] likewise, after the application's earlier kernels and copies
    uncopied: Array  # [BINS, 1 + CARRIED_FIELDS] `warm` and `carried`, if copies pass L2 by


class Hotspots(NamedTuple):
    """The costliest instructions; `Kernel.hotspots` names them. Curves have one entry an octave of capacity."""

    executions: Array  # [HOTSPOTS] 0 for an unused row
    stall: Array  # share of a typical block's critical path that waits on it
    requests: Array
    sectors: Array
    bytes: Array  # that its lanes asked for
    wavefronts: Array  # in L1, or in 32 banks of shared memory
    l1_missed: Array  # [HOTSPOTS, octaves] sectors
    l2_missed: Array  # [HOTSPOTS, octaves] sectors


class Arrays(NamedTuple):
    grid: Grid
    demand: Demand
    paths: Paths
    reuse: Reuse
    hotspots: Hotspots
    intervals: Intervals


def flatten(arrays: Arrays) -> list[np.ndarray]:
    return [np.asarray(leaf, np.float32) for group in arrays for leaf in group]


def unflatten(leaves: list[Array]) -> Arrays:
    remaining = iter(leaves)
    return Arrays(*(group(*(next(remaining) for _ in group._fields)) for group in Arrays.__annotations__.values()))
