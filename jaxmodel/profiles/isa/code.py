"""A kernel's table of distinct instructions, decoded into the arrays that the profile's passes index."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import column
from jaxmodel.profiles.constants import FETCHED_TOGETHER, REGISTER_BANKS
from jaxmodel.profiles.isa.opcodes import PIPES, Access, Role, Timing, is_store, timing
from jaxmodel.traces.arrays import to_numpy
from jaxmodel.traces.schema import CODE, PREDICATE, REGISTERS, UNIFORM_REGISTER, Space

# Stand-ins for what traces do not list: the latest predicate, uniform result, copy and asynchronous product.
LAST_PREDICATE, LAST_UNIFORM, LAST_COPY, LAST_MMA = range(REGISTERS, REGISTERS + 4)
_SOURCES, _SOURCES_WITH_PREDICATES = 4, 7
_MOST_KEPT_ROWS = 2048


class Control(NamedTuple):
    """The compiler's own orders for issue. See `traces.schema.DETAILS`."""

    stall: NDArray
    write_scoreboard: NDArray
    read_scoreboard: NDArray
    wait_mask: NDArray
    reuse: NDArray


class Code(NamedTuple):
    pc: NDArray
    space: NDArray
    width: NDArray
    immediate: NDArray
    known: NDArray
    pipe: NDArray
    slots: NDArray
    variant: NDArray
    role: NDArray
    access: NDArray
    accessor: NDArray  # counts the rows that have an `access`, from 0
    is_awaited: NDArray  # whether its accesses give a result
    read_only: NDArray
    serial_lanes: NDArray
    double_atomic: NDArray
    float_atomic: NDArray
    is_texture: NDArray
    multicast: NDArray
    spans_subcores: NDArray
    operand_wavefronts: NDArray  # that an asynchronous product reads from shared memory; a warp's share
    barrier_threads: NDArray  # that a BAR counts: IN_REGISTER, or below 32 for the whole block
    writes: NDArray  # [rows, slots] registers, -1 where there is none. The first four are the main result's.
    reads: NDArray  # [rows, slots] the last is a stand-in
    bank_conflicts: NDArray  # extra cycles to read the operands
    control: "Control | None"  # None where the trace does not tell


def decode(table: pa.RecordBatch) -> Code:
    """Its arrays must not be changed: an application launches the same kernels again and again, which share them."""
    return _decode_recent(table.serialize().to_pybytes()) if len(table) <= _MOST_KEPT_ROWS else _decode(table)


@lru_cache(maxsize=128)
def _decode_recent(serialized: bytes) -> Code:
    return _decode(pa.ipc.read_record_batch(pa.py_buffer(serialized), CODE))


