"""The graph of what must happen before each instruction of some blocks can issue."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import latest, run_starts
from jaxmodel.profiles.constants import COMPILED_LATENCIES, LONGEST_HOLD, QUEUED_WAVEFRONTS
from jaxmodel.profiles.isa.code import LAST_COPY, LAST_MMA, LAST_PREDICATE, Code, Control
from jaxmodel.profiles.isa.opcodes import NO_PIPE, PIPES, Access, Role
from jaxmodel.traces.arrays import stable_order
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
    "sleep",  # a nanosecond of it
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
_LATENCY, _INTERVAL = (COST[f"{PIPES[0]}.{event}"] for event in ("latency", "interval"))  # plus the pipe's number
NO_MEETING = -1
_LSU, _ALU, _CONSTANT = map(PIPES.index, ("lsu", "alu", "constant"))
_COMPILED = np.array([*(COMPILED_LATENCIES.get(pipe, 0) for pipe in PIPES), 0])
_NEAR = 32  # bytes: the next instruction is never further, even where control words lie between
_SCOREBOARDS, _MOST_PENDING = 6, 63
_LONGEST_SLEEP = 1_000_000  # nanoseconds, as PTX limits it

_EDGE = np.dtype([("before", "i8"), ("after", "i8"), ("cost", "i8"), ("extra", "i8"), ("amount", "f8")])
# The latest step to use each pipe, to write each register, to keep it for a load or store, and to hold each scoreboard.
_LATEST = np.dtype(
    [
        ("in_pipe", "i4", NO_PIPE + 1),
        *((name, "i4", LAST_MMA + 1) for name in ("writer", "holder")),
        *((name, "i4", _SCOREBOARDS) for name in ("for_result", "for_sources")),
    ]
)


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


class _Columns(NamedTuple):
    """Those of `Steps` that decide the edges within a warp."""

    warp: NDArray
    code: NDArray
    mask: NDArray
    wavefronts: NDArray


class Edges(NamedTuple):
    """`after` issues no sooner than cost + amount x extra after `before`. Costs index PATH_EVENTS, or are FREE."""

    before: NDArray
    after: NDArray
    cost: NDArray
    extra: NDArray
    amount: NDArray


def edges_of(before: NDArray, after: NDArray, cost: object, extra: object = FREE, amount: object = 0.0) -> Edges:
    return Edges(before, after, *(np.full(len(after), value) for value in (cost, extra, amount)))


def within_warps(steps: Steps, code: Code) -> Edges:
    """Order of issue, the intervals of the pipes, and data dependences."""
    most = 2 + code.reads.shape[1] + max(code.writes.shape[1], 2 * _SCOREBOARDS)
    edges, copies = np.empty(most * len(steps.code), _EDGE), np.empty(len(steps.code), np.int32)
    columns = _Columns(steps.warp, steps.code, steps.mask, steps.wavefronts)
    count = _within_warps(
        columns, code, _COMPILED, np.full(_LATEST.itemsize // 4, -1, np.int32).view(_LATEST), copies, edges
    )
    return Edges(*(edges[name][:count] for name in Edges._fields))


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


@native
def _within_warps(
    steps: _Columns, code: Code, compiled: NDArray, state: NDArray, copies: NDArray, edges: NDArray
) -> int:
    """`copies` lists the steps that write LAST_COPY, since a wait for copies may leave the latest in flight."""
    latest, count, start, copied = state[0], 0, 0, 0
    for step in range(len(steps.code)):
        row = steps.code[step]
        role, pipe, is_guarded = code.role[row], code.pipe[row], False
        if step == 0 or steps.warp[step] != steps.warp[step - 1]:
            start = step
        else:
            count = _issue_order(steps, code, compiled, step, edges, count)
            # Fewer lanes than the instruction before, with no branch between, betray a guard.
            has_fewer = steps.mask[step].bit_count() < steps.mask[step - 1].bit_count()
            is_guarded = has_fewer and not _is_control(code.role[steps.code[step - 1]])
        if pipe != NO_PIPE and latest.in_pipe[pipe] >= start:
            count = _pipe_order(steps, code, latest.in_pipe[pipe], step, edges, count)
        latest.in_pipe[pipe] = step

        operands = len(code.reads[row])
        for operand in range(operands):
            register = code.reads[row, operand]
            if not code.control:
                register = LAST_PREDICATE if is_guarded and operand == operands - 1 else register
            before = latest.writer[register] if register >= 0 else -1
            if register == LAST_COPY and role == Role.AWAIT_COPY:
                pending = min(max(code.immediate[row], 0), _MOST_PENDING)
                before = copies[copied - 1 - pending] if pending < copied else -1
            if before >= start:
                count = _result(steps, code, before, step, edges, count)
                is_branch_guard = PREDICATE <= register < REGISTERS and role == Role.BRANCH
                is_guessed_guard = register == LAST_PREDICATE and role != Role.SELECT
                if is_guessed_guard or (is_branch_guard and edges[count - 1].cost != MEMORY):
                    edges[count - 1].cost = COST["predicate"]

        if code.control:
            count = _scoreboards(steps, code, code.control, latest, start, step, edges, count)
        else:
            count = _overwrites(code, row, latest, start, step, edges, count)
        for result in range(len(code.writes[row])):
            if code.writes[row, result] >= 0:
                latest.writer[code.writes[row, result]] = step
            if code.writes[row, result] == LAST_COPY:
                copies[copied], copied = step, copied + 1
    return count


def _add(edges: NDArray, count: int, before: int, after: int, cost: int, extra: int, amount: float) -> int:
    edge = edges[count]
    edge.before, edge.after, edge.cost, edge.extra, edge.amount = before, after, cost, extra, amount
    return count + 1


def _is_control(role: int) -> bool:
    return role in (Role.BRANCH, Role.CONVERGE)


def _issue_order(steps: _Columns, code: Code, compiled: NDArray, step: int, edges: NDArray, count: int) -> int:
    """The cycles that the compiler makes an instruction stall beyond its own count as a share of a pipe's latency:
    another design's compiler would stall in proportion. Pipes with no fixed latency count as the ALU."""
    row = steps.code[step - 1]
    role, cost, extra, amount = code.role[row], COST["issue"], COST["jump"], 0.0
    if role == Role.BRANCH:  # whose mask holds the lanes that take it
        is_split = 0 < steps.mask[step - 1].bit_count() < steps.mask[max(step - 2, 0)].bit_count()
        cost = COST["diverge"] if is_split else COST["branch"]
    elif role == Role.CONVERGE:
        cost = COST["converge"]
    elif role == Role.FENCE:
        cost = COST["fence"]
    if _is_control(role):
        amount = not 0 < code.pc[steps.code[step]] - code.pc[row] < _NEAR
    elif role == Role.SLEEP:
        extra, amount = COST["sleep"], min(max(code.immediate[row], 0), _LONGEST_SLEEP) * (steps.mask[step - 1] != 0)
    elif code.control:
        pipe = code.pipe[row] if compiled[code.pipe[row]] and code.control.write_scoreboard[row] < 0 else _ALU
        extra, amount = _LATENCY + pipe, max(code.control.stall[row] - 1, 0) / compiled[pipe]
    return _add(edges, count, step - 1, step, cost, extra, amount)


