"""The graph of what must happen before each instruction of some blocks can issue."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import latest, run_starts, stable_order
from jaxmodel.profiles.constants import COMPILED_LATENCIES, LONGEST_HOLD, QUEUED_WAVEFRONTS
from jaxmodel.profiles.isa.code import LAST_COPY, LAST_PREDICATE, Code, Control
from jaxmodel.profiles.isa.opcodes import NO_PIPE, PIPES, Access, Role
from jaxmodel.traces.schema import PREDICATE, REGISTERS

# What a critical path is made of.
PATH_EVENTS = (
    "issue",
    "branch",
    "jump",  # the branch is taken
    "diverge",  # its lanes go both ways
    "converge",
    "barrier",
    "cluster",  # a barrier spans a cluster
    "fence",
    "predicate",
    "special",
    "replay",  # a further wavefront
    "release",  # a load or store reads its registers
    "bulk",  # TMA starts or ends a copy
    "receive",  # a line of a bulk copy comes in
    "send",  # a stored line leaves a block whose warps are coupled
    "memory",
    *(f"{pipe}.latency" for pipe in PIPES),
    *(f"{pipe}.interval" for pipe in PIPES),
)
MEMORY = PATH_EVENTS.index("memory")
FREE = len(PATH_EVENTS)  # the cost that is always 0
COST = {name: index for index, name in enumerate(PATH_EVENTS)}
_LATENCY = np.array([*(COST[f"{pipe}.latency"] for pipe in PIPES), COST["issue"]])
_INTERVAL = np.array([*(COST[f"{pipe}.interval"] for pipe in PIPES), FREE])
NO_MEETING = -1
_LSU = PIPES.index("lsu")
_NEAR = 32  # bytes: the next instruction is never further, even where control words lie between


class Steps(NamedTuple):
    """Executed instructions, warp after warp."""

    block: NDArray
    warp: NDArray  # differs between any two neighbouring warps
    phase: NDArray  # barriers that the warp has passed
    code: NDArray
    mask: NDArray
    wavefronts: NDArray
    meeting: NDArray  # see `meetings`; only where warps are coupled, as is the next
    lines: NDArray  # that it moves, with those of the warps that this one stands for


class Edges(NamedTuple):
    """`after` issues no sooner than cost + amount x extra after `before`. Costs index PATH_EVENTS, or are FREE."""

    before: NDArray
    after: NDArray
    cost: NDArray
    extra: NDArray
    amount: NDArray


def edges_of(before: NDArray, after: NDArray, cost: object, extra: object = FREE, amount: object = 0.0) -> Edges:
    return Edges(before, after, *(np.broadcast_to(np.asarray(value), len(after)) for value in (cost, extra, amount)))


def within_warps(steps: Steps, code: Code) -> list[Edges]:
    """Order of issue, the intervals of the pipes, and data dependences."""
    warp_start = latest(run_starts(steps.warp))
    follows = np.flatnonzero(warp_start != np.arange(len(warp_start)))
    return [
        _issue_order(steps, code, follows),
        _pipe_order(steps, code, warp_start),
        _data(steps, code, warp_start, follows),
        *(
            _scoreboards(steps, code, code.control, warp_start)
            if code.control
            else [_overwrites(steps, code, warp_start)]
        ),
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
    cost = np.where((release >= 0) & (block[first] == block[release]), COST["barrier"], FREE)
    release = order[np.maximum(release, 0)]
    cluster = (code.role[steps.code[release]] == Role.CLUSTER_BARRIER) & (cost != FREE)
    arrivals = edges_of(order[last[:-1]], order[last[1:]], FREE)
    return order, [arrivals, edges_of(release, order[first], cost, COST["cluster"], cluster)]


def _issue_order(steps: Steps, code: Code, follows: NDArray) -> Edges:
    gaps = np.full(len(Role), COST["issue"])
    gaps[[Role.BRANCH, Role.CONVERGE, Role.FENCE]] = COST["branch"], COST["converge"], COST["fence"]
    row = steps.code[follows - 1]
    advance = code.pc[steps.code[follows]] - code.pc[row]
    control = (code.role[row] == Role.BRANCH) | (code.role[row] == Role.CONVERGE)
    jumped = control & ((advance <= 0) | (advance >= _NEAR))
    cost = gaps[code.role[row]]
    # A branch's mask holds the lanes that take it.
    lanes = np.bitwise_count(steps.mask)
    branches = np.flatnonzero(code.role[row] == Role.BRANCH)
    taking = lanes[follows[branches] - 1]
    cost[branches[(taking > 0) & (taking < lanes[np.maximum(follows[branches] - 2, 0)])]] = COST["diverge"]
    if not code.control:
        return edges_of(follows - 1, follows, cost, COST["jump"], jumped)
    latency, share = _stalls_as_latencies(code, code.control)
    return edges_of(
        follows - 1,
        follows,
        cost,
        np.where(control, COST["jump"], latency[row]),
        np.where(control, jumped, share[row]),
    )


def _stalls_as_latencies(code: Code, control: Control) -> tuple[NDArray, NDArray]:
    """For each row, the cycles that the compiler makes it stall beyond its own, as a share of a pipe's latency: another
    design's compiler would stall in proportion. Pipes with no fixed latency count as the ALU."""
    latency, share = (
        np.full(len(code.pc), COST["alu.latency"]),
        np.maximum(control.stall - 1, 0) / COMPILED_LATENCIES["alu"],
    )
    for pipe, cycles in COMPILED_LATENCIES.items():
        own = (code.pipe == PIPES.index(pipe)) & (control.write_scoreboard < 0)
        latency[own], share[own] = COST[f"{pipe}.latency"], np.maximum(control.stall[own] - 1, 0) / cycles
    return latency, share


