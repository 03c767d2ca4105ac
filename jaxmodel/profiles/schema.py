"""The arrays of a profile. Each is one number for a kernel, or has the shape that it is annotated with.
Counts cover its whole grid.

A capacity table holds, at index k, what misses in a fully associative LRU cache of 2^(k / BINS_AN_OCTAVE) lines. Its
last entry is what misses in any cache.
"""

from typing import Annotated, Any, NamedTuple

import numpy as np

from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS
from jaxmodel.profiles.demand.coalescing import BANK_COUNTS
from jaxmodel.profiles.isa.opcodes import PIPES, Access

Array = Any  # NumPy on the host, JAX in a model

OCTAVES, BINS_AN_OCTAVE = 26, 4
BINS = OCTAVES * BINS_AN_OCTAVE
ANCHORS = 4  # of SM counts, and of resident blocks
TODAYS_ANCHOR = 2  # the one that is like the largest GPUs built so far; the next lies well beyond them
LINE_SIZES = (32, 64, 128, 256, 512)
SUBCORE_COUNTS = (1, 2, 4, 8)
STRETCHES = 16  # of the grid, in launch order
STAGES = 6  # of a block's life
HOTSPOTS = 32
CORNERS = 3  # of latency space
KINDS = 24  # of interval; more are merged with their likes
RESOURCES = (*PIPES, "wavefronts", "misses")


class L1Misses(NamedTuple):
    """The last axis of L1's capacity tables. Sectors, but for the last."""

    load: Array
    store: Array
    local_load: Array
    local_store: Array
    waits: Array  # share of the waits with a sector that misses


class L2Misses(NamedTuple):
    """The last axis of L2's capacity tables, in sectors."""

    own_fetched: Array  # from DRAM, for a block that was also the last to touch the line
    other_fetched: Array
    read: Array  # asked for, and missed
    atomic: Array
    dirtied: Array


# The last axes of the capacity tables.
L1_FIELDS, L2_FIELDS = L1Misses._fields, L2Misses._fields
WAIT_FIELDS = ("first_on_sm", "any")
# Dirty sectors: as a launch starts; of those, what it stores again while they are still dirty, once by L2's lines and
# once by the lines' worth of room for dirty data; and as it ends. These tables count what is held, not what misses.
CARRIED_FIELDS = ("inherited", "overwritten", "overwritten_by_room", "left")


class Grid(NamedTuple):
    blocks: Array
    traced: Array  # the share of them that the trace holds
    cluster: Array  # blocks that must run at once, each on an SM of its own
    warps: Array  # a block
    registers: Array  # a thread
    shared_bytes: Array  # a block
    subcore_skew: Annotated[
        Array, len(SUBCORE_COUNTS)
    ]  # instructions of a block's busiest sub-core, over those of equal warps
    warp_balance: Array  # a block's mean warp over its longest, in instructions
    barrier_balance: Array  # a warp's instructions over those of the longest between each two barriers
    roomy_occupancy: Array  # blocks that the roomiest SM built so far would hold
    l1_stages: Annotated[Array, STAGES]  # shares of a block's wavefronts, over its life
    read_stages: Annotated[Array, STAGES]  # the same of its reads from L2
    write_stages: Annotated[Array, STAGES]  # and of its writes
    work_spread: Array  # standard deviation of the instructions of neighbouring blocks, over the mean block's
    heaviest_work: Array  # the most instructions of any block, over the mean block's
    longest_work: Array  # instructions of the block with the longest path, over the mean block's
    stretch_work: Annotated[
        Array, STRETCHES
    ]  # shares of the instructions, over equal parts of the grid in launch order
    stretch_accesses: Annotated[Array, STRETCHES]  # the same of the line accesses
    work_before: Annotated[Array, STRETCHES]  # share of the work launched before each stretch's longest block
    length: Annotated[Array, STRETCHES]  # that block's time alone, over that of the grid's longest
    imbalance: Annotated[Array, STRETCHES]  # 1 - the mean block's time alone over that block's


class Demand(NamedTuple):
    instructions: Array
    pipes: Annotated[Array, len(PIPES)]  # slots
    variants: Annotated[
        Array, len(PIPES)
    ]  # of those, the slots with a rate of their own: BF16, DMMA, FP32 sums, 64-bit conversions
    active_lanes: Annotated[Array, len(PIPES)]  # summed over each pipe's slots
    async_tensor: Array  # the tensor slots that warp groups issue
    operand_wavefronts: Array  # in which those read shared memory
    bulk_lines: Array  # that TMA loads
    bulk_sectors: Array
    multicast_sectors: Array  # that blocks receive from each other's loads
    bank_conflicts: Array  # extra cycles to read registers
    wavefronts: Array  # of global and local requests
    shared_wavefronts: Annotated[Array, len(BANK_COUNTS)]
    ideal_shared_wavefronts: Array  # if no two lanes met in a bank
    single_wavefronts: Array  # load-store instructions that need one wavefront at most
    requests: Annotated[Array, len(Access)]
    lines: Annotated[Array, len(Access)]
    sectors: Annotated[Array, len(Access)]
    read_only_sectors: Array  # of those that loads ask L1 for, the ones marked as read-only
    host_sectors: Annotated[Array, 2]  # of `sectors`, those in the host's pinned memory: loaded, and stored or atomic
    code_bytes: Array
    code_runs: Array  # separate pieces that this code lies in
    texture_requests: Array
    barriers: Array  # arrivals of warps


