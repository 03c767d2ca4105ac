"""The graph of what must happen before each instruction of some blocks can issue."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import latest, run_starts, stable_order
from jaxmodel.profiles.isa.code import LAST_COPY, LAST_PREDICATE, Code
from jaxmodel.profiles.isa.opcodes import NO_PIPE, PIPES, Access, Role

# What a critical path is made of.
COSTS = (
    *(
        "issue",
        "branch",
        "jump",
        "converge",
        "barrier",
        "cluster",
        "predicate",
        "special",
        "replay",
        "release",
        "memory",
    ),
    *(f"{pipe}.latency" for pipe in PIPES),
    *(f"{pipe}.interval" for pipe in PIPES),
)
MEMORY = COSTS.index("memory")
FREE = len(COSTS)  # the cost that is always 0
_COST = {name: index for index, name in enumerate(COSTS)}
_LATENCY = np.array([*(_COST[f"{pipe}.latency"] for pipe in PIPES), _COST["issue"]])
_INTERVAL = np.array([*(_COST[f"{pipe}.interval"] for pipe in PIPES), FREE])
_LSU = PIPES.index("lsu")
_QUEUED_WAVEFRONTS = 4  # a request's wavefronts that pass within its issue interval
_LONGEST_HOLD = 32  # instructions
_NEAR = 32  # bytes: the next instruction is never further, even where control words lie between


class Steps(NamedTuple):
    """Executed instructions, warp after warp."""

    block: NDArray
    warp: NDArray  # differs between any two neighbouring warps
    phase: NDArray  # barriers that the warp has passed
    code: NDArray
    mask: NDArray
    wavefronts: NDArray


class Edges(NamedTuple):
    """`after` issues no sooner than cost + amount x extra after `before`. Costs index COSTS, or are FREE."""

    before: NDArray
    after: NDArray
    cost: NDArray
    extra: NDArray
    amount: NDArray


def _edges(before: NDArray, after: NDArray, cost: object, extra: object = FREE, amount: object = 0.0) -> Edges:
    return Edges(before, after, *(np.broadcast_to(np.asarray(value), len(after)) for value in (cost, extra, amount)))


def within_warps(steps: Steps, code: Code) -> list[Edges]:
    """Order of issue, the intervals of the pipes, and data dependences."""
    warp_start = latest(run_starts(steps.warp))
    follows = np.flatnonzero(warp_start != np.arange(len(warp_start)))
    return [
        _issue_order(steps, code, follows),
        _pipe_order(steps, code, warp_start),
        _data(steps, code, warp_start, follows),
        _overwrites(steps, code, warp_start),
    ]


def across_warps(steps: Steps, code: Code) -> tuple[NDArray, list[Edges]]:
    """An order in which all steps could issue, and the edges by which barriers, and then blocks, follow each other."""
    order = stable_order(steps.block.astype(np.int64) << 32 | steps.phase)
    block = steps.block[order]
    segment_starts = run_starts(block, steps.phase[order])
    first = np.flatnonzero(segment_starts | run_starts(steps.warp[order]))
    last = np.append(first[1:], len(order)) - 1
    first = first[1:]  # the very first step releases the first segment's other warps
    release = latest(segment_starts)[first] - 1
    cost = np.where((release >= 0) & (block[first] == block[release]), _COST["barrier"], FREE)
    release = order[np.maximum(release, 0)]
    cluster = (code.role[steps.code[release]] == Role.CLUSTER_BARRIER) & (cost != FREE)
    arrivals = _edges(order[last[:-1]], order[last[1:]], FREE)
    return order, [arrivals, _edges(release, order[first], cost, _COST["cluster"], cluster)]


def _issue_order(steps: Steps, code: Code, follows: NDArray) -> Edges:
    gaps = np.full(len(Role), _COST["issue"])
    gaps[[Role.BRANCH, Role.CONVERGE, Role.FENCE]] = _COST["branch"], _COST["converge"], _COST["memory"]
    row = steps.code[follows - 1]
    advance = code.pc[steps.code[follows]] - code.pc[row]
    control = (code.role[row] == Role.BRANCH) | (code.role[row] == Role.CONVERGE)
    jumped = control & ((advance <= 0) | (advance >= _NEAR))
    return _edges(follows - 1, follows, gaps[code.role[row]], _COST["jump"], jumped)


def _pipe_order(steps: Steps, code: Code, warp_start: NDArray) -> Edges:
    pipe = code.pipe[steps.code]
    order = np.argsort(pipe.astype(np.uint8), kind="stable")
    before, after = order[:-1], order[1:]
    chosen = np.flatnonzero((pipe[before] == pipe[after]) & (pipe[after] != NO_PIPE) & (before >= warp_start[after]))
    before, after = before[chosen], after[chosen]
    interval, lsu = _INTERVAL[pipe[before]], pipe[before] == _LSU
    replays = np.maximum(steps.wavefronts[before] - _QUEUED_WAVEFRONTS, 0)
    return _edges(
        before,
        after,
        np.where(lsu, interval, FREE),
        np.where(lsu, _COST["replay"], interval),
        np.where(lsu, replays, code.slots[steps.code[before]]),
    )


def _data(steps: Steps, code: Code, warp_start: NDArray, follows: NDArray) -> Edges:
    reads, role = code.reads[steps.code], code.role[steps.code]
    # Fewer lanes than the instruction before, with no branch between, betray a guard.
    lanes = np.bitwise_count(steps.mask)
    guarded = follows[(lanes[follows] < lanes[follows - 1]) & (role[follows - 1] != Role.BRANCH)]
    guarded = guarded[role[guarded - 1] != Role.CONVERGE]
    reads[guarded, -1] = LAST_PREDICATE
    pending = np.where(role == Role.AWAIT_COPY, np.clip(code.immediate[steps.code], 0, 63), 0)
    before, after, register = _producers(code.writes[steps.code], reads, warp_start, pending)

    latency = _LATENCY[code.pipe]
    latency[code.role == Role.SPECIAL] = _COST["special"]
    latency[(code.access >= 0) & (code.access != Access.STORE) | (code.role == Role.COMMIT)] = _COST["memory"]
    row = steps.code[before]
    cost = latency[row]
    cost[(lanes[before] == 0) & (code.pipe[row] == _LSU)] = _COST["alu.latency"]
    cost[(register == LAST_PREDICATE) & (role[after] != Role.SELECT)] = _COST["predicate"]
    product = role[before] == Role.ASYNC_MMA
    extra = np.where(product, _COST["tensor.interval"], _COST["replay"])
    amount = np.where(product, code.slots[row], np.maximum(steps.wavefronts[before] - 1, 0))
    return _edges(before, after, cost, extra, amount)


def _overwrites(steps: Steps, code: Code, warp_start: NDArray) -> Edges:
    """A load or store reads its registers only when it leaves the queue, and they cannot be written before that."""
    held = np.where((code.pipe == _LSU)[:, None], code.reads[:, :-1], -1)
    written = np.where(np.isin(code.writes, held), code.writes, -1)
    before, after, _ = _producers(held[steps.code], written[steps.code], warp_start, np.zeros(len(warp_start), int))
    near = after - before < _LONGEST_HOLD
    return _edges(before[near], after[near], _COST["release"])


def _producers(writes: NDArray, reads: NDArray, warp_start: NDArray, pending: NDArray) -> tuple[NDArray, ...]:
    """For each register read, the warp's latest write to it. A wait for copies leaves the last `pending` in flight."""
    bits = len(reads).bit_length() + 1

    def events(registers: NDArray, is_write: int) -> NDArray:
        cells = np.flatnonzero(registers >= 0)
        return registers.ravel()[cells].astype(np.int64) << bits | cells // registers.shape[1] << 1 | is_write

    ordered = np.sort(np.concatenate([events(reads, 0), events(writes, 1)]))
    is_write = (ordered & 1).astype(bool)
    written = np.append(ordered[is_write], -1)
    read_at = np.flatnonzero(~is_write)
    register, after = ordered[read_at] >> bits, ordered[read_at] >> 1 & (1 << bits - 1) - 1
    writes_before = read_at - np.arange(len(read_at)) - np.where(register == LAST_COPY, pending[after], 0)
    write = written[np.maximum(writes_before - 1, -1)]
    before = write >> 1 & (1 << bits - 1) - 1
    found = np.flatnonzero((write >> bits == register) & (before >= warp_start[after]))
    return before[found], after[found], register[found]