def _decode(table: pa.RecordBatch) -> Code:
    space, distinct = column(table, "space"), dict[tuple[str, int], int]()
    pairs = zip(table.column("opcode").to_pylist(), space.tolist(), strict=True)
    index = np.array([distinct.setdefault(pair, len(distinct)) for pair in pairs])
    timings = [timing(*pair) for pair in distinct]
    facts: Any = Timing(*(np.array(field)[index] for field in zip(*timings, strict=True)))
    pipe, role, pc = facts.pipe, facts.role, column(table, "pc").astype(np.int64)

    has_control = table.column("stall").null_count == 0
    control = Control(*(column(table, name) for name in Control._fields)) if has_control else None
    results = _matrix(table.column("destinations"), 2 + has_control)
    sources = _matrix(table.column("sources"), _SOURCES_WITH_PREDICATES if has_control else _SOURCES)
    # A shuffle's first result is a predicate, so older tracers list its register result as the first source.
    shuffle = np.array([name.startswith("SHFL") for name, _ in distinct])[index] & (results[:, 0] < 0)
    results[shuffle, 0], sources[shuffle, 0] = sources[shuffle, 0], -1
    # A product's sources are its accumulator, its A if that is in registers, and the places of a sparse A.
    others = ((sources >= 0) & (sources < UNIFORM_REGISTER) & (sources != results[:, :1])).sum(axis=1)
    left_in_shared = others <= np.array([".SP" in name for name, _ in distinct])[index]
    # The accumulators of consecutive asynchronous products pass inside the tensor core.
    results[role == Role.ASYNC_MMA] = sources[role == Role.ASYNC_MMA] = -1

    first, word = results[:, :1], np.arange(4)
    wide = np.where(first < PREDICATE, facts.result_registers[:, None], 1)
    high_address = np.where((space == Space.GLOBAL) & (sources[:, 0] >= 0), sources[:, 0] + 1, -1)
    hidden_write, hidden_read = _hidden_operands(role, sources, has_control)
    operands = np.where((pipe <= PIPES.index("fp64"))[:, None], sources[:, :_SOURCES], -1)
    high_words = np.where((pipe == PIPES.index("fp64"))[:, None] & (operands >= 0), operands + 1, -1)
    operands = np.column_stack([operands, high_words])
    access = np.asarray(facts.access, np.int8)
    return Code(
        pc=pc,
        space=space,
        width=column(table, "width").astype(np.int64),
        immediate=column(table, "immediate"),
        known=facts.known,
        pipe=pipe,
        slots=np.asarray(facts.slots, float),
        variant=facts.variant,
        role=role,
        access=access,
        accessor=np.cumsum(access >= 0) - 1,
        is_awaited=~is_store(access) & ((access != Access.ATOMIC) | (results[:, 0] >= 0)),
        read_only=facts.read_only,
        double_atomic=facts.double_atomic,
        float_atomic=facts.float_atomic,
        is_texture=facts.is_texture,
        multicast=facts.multicast,
        spans_subcores=facts.spans_subcores,
        operand_wavefronts=facts.right_wavefronts + left_in_shared * facts.left_wavefronts,
        barrier_threads=column(table, "barrier_threads" if has_control else "immediate"),
        serial_lanes=facts.serial_lanes,
        writes=np.column_stack(
            [np.where((first >= 0) & (word < wide), first + word, -1), results[:, 1:], hidden_write]
        ),
        reads=np.column_stack([sources, high_address, hidden_read]),
        bank_conflicts=_bank_conflicts(pc, operands, control.reuse > 0 if control else np.ones(len(pc), bool)),
        control=control,
    )


def _matrix(lists: pa.ListArray, width: int) -> NDArray:
    edges, values = to_numpy(lists.offsets), to_numpy(lists.values)
    places = edges[:-1, None] + np.arange(width)
    return np.append(values, [-1])[np.where(places < edges[1:, None], places, -1)]


def _hidden_operands(role: NDArray, sources: NDArray, lists_predicates: bool) -> tuple[NDArray, NDArray]:
    """Waits follow the latest copy or product. Where a trace lists no predicates, branches and selects follow the
    latest comparison, and a comparison of no register the latest uniform result."""
    writes, reads = np.full((2, len(Role)), -1)
    writes[[Role.COMMIT, Role.BULK_COPY, Role.ASYNC_MMA]] = LAST_COPY, LAST_COPY, LAST_MMA
    reads[[Role.AWAIT_COPY, Role.AWAIT_PHASE, Role.AWAIT_MMA]] = LAST_COPY, LAST_COPY, LAST_MMA
    if lists_predicates:
        return writes[role], reads[role]
    writes[[Role.COMPARE, Role.UNIFORM]] = LAST_PREDICATE, LAST_UNIFORM
    reads[[Role.BRANCH, Role.SELECT]] = LAST_PREDICATE
    compares_uniform = (role == Role.COMPARE) & (sources[:, 0] < 0)
    return writes[role], np.where(compares_uniform, LAST_UNIFORM, reads[role])


def _bank_conflicts(pc: NDArray, sources: NDArray, keeps_operands: NDArray) -> NDArray:
    """A bank gives one operand a cycle, and a short queue evens that out over neighbouring instructions. An operand
    that the previous instruction read in the same place is cached, if that one keeps its operands."""
    order = np.argsort(pc, kind="stable")
    sources = sources[order]
    cached = np.roll(np.where(keeps_operands[order, None], sources, -1), 1, axis=0)
    fetched = np.sort(np.where((sources != cached) & (sources < UNIFORM_REGISTER), sources, -1))
    counted = (fetched >= 0) & (np.diff(fetched, axis=1, prepend=-1) != 0)
    reads = (counted & (fetched % REGISTER_BANKS == np.arange(REGISTER_BANKS)[:, None, None])).sum(axis=2)
    busiest = np.max(
        [np.convolve(bank, np.ones(FETCHED_TOGETHER) / FETCHED_TOGETHER)[: len(pc)] for bank in reads], axis=0
    )
    conflicts = np.empty(len(pc))
    conflicts[order] = np.maximum(busiest - 1, 0)
    return conflicts
