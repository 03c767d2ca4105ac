"""The intervals of one representative warp, which the published models start from.

An interval is a run of instructions that issue back to back, and the stall after it. The warp is run alone once, at
round latencies, and each stall is kept as a sum of latencies, so that a model can price it for any GPU.
"""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import concatenate, run_edges, take
from jaxmodel.profiles.critical_path.dependences import FREE, PATH_EVENTS, Edges, Steps, edges_of, within_warps
from jaxmodel.profiles.critical_path.longest import Graph
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import PIPES, Role
from jaxmodel.profiles.schema import KINDS, Intervals

_WINDOWS, _WINDOW = 8, 768  # of a long warp, these instructions are analysed
# Cycles that only decide where intervals end. They lean high: a stall that a GPU does not have is priced at 0.
_ROUND = {"issue": 1, "replay": 1, "memory": 400, "predicate": 13, "barrier": 20, "special": 25, "sleep": 2}
_ROUND |= {f"{pipe}.latency": 30 for pipe in ("fp64", "xu", "tensor", "constant", "lsu")}
_NOMINAL = np.array([*(_ROUND.get(name, 7) for name in PATH_EVENTS), 0])
_L1_OCTAVE = 9  # 64 KiB: it only spreads the misses over the intervals, and a model gives their number
_ISSUE, _BARRIER = PATH_EVENTS.index("issue"), PATH_EVENTS.index("barrier")
_IS_DELAY = np.array([*(not name.endswith(".interval") for name in PATH_EVENTS), False])


def intervals(block: Steps, code: Code, counts: dict[str, NDArray], l1_missed: NDArray) -> Intervals:
    """`block` holds the distinct warps of a typical block. `counts` (see `DemandCounter`) and the missed sectors, which
    have one entry an octave of capacity, are by row of `code`, for the whole grid."""
    warp = _longest_warp(block)
    gaps = np.vstack([np.diff(_issue_times(warp, code), axis=0), np.arange(FREE) == _ISSUE])
    cycles = np.einsum("ic,c", gaps, _NOMINAL[:FREE])  # a matrix product would wake BLAS's threads
    last = np.append(np.flatnonzero(cycles > 1.01), len(gaps) - 1)
    lengths = np.diff(last, prepend=-1)
    kind = _kinds(lengths, gaps[last], cycles[last])
    number = np.bincount(kind, minlength=KINDS)
    instructions = np.bincount(kind, lengths, KINDS)

    loaded = l1_missed[warp.code, _L1_OCTAVE] / counts["executions"][warp.code] * (code.writes[warp.code, 0] >= 0)
    slots = (code.pipe[warp.code, None] == np.arange(len(PIPES))) * code.slots[warp.code, None]
    demand = _sum_by(np.repeat(kind, lengths), np.column_stack([slots, warp.wavefronts, loaded]))
    # What only other warps ask for is spread evenly over this one.
    demand = np.where(demand.any(axis=0), demand, instructions[:, None])
    each = 1 / np.maximum(number, 1)
    return Intervals(
        number / len(gaps), instructions * each, _sum_by(kind, gaps[last]) * each[:, None], demand / demand.sum(axis=0)
    )


def _sum_by(kind: NDArray, rows: NDArray) -> NDArray:
    width = rows.shape[1]
    cells = kind[:, None] * width + np.arange(width)
    return np.bincount(cells.ravel(), rows.ravel(), KINDS * width).reshape(KINDS, width)


def _longest_warp(block: Steps) -> Steps:
    """A block lasts as long as its longest warp. Of a very long one, evenly spaced windows stand for the whole."""
    edges = run_edges(block.warp)
    longest = np.diff(edges).argmax()
    start, length = edges[longest], edges[longest + 1] - edges[longest]
    if length <= _WINDOWS * _WINDOW:
        return take(block, np.arange(start, start + length))
    firsts = start + (2 * np.arange(_WINDOWS) + 1) * length // (2 * _WINDOWS) - _WINDOW // 2
    return take(block, (firsts[:, None] + np.arange(_WINDOW)).ravel())


def _issue_times(warp: Steps, code: Code) -> NDArray:
    """[instructions, PATH_EVENTS] how often each delay lies on the longest path to each instruction.

    issue_i = max(issue_(i-1) + 1, issue_j + latency_j for each producer j)
    """
    at = np.flatnonzero(code.role[warp.code[:-1]] == Role.BARRIER)
    edges = concatenate([within_warps(warp, code), edges_of(at, at + 1, _BARRIER)])
    edges = take(edges, np.flatnonzero(_IS_DELAY[edges.cost])[::-1])  # a busy pipe is the model's structural stall
    times = np.zeros((len(warp.code), FREE + 1))
    _accumulate(Graph(edges, np.arange(len(times))).binding(_NOMINAL), times)
    return times[:, :FREE]


@native
def _accumulate(binding: Edges, times: NDArray) -> None:
    for edge in range(len(binding.after)):
        before, after = times[binding.before[edge]], times[binding.after[edge]]
        for event in range(FREE):
            after[event] = before[event]
        after[binding.cost[edge]] += 1
        after[binding.extra[edge]] += binding.amount[edge]


def _kinds(lengths: NDArray, gaps: NDArray, cycles: NDArray) -> NDArray:
    """Intervals are alike if they wait for the same thing, about as long, and are about as long themselves."""
    cause = (gaps * _NOMINAL[:FREE]).argmax(axis=1)
    for octaves in (0.25, 0.5, 1, 2, 4):
        stall, length = (np.log2([cycles, lengths]) // octaves).astype(np.int64)
        keys, kind = np.unique(cause << 16 | stall << 8 | length, return_inverse=True)
        if len(keys) <= KINDS:
            break
    return kind * KINDS // max(len(keys), KINDS)