def _pipe_order(steps: _Columns, code: Code, before: int, after: int, edges: NDArray, count: int) -> int:
    row = steps.code[before]
    cost, extra, amount = FREE, _INTERVAL + code.pipe[row], code.slots[row]
    if code.pipe[row] == _LSU:
        cost, extra, amount = extra, COST["replay"], max(steps.wavefronts[before] - QUEUED_WAVEFRONTS, 0)
    return _add(edges, count, before, after, cost, extra, amount)


def _result(steps: _Columns, code: Code, before: int, after: int, edges: NDArray, count: int) -> int:
    """`after` awaits the result of `before`."""
    row = steps.code[before]
    role, pipe = code.role[row], code.pipe[row]
    cost = COST["issue"] if pipe == NO_PIPE else _LATENCY + pipe
    if pipe == _LSU and not steps.mask[before]:
        cost = COST["alu.latency"]
    elif (code.access[row] >= 0 and code.access[row] != Access.STORE) or role == Role.COMMIT:
        cost = MEMORY
    elif role == Role.SPECIAL:
        cost = COST["special"]
    extra, amount = COST["replay"], max(steps.wavefronts[before] - 1, 0)
    if role == Role.ASYNC_MMA:
        extra, amount = COST["tensor.interval"], code.slots[row]
    elif pipe == _CONSTANT:  # which serves one address at a time
        extra = _INTERVAL + pipe
    return _add(edges, count, before, after, cost, extra, amount)


def _scoreboards(
    steps: _Columns, code: Code, control: Control, latest: np.record, start: int, step: int, edges: NDArray, count: int
) -> int:
    """An instruction awaits the latest to hold each scoreboard in its mask: for its result, or for reading its sources.

    A scoreboard is shared, so this finds waits that no register shows. Only the first wait on a holder can delay
    anything. Copies and products hold theirs in groups, which their stand-in registers tell of.
    """
    row = steps.code[step]
    for scoreboard in range(_SCOREBOARDS * (control.wait_mask[row] != 0)):
        if control.wait_mask[row] >> scoreboard & 1:
            if latest.for_result[scoreboard] >= start:
                count = _result(steps, code, latest.for_result[scoreboard], step, edges, count)
            if latest.for_sources[scoreboard] >= start:
                count = _add(edges, count, latest.for_sources[scoreboard], step, COST["release"], FREE, 0)
            latest.for_result[scoreboard] = latest.for_sources[scoreboard] = -1
    if 0 <= control.write_scoreboard[row] < _SCOREBOARDS and code.role[row] not in (Role.COMMIT, Role.ASYNC_MMA):
        latest.for_result[control.write_scoreboard[row]] = step
    if 0 <= control.read_scoreboard[row] < _SCOREBOARDS:
        latest.for_sources[control.read_scoreboard[row]] = step
    return count


def _overwrites(code: Code, row: int, latest: np.record, start: int, step: int, edges: NDArray, count: int) -> int:
    """A load or store reads its registers only when it leaves the queue, and they cannot be written before that."""
    for result in range(len(code.writes[row])):
        before = latest.holder[code.writes[row, result]] if code.writes[row, result] >= 0 else -1
        if before >= start and step - before < LONGEST_HOLD:
            count = _add(edges, count, before, step, COST["release"], FREE, 0)
    for operand in range((len(code.reads[row]) - 1) * (code.pipe[row] == _LSU)):
        if code.reads[row, operand] >= 0:
            latest.holder[code.reads[row, operand]] = step
    return count
