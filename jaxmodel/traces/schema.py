"""What every reader and the tracer produce: a launch, and a stream of Arrow tables that hold whole blocks."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum
from math import prod

import pyarrow as pa

LANES = 32

# Register numbers: R0-R254 are themselves. Zero registers and true predicates are left out.
UNIFORM_REGISTER = 256  # UR0
PREDICATE = 320  # P0
UNIFORM_PREDICATE = 328  # UP0
REGISTERS = 336


class Space(IntEnum):
    """The memory that an instruction touches. A generic access has a row of `code` for each space it resolves to."""

    NONE = 0
    GLOBAL = 1  # textures, async copies and TMA too
    LOCAL = 2  # addresses are offsets within each thread's own stack
    SHARED = 3
    CONSTANT = 4


# What only the machine code tells of an instruction. All null in a text trace; otherwise never null, and -1 for none.
DETAILS = pa.schema(
    [
        ("file", pa.string()),  # that `line` is in
        ("text", pa.string()),  # of that line, when it was traced; empty if the source was not at hand
        ("stall", pa.int8()),  # cycles before the warp's next instruction may issue
        ("yields", pa.int8()),  # 1 if the scheduler should then turn to another warp
        ("write_scoreboard", pa.int8()),  # 0 to 5: held until the result is written
        ("read_scoreboard", pa.int8()),  # held until the sources have been read
        ("wait_mask", pa.int8()),  # bit n: it issues only once scoreboard n is free
        ("reuse", pa.int8()),  # bit n: the register in source slot n stays in the operand cache
        ("guard", pa.int16()),  # the predicate, which is also the last of `sources`
        ("barrier", pa.int8()),  # BAR's number, or IN_REGISTER
        ("barrier_threads", pa.int16()),  # that it awaits: 0 for the whole block, or IN_REGISTER
        ("constant_bank", pa.int8()),
        ("constant_offset", pa.int32()),  # without any index in a register
    ]
)
IN_REGISTER = -2

# A row for each distinct instruction.
CODE = pa.schema(
    [
        ("pc", pa.uint32()),
        ("opcode", pa.string()),  # with its modifiers: LDG.E.128
        ("destinations", pa.list_(pa.uint16())),  # as the trace lists them: the first register of a wide operand
        ("sources", pa.list_(pa.uint16())),  # the tracer lists R, then UR, then predicates, each in the code's order
        ("space", pa.uint8()),
        ("width", pa.uint16()),  # bytes at each address; 0 without addresses
        ("immediate", pa.int64()),  # DEPBAR's pending groups, a GMMA's commit flag; else as traced, or 0
        ("line", pa.uint32()),  # source line; 0 if unknown
        *DETAILS,
    ]
)

# A row for each warp that executed anything, ascending by block, then by warp.
WARPS = pa.schema(
    [
        ("block", pa.int64()),  # linear, x fastest; the tracer numbers clustered blocks cluster after cluster
        ("warp", pa.int32()),
        ("steps", pa.int64()),  # how many consecutive rows of `steps` are this warp's; above 0
    ]
)

# A row for each executed warp instruction, warp after warp.
STEPS = pa.schema([("code", pa.int32()), ("mask", pa.uint32())])

# A row for each step that has addresses and an active lane, ascending by step. A bulk copy may have several.
ADDRESSES = pa.schema([("step", pa.int64()), ("base", pa.int64()), ("pattern", pa.int32())])
NO_ADDRESSES = pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in ADDRESSES.types], schema=ADDRESSES)

# A step that arrives at one phase of an mbarrier or a named barrier, or has waited for one, has a row of
# `shared_addresses`. Its base is phase << PHASE_SHIFT | barrier, where the barrier is BAR's number or the mbarrier's
# offset, with REMOTE added if it lies in another block. Its pattern's mask holds the blocks that a copy goes to.
PHASE_SHIFT, REMOTE = 32, 1 << 24
UNKNOWN_PHASE = (1 << 30) - 1  # in a text trace

# Lane l of a row of `addresses` touches base + offsets[l] if bit l of mask is set. Other offsets are 0.
# Most accesses share a few patterns, and coalescing is worked out once a pattern: keep equal ones as one row.
PATTERNS = pa.schema([("mask", pa.uint32()), ("offsets", pa.list_(pa.int64(), LANES))])


@dataclass(frozen=True)
class Launch:
    name: str  # as traced: usually mangled
    id: int
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    registers: int  # a thread
    shared_bytes: int  # a block, static and dynamic, without the driver's reserve
    sm_version: int  # 90 for sm_90; 0 if unknown
    cluster: int = 1  # blocks a cluster
    stream: int | None = None  # 0 for the default one; None if unknown
    gpu: str | None = None  # the name of the GPU that the tracer made it for

    @property
    def blocks(self) -> int:
        return prod(self.grid)

    @property
    def threads(self) -> int:
        return prod(self.block)


@dataclass(frozen=True)
class Chunk:
    """Some whole blocks. `code` holds every row so far: later chunks only append. Other indices are the chunk's."""

    code: pa.RecordBatch
    warps: pa.RecordBatch
    steps: pa.RecordBatch
    addresses: pa.RecordBatch
    patterns: pa.RecordBatch
    cluster: int = 1  # blocks a cluster, as far as the trace has shown: Accel-Sim's header does not say
    shared_addresses: pa.RecordBatch = field(default_factory=lambda: NO_ADDRESSES)  # where LDGSTS writes; and barriers


@dataclass(frozen=True)
class Trace:
    """One kernel launch. Cheap to make and to send to another process: only `chunks()` reads the instructions."""

    launch: Launch
    source: str  # the file, as the user would name it
    chunks: Callable[[], Iterator[Chunk]]  # ascending by block; raises InputError on a damaged trace
    digest: Callable[[], str]  # a hash of all that decides `chunks()`: the key of the cached profile
    size: int = 0  # bytes on disk, to order and report work
    sampled: bool = False  # absent blocks did run, so the profile scales up to the grid; otherwise they were empty
    memory_bytes: int | None = None  # for a sample: the most global memory that the whole grid can have touched
    application: str = ""  # its launches share their addresses; "" for a kernel that was traced on its own
    copies: tuple[tuple[int, int], ...] = ()  # (address, bytes) copied from the host since the previous launch
    host_ranges: tuple[tuple[int, int], ...] = ()  # (address, bytes), ascending, of the host's memory that it touches
    skipped: tuple["Trace", ...] = ()  # the launches of its application just before it that were not chosen

    def follows(self, previous: "Trace") -> bool:
        """Whether a warm L2 lasts from that launch to this one."""
        return self.application == previous.application and (bool(self.application) or self.chunks is previous.chunks)