def _pipe_order(steps: Steps, code: Code, warp_start: NDArray) -> Edges:
    pipe = code.pipe[steps.code]
    order = np.argsort(pipe.astype(np.uint8), kind="stable")
    before, after = order[:-1], order[1:]
    chosen = np.flatnonzero((pipe[before] == pipe[after]) & (pipe[after] != NO_PIPE) & (before >= warp_start[after]))
    before, after = before[chosen], after[chosen]
    interval, lsu = _INTERVAL[pipe[before]], pipe[before] == _LSU
    replays = np.maximum(steps.wavefronts[before] - QUEUED_WAVEFRONTS, 0)
    return edges_of(
        before,
        after,
        np.where(lsu, interval, FREE),
        np.where(lsu, COST["replay"], interval),
        np.where(lsu, replays, code.slots[steps.code[before]]),
    )


def _data(steps: Steps, code: Code, warp_start: NDArray, follows: NDArray) -> Edges:
    reads, role = code.reads[steps.code], code.role[steps.code]
    # Fewer lanes than the instruction before, with no branch between, betray a guard.
    lanes = np.bitwise_count(steps.mask)
    guarded = follows[(lanes[follows] < lanes[follows - 1]) & (role[follows - 1] != Role.BRANCH)]
    guarded = guarded[role[guarded - 1] != Role.CONVERGE]
    if not code.control:
        reads[guarded, -1] = LAST_PREDICATE
    pending = np.where(role == Role.AWAIT_COPY, np.clip(code.immediate[steps.code], 0, 63), 0)
    before, after, register = _producers(code.writes[steps.code], reads, warp_start, pending)

    edges = _results(steps, code, before, after)
    guessed_guard = (register == LAST_PREDICATE) & (role[after] != Role.SELECT)
    branch_guard = (register >= PREDICATE) & (register < REGISTERS) & (role[after] == Role.BRANCH)
    return edges._replace(
        cost=np.where(guessed_guard | branch_guard & (edges.cost != MEMORY), COST["predicate"], edges.cost)
    )


def _results(steps: Steps, code: Code, before: NDArray, after: NDArray) -> Edges:
    """`after` awaits the result of `before`."""
    latency = _LATENCY[code.pipe]
    latency[code.role == Role.SPECIAL] = COST["special"]
    latency[(code.access >= 0) & (code.access != Access.STORE) | (code.role == Role.COMMIT)] = COST["memory"]
    row = steps.code[before]
    cost = latency[row]
    cost[(steps.mask[before] == 0) & (code.pipe[row] == _LSU)] = COST["alu.latency"]
    product = code.role[row] == Role.ASYNC_MMA
    extra = np.where(product, COST["tensor.interval"], COST["replay"])
    amount = np.where(product, code.slots[row], np.maximum(steps.wavefronts[before] - 1, 0))
    return edges_of(before, after, cost, extra, amount)


def _scoreboards(steps: Steps, code: Code, control: Control, warp_start: NDArray) -> list[Edges]:
    """An instruction awaits the latest to hold each scoreboard in its mask: for its result, or for reading its sources.

    A scoreboard is shared, so this finds waits that no register shows. Copies hold theirs in groups: see `_data`.
    """
    wait_mask, edges = control.wait_mask[steps.code], []
    for_result = np.where(np.isin(code.role, (Role.COMMIT, Role.ASYNC_MMA)), -1, control.write_scoreboard)
    for holds, is_result in ((for_result[steps.code], True), (control.read_scoreboard[steps.code], False)):
        holders, waiters = [], []
        for scoreboard in range(holds.max(initial=-1) + 1):
            held, after = np.flatnonzero(holds == scoreboard), np.flatnonzero(wait_mask >> scoreboard & 1)
            before = np.append(-1, held)[np.searchsorted(held, after)]
            # Only the first wait on a holder can delay anything.
            first = (before >= warp_start[after]) & run_starts(before)
            holders.append(before[first])
            waiters.append(after[first])
        if holders:
            before, after = np.concatenate(holders), np.concatenate(waiters)
            edges.append(
                _results(steps, code, before, after) if is_result else edges_of(before, after, COST["release"])
            )
    return edges


def _overwrites(steps: Steps, code: Code, warp_start: NDArray) -> Edges:
    """A load or store reads its registers only when it leaves the queue, and they cannot be written before that."""
    held = np.where((code.pipe == _LSU)[:, None], code.reads[:, :-1], -1)
    written = np.where(np.isin(code.writes, held), code.writes, -1)
    before, after, _ = _producers(held[steps.code], written[steps.code], warp_start, np.zeros(len(warp_start), int))
    near = after - before < LONGEST_HOLD
    return edges_of(before[near], after[near], COST["release"])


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