class Stores(NamedTuple):
    """What global and local stores send to L2."""

    sectors: Array
    masked_lines: Array  # lines that need a byte mask: those of narrow stores, and those with gaps
    partial_lines: Array  # with a sector that is written in part
    partial_sectors: Array


class Atomics(NamedTuple):
    """Operations in L2. A pair holds the plain ones, and then those on doubles."""

    operations: Annotated[Array, 2]
    hottest_granule: Annotated[Array, 2]  # on the busiest run of SLICE_INTERLEAVE bytes
    granule_norm: Annotated[Array, 2]  # root of the sum, over such runs, of their squared operations
    hottest_sector: Array  # floating-point operations on one sector


class Paths(NamedTuple):
    """How often each of PATH_EVENTS lies on a lone block's critical path, at a few corners of latency space."""

    mean: Annotated[Array, CORNERS, len(PATH_EVENTS)]
    longest: Annotated[Array, CORNERS, len(PATH_EVENTS)]
    waits: Annotated[Array, 2]  # memory waits of the mean and of the longest block, when memory is slow
    in_phase: Array  # share of those that all the warps of a block sit out together
    warp_instructions: Array  # of the longest warp
    coupled: Array  # 1 if warps wait for some others, or for TMA or `wgmma`; the paths then hold a block's stores too


class Reuse(NamedTuple):
    sms: Annotated[Array, ANCHORS]
    resident: Annotated[Array, ANCHORS]  # most blocks on an SM
    in_flight: Annotated[Array, ANCHORS]  # blocks on the chip
    l1: Annotated[Array, ANCHORS, ANCHORS, BINS, len(L1_FIELDS)]  # by `sms` and `resident`
    l2: Annotated[Array, ANCHORS, 2, BINS, len(L2_FIELDS)]  # by `in_flight`, and a fetch of 32 or 64 bytes
    waits: Annotated[Array, ANCHORS, ANCHORS, BINS, len(WAIT_FIELDS)]  # like `l1`: share with a sector that misses L2
    wait_lines: Array  # mean logarithm of the independent lines that a wait on DRAM awaits
    joined: Annotated[Array, ANCHORS]  # by `in_flight`: share of the waits on DRAM whose fetch another block began
    page_openings: Array  # visits to a granule of 512 bytes, for each 64 bytes that come from afar
    worst_misses: Array  # waits beyond L1 of the grid's worst warp, over those of a typical block's worst
    worst_first_misses: Array  # waits of that warp on sectors that its block had not touched before
    footprint: Annotated[Array, len(LINE_SIZES)]  # bytes
    partial_sectors: Array  # written in part and never read, so filled from DRAM when evicted
    warm: Annotated[
        Array, BINS
    ]  # share of first reads that still miss after the application's earlier kernels and copies
    left_dirty: Annotated[
        Array, BINS
    ]  # sectors that are dirty at the end, if L2 began empty and all of it may be dirty
    carried: Annotated[Array, BINS, len(CARRIED_FIELDS)]  # likewise, after the application's earlier kernels and copies
    uncopied: Annotated[Array, BINS, 1 + len(CARRIED_FIELDS)]  # `warm` and `carried`, if copies pass L2 by


class Hotspots(NamedTuple):
    """The costliest instructions; `Kernel.hotspots` names them. Curves have one entry an octave of capacity."""

    executions: Annotated[Array, HOTSPOTS]  # 0 for an unused row
    stall: Annotated[Array, HOTSPOTS]  # share of a typical block's critical path that waits on it
    requests: Annotated[Array, HOTSPOTS]
    sectors: Annotated[Array, HOTSPOTS]
    bytes: Annotated[Array, HOTSPOTS]  # that its lanes asked for
    wavefronts: Annotated[Array, HOTSPOTS]  # in L1, or in 32 banks of shared memory
    l1_missed: Annotated[Array, HOTSPOTS, OCTAVES]  # sectors
    l2_missed: Annotated[Array, HOTSPOTS, OCTAVES]  # sectors


class Intervals(NamedTuple):
    """Of one representative warp, by kind: see `critical_path/intervals.py`."""

    frequency: Annotated[Array, KINDS]  # for each instruction of the warp; 0 for an unused row
    instructions: Annotated[Array, KINDS]  # in one interval
    gap: Annotated[Array, KINDS, len(PATH_EVENTS)]  # from its last issue to the next: delays awaited, less those past
    demand: Annotated[Array, KINDS, len(RESOURCES)]  # share of the warp's demand that falls in intervals of this kind


class Arrays(NamedTuple):
    grid: Grid
    demand: Demand
    stores: Stores
    atomics: Atomics
    paths: Paths
    reuse: Reuse
    hotspots: Hotspots
    intervals: Intervals


def flatten(arrays: Arrays) -> list[np.ndarray]:
    return [np.asarray(leaf, np.float32) for group in arrays for leaf in group]


def unflatten(leaves: list[Array]) -> Arrays:
    remaining = iter(leaves)
    return Arrays(*(group(*(next(remaining) for _ in group._fields)) for group in Arrays.__annotations__.values()))


SHAPES = [
    getattr(kind, "__metadata__", ())
    for group in Arrays.__annotations__.values()
    for kind in group.__annotations__.values()
]


def zeros(*kernels: int) -> Arrays:
    return unflatten([np.zeros(kernels + shape, np.float32) for shape in SHAPES])
