"""The layout of all that Python and the native code share. Fields of type `ADDRESS` point into this process."""

import mmap
from enum import IntEnum, IntFlag
from typing import Any

import numpy as np

from jaxmodel.traces.schema import LANES

ADDRESS = "u8"
ALL_LANES = 0xFFFFFFFF
LINE_BYTES = 64  # of the CPU's caches
ROW_BYTES = 4 * LANES  # one register of a warp
BARRIERS = 16
BANKS = 32
SLOTS = 10
ENDLESS_PATIENCE = 0xFFFFFFFF
RANK_SHIFT = 24  # above this, an address in shared memory holds the rank of a block in its cluster
MOST_COPY_BYTES = 1 << 18  # of one bulk copy: more than any block's shared memory
ALWAYS = 7  # the place of PT and UPT among the predicates


def layout(**fields: Any) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


def whole_lines(size: int) -> int:
    """Rounded up to the CPU's cache lines, so that no vector straddles two."""
    return -(-size // LINE_BYTES) * LINE_BYTES


class Status(IntEnum):
    """Why the native code returns."""

    TURN_OVER = 0  # of a warp: only the scheduler sees this
    FINISHED = 1
    PAUSED = 2  # for Ctrl-C and time limits
    LOG_FULL = 3
    UNTRANSLATED = 4
    SERVICE = 5  # a call of printf or the like
    STRAY = 6  # an address
    TRAPPED = 7
    LOST = 8  # a jump out of the code
    UNBOUND = 9  # a texture or surface
    OFF_SURFACE = 10
    DEADLOCK = 11
    ENDLESS = 12
    BAD_TENSOR_MAP = 13


class Use(IntFlag):
    """What an access does to memory."""

    READ = 1
    WRITE = 2
    UPDATE = READ | WRITE  # as an atomic does


class State(IntEnum):
    RUNNING = 0
    YIELDED = 1  # it goes on once the others have had a turn
    AT_BARRIER = 2
    STUCK = 3
    DONE = 4
    AT_CLUSTER_BARRIER = 5
    ASLEEP = 6  # at an mbarrier, or for its warp group: it looks again once something has been written


# An instruction, ready to run. Its form's handler finds register numbers and immediates in the slots.
RECORD = layout(
    handler=ADDRESS,
    index="u4",
    guard="u2",  # the predicate's offset in WARP
    negated="i1",  # -1 if the guard is
    addressed="u1",  # whether a trace lists its addresses
    # Of the branch of a loop that may be waiting: its rounds in vain until the warp's other paths run.
    # Of a global access: 1 if it takes a round of all blocks. Else 0.
    patience="u4",
    latest="u4",  # of a global access: the low word of its latest address
    slots=("u4", SLOTS),
)

# A warp runs one path, a program counter and some lanes. Its other lanes are ready, waiting or gone.
WARP = layout(
    lane_pc=("u4", LANES),  # where a lane goes on, in instructions
    stamp=("i4", LANES),  # the latest lanes to be made ready go on first
    awaited=("u4", LANES),  # the lanes that a lane waits for
    rendezvous=("u4", LANES),  # and at what
    party=("u4", LANES),  # the lanes that a lane named in its latest collective
    offered=("u4", (2, LANES)),  # and the value that it brought
    return_address=("u4", (2, LANES)),
    B=("u4", (BARRIERS, LANES)),  # for each lane, those that it will reconverge with
    P=("u4", 8),  # a bit a lane
    UP=("u4", 8),  # 0 or ALL_LANES
    UR=("u4", 256 + 16),  # with room for a wide operand that names the last
    block=ADDRESS,
    stack=ADDRESS,
    steps="u8",  # before the present turn
    writes_seen="u8",
    rounds_in_vain="u4",
    clock="i4",  # for the stamps
    rank="u4",  # in its block
    state="u4",
    pc="u4",
    live="u4",
    active="u4",
    ready="u4",
    waiting="u4",
    barrier="u4",  # which of the block's it is at
    quorum="u4",  # the warps that this needs, or 0 for all
    votes="u4",
    against="u4",  # whether its votes are objections
    let_block_pass="u4",  # whether the block's other warps have just had their turn, so that a swap may go ahead
    let_grid_pass="u4",  # likewise the other blocks
    tally="u4",  # what the latest BAR.RED found
    cluster_arrivals="u4",
    products="u4",  # of its warp group, that it has done its part of
    timed_out="u4",  # whether its sleep ends, though what it awaits has not come
)
REGISTERS = whole_lines(WARP.itemsize)  # R0 and the rest follow the warp, from this offset

# Room for one block at a time. Its warps, its shared memory, its mbarriers' phases and its threads' stacks follow it.
# A place is such room for each block of a cluster. Without clusters, every block is one.
BLOCK = layout(
    position="u8",  # among the blocks that were asked for
    index="u8",  # in the grid, cluster after cluster
    shared=ADDRESS,
    rank="u4",  # in its cluster
    busy="u4",  # this and the next two are kept in a cluster's first block
    writes_seen="u8",
    quiet_rounds="u4",
    coordinates=("u4", 3),
    early=("u4", BARRIERS),  # warps that arrived at each barrier and went on
    arrived=("u4", BARRIERS),  # at a barrier that counts its threads: the warps of its present phase
    phase=("u4", BARRIERS),
)
FIRST_WARP = whole_lines(BLOCK.itemsize)

# The logs, in the order that things happen.
STEP = layout(code="u4", mask="u4")
ACCESS = layout(base="u8", step="u4", pattern="u4")
PATTERN = layout(offsets=("u8", LANES), mask="u8")
TURN = layout(warp="u8", steps="u8", accesses="u8")  # the warp's number, and the logs' lengths afterwards
LOGS = {"steps": STEP, "accesses": ACCESS, "patterns": PATTERN, "turns": TURN}
LOG = layout(start=ADDRESS, length="u8", capacity="u8")

SPAN = layout(start=ADDRESS, size="u8")
FAULT = layout(address="u8", mask="u4", space="u4", bank="u4", size="u4", writing="u4")

MACHINE = layout(
    cells=("u4", 8 * LANES),  # values on their way to or from memory, lane after lane
    sink=("u4", 16),  # takes the stores of lanes that are off
    # The launch.
    records=ADDRESS,
    instructions="u4",
    grid=("u4", 3),  # in clusters
    cluster=("u4", 3),
    members="u8",  # blocks a cluster
    threads="u4",
    warps="u4",
    sms="u4",
    thread_ids=ADDRESS,  # [warp, axis, lane]
    generic_rows=ADDRESS,  # [instruction, space]: its row of the trace's code
    banks=(SPAN, BANKS),
    textures=SPAN,
    arena=ADDRESS,
    ends=ADDRESS,  # this and the next three point to the tables of `GlobalMemory`
    read=ADDRESS,
    written=ADDRESS,
    originals=ADDRESS,
    shared_floor="u8",
    shared_ceiling="u8",
    shared_bytes="u8",
    own_shared="u4",  # the bits of an address that count in a block's own shared memory
    phases_offset="u8",  # from shared memory to a 32-bit count of phases for each 8 bytes of it
    stack_floor="u8",
    stack_bytes="u8",  # a thread
    # The places for blocks.
    places=ADDRESS,
    resident="u8",
    block_bytes="u8",
    warp_bytes="u8",
    shared_offset="u8",
    stack_offset="u8",
    # The work, in clusters, and how far it has come.
    blocks=ADDRESS,
    count="u8",
    counts=ADDRESS,  # the instructions of each
    started="u8",
    finished="u8",
    opened="u8",  # places that have been used
    place="u8",
    rounds="u8",
    visits_left="u8",  # in this round
    member="u8",
    rank="u8",
    executed="u8",
    pause_at="u8",
    max_steps="u8",
    writes="u8",  # counts instructions that changed memory: while it stands still, polling is in vain
    turn_start=ADDRESS,  # in the log of steps, which counts instructions even while nothing is recorded
    turn_limit=ADDRESS,
    turn_end=ADDRESS,
    fault=FAULT,
    recording="u4",
    known_patterns=ADDRESS,
    **dict.fromkeys(LOGS, LOG),
)


def offset_of(dtype: Any, name: str) -> int:
    return dtype.fields[name][1]


def aligned_zeros(size: int) -> np.ndarray:
    """Bytes that start on a cache line. Of a large number, only the pages that are used cost time and memory."""
    if size > 1 << 20:
        return np.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), np.uint8)
    spare = np.zeros(size + LINE_BYTES, np.uint8)
    return spare[-spare.ctypes.data % LINE_BYTES :][:size]
