"""At which barrier, and in which of its phases, each step of a block meets other warps.

A meeting is `phase << PHASE_SHIFT | barrier`, as in `traces.schema`. The tracer records those at mbarriers and named
barriers. A text trace gives at most a barrier's address or its count of threads, and the phases are inferred.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import column, is_among, latest, run_starts
from jaxmodel.profiles.critical_path.dependences import NO_MEETING, Steps
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Access, Role
from jaxmodel.traces.arrays import stable_order
from jaxmodel.traces.hashing import factorize
from jaxmodel.traces.schema import IN_REGISTER, LANES, PHASE_SHIFT, REMOTE, UNKNOWN_PHASE, Chunk, Space

# Barriers that no trace names. They lie between BAR's own numbers and any address of an mbarrier.
_WHOLE_BLOCK, _CLUSTER, _FIRST_GROUP = 16, 17, 32
_POLL_STEPS = 32  # looks at one mbarrier within so many instructions are one wait
_AT_MBARRIERS = (Role.ARRIVE, Role.AWAIT_PHASE, Role.COMMIT, Role.BULK_COPY, Role.MMA_COMMIT)


class Meetings(NamedTuple):
    """Those that a chunk tells of, ascending by step."""

    step: NDArray
    meeting: NDArray
    blocks: NDArray  # that a copy goes to

    def by_step(self, steps: int) -> NDArray:
        meeting = np.full(steps, NO_MEETING)
        meeting[self.step] = self.meeting
        return meeting


def is_named_barrier(code: Code, threads: int) -> NDArray:
    """By row: whether it is a BAR for only some of a block's threads, or one that a warp passes without waiting."""
    count = code.barrier_threads
    for_some = (count == IN_REGISTER) | (count >= LANES) & (count < threads)
    return (code.role == Role.BARRIER) & for_some | (code.role == Role.BARRIER_ARRIVE)


def is_coupled(code: Code, threads: int) -> bool:
    """Whether warps wait for some others, or for units that work on their own. If not, they only meet all at once."""
    roles = Role.AWAIT_PHASE, Role.BULK_COPY, Role.BULK_STORE, Role.ASYNC_MMA
    return bool(is_among(code.role, *roles).any() or is_named_barrier(code, threads).any())


def meetings_of(chunk: Chunk, code: Code) -> Meetings:
    rows = column(chunk.steps, "code")
    step, meeting, pattern = (column(chunk.shared_addresses, name) for name in ("step", "base", "pattern"))
    told = np.flatnonzero(code.role[rows[step]] != Role.COPY)
    step, meeting, blocks = step[told], meeting[told], np.bitwise_count(column(chunk.patterns, "mask")[pattern[told]])
    if code.control:
        return Meetings(step, meeting, blocks)
    accessing, address = column(chunk.addresses, "step"), column(chunk.addresses, "base")
    own = (is_among(code.role, *_AT_MBARRIERS) & (code.space == Space.SHARED))[rows[accessing]]
    step = np.append(step, accessing[own])
    meeting = np.append(meeting, UNKNOWN_PHASE << PHASE_SHIFT | address[own] & REMOTE - 1)
    order = stable_order(step)
    return Meetings(step[order], meeting[order], np.pad(blocks, (0, own.sum()), constant_values=1)[order])


def completed(block: Steps, code: Code) -> NDArray:
    """The `meeting` of each step of a whole block, with those added that the trace leaves out."""
    meeting, role, on = block.meeting.astype(np.int64), code.role[block.code], block.mask > 0
    if len(unknown := np.flatnonzero(meeting >> PHASE_SHIFT == UNKNOWN_PHASE)):
        meeting[unknown] = _inferred(block, code, unknown)

    def in_turn(chosen: NDArray, barrier: NDArray | int) -> None:
        """A warp comes to every phase."""
        at = np.flatnonzero(chosen & on & (meeting == NO_MEETING))
        barriers = np.broadcast_to(barrier, len(meeting))[at].astype(np.int64)
        meeting[at] = _ordinals(block.warp[at], barriers) << PHASE_SHIFT | barriers

    counted = code.barrier_threads[block.code] >= LANES
    if (named := is_among(role, Role.BARRIER, Role.BARRIER_ARRIVE) & counted & (not code.control)).any():
        in_turn(named, _groups(block.warp, code.barrier_threads[block.code] // LANES, named))
    in_turn(role == Role.BARRIER, _WHOLE_BLOCK)
    in_turn(role == Role.CLUSTER_ARRIVE, _CLUSTER)
    in_turn(role == Role.CLUSTER_BARRIER, _CLUSTER)
    return meeting


def _ordinals(*keys: NDArray) -> NDArray:
    """How many earlier elements have the same keys."""
    order = np.lexsort(keys)
    ordinals = np.empty(len(order), np.int64)
    ordinals[order] = np.arange(len(order)) - latest(run_starts(*(key[order] for key in keys)))
    return ordinals


def _groups(warp: NDArray, size: NDArray, named: NDArray) -> NDArray:
    """The warps that use barriers for `size` of them are taken to form such groups in their order."""
    pairs, pair = np.unique(size[named].astype(np.int64) << 8 | warp[named], return_inverse=True)
    sizes, barrier = pairs >> 8, np.zeros(len(warp), np.int64)
    barrier[named] = _FIRST_GROUP + factorize(sizes << 8 | _ordinals(sizes) // sizes)[1][pair]
    return barrier


def _inferred(block: Steps, code: Code, at: NDArray) -> NDArray:
    """The meetings of the steps `at`, of which only the mbarriers are known. Each warp is taken to see every phase.

    A producer's first wait for an empty buffer passes at once, unless the consumers begin by arriving. Such a barrier
    is one that no load signals, and at which a warp waits that loads or starts products.
    """
    warp, role, address = block.warp[at], code.role[block.code[at]], block.meeting[at] & REMOTE - 1
    barriers, barrier = factorize(address)
    waits = role == Role.AWAIT_PHASE
    polls = waits & np.append(waits[1:] & ~run_starts(warp, barrier)[1:] & (np.diff(at) <= _POLL_STEPS), False)
    kind = np.where(polls, -1, role)
    ordinal = _ordinals(warp, barrier, kind)
    runs = factorize(np.column_stack([warp, barrier, kind]))[1]
    count, phases = np.bincount(runs)[runs], np.ones(len(barriers), np.int64)
    np.maximum.at(phases, barrier[waits & ~polls], count[waits & ~polls])

    def any_by_barrier(flags: NDArray) -> NDArray:
        return (np.bincount(barrier, flags) > 0)[barrier]

    supplies = is_among(code.access, Access.LOAD, Access.BYPASS) | (code.role == Role.ASYNC_MMA)
    is_producer = np.bincount(block.warp, supplies[block.code])[warp] > 0
    before_any_wait = latest(waits) < latest(run_starts(warp))
    is_signalled = any_by_barrier(is_among(role, Role.BULK_COPY, Role.COMMIT) | before_any_wait)
    starts_open = ~is_signalled & any_by_barrier(waits & is_producer)
    a_phase = np.maximum(count // phases[barrier] * (role == Role.BULK_COPY), 1)  # several copies may fill one stage
    phase = np.where(waits, ordinal, ordinal // a_phase + starts_open)
    return np.where(polls, NO_MEETING, phase << PHASE_SHIFT | address)
