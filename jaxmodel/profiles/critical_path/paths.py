"""Critical paths of a few typical blocks, as counts of each kind of delay.

A lone block's time is the longest path through its dependence graph, so it is convex and piecewise linear in the
latencies. The path found at each corner of latency space gives one of the pieces.
"""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import concatenate, is_among, latest, offsets, run_edges, run_starts, take
from jaxmodel.profiles.constants import GROUP_WARPS
from jaxmodel.profiles.critical_path.coupled import coupled_paths
from jaxmodel.profiles.critical_path.dependences import (
    COST,
    FREE,
    MEMORY,
    NO_MEETING,
    PATH_EVENTS,
    Edges,
    Steps,
    across_warps,
    within_warps,
)
from jaxmodel.profiles.critical_path.longest import Graph, delays_of
from jaxmodel.profiles.critical_path.meetings import Meetings, completed, is_coupled, is_named_barrier
from jaxmodel.profiles.demand.requests import Requests
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Role
from jaxmodel.profiles.schema import Paths
from jaxmodel.traces.hashing import GOLDEN

_CLASSES_AN_OCTAVE = 4  # of a block's longest warp
_MOST_CLASSES = 8
_LONGEST = -1  # in place of a class: the longest block of all
_BUDGET = 100_000  # steps analysed; longer blocks are cut to evenly spaced windows
_WINDOWS = 8
_COUPLED_BUDGET = 600_000  # likewise; coupled warps must keep their meetings, so their beginning stands for the rest

_NOMINAL: dict[str, float] = {"issue": 1, "branch": 5, "jump": 5, "converge": 5, "barrier": 20}
_NOMINAL |= {
    "predicate": 13,
    "special": 25,
    "replay": 1,
    "cluster": 200,
    "diverge": 10,
    "fence": 500,
    "sleep": 1.5,
    "release": 15,
    "fp32.interval": 1,
    "xu.interval": 8,
    "lsu.interval": 4,
    "tensor.interval": 6,
}
_NOMINAL |= {"fp16.latency": 6, "fp64.latency": 8, "xu.latency": 17, "tensor.latency": 26, "lsu.latency": 23}
_NOMINAL |= {"constant.latency": 30, "constant.interval": 8, "uniform.latency": 7, "bulk": 170, "receive": 2, "send": 3}


def corner(memory: float, latencies: float = 1) -> NDArray:
    """Round figures for each of PATH_EVENTS, then FREE. They only steer the search: a model prices the paths itself."""
    nominal = {**_NOMINAL, "memory": memory}
    typical = [nominal.get(name, 4 if name.endswith("latency") else 2) for name in PATH_EVENTS]
    return np.append(np.where([name.endswith("latency") for name in PATH_EVENTS], latencies, 1) * typical, 0)


# Memory that hits in L1, memory under load, and slow pipes. The second is the typical one.
_CORNERS = np.array([corner(33), corner(600), corner(100, latencies=4)])
TYPICAL_CORNER = 1
# A pipeline is bound by its tensor cores, by memory, or by neither alone. The last has quick ones, that await operands.
_COUPLED_CORNERS = np.array([corner(33), corner(500), corner(1200)])
_COUPLED_CORNERS[:, COST["tensor.interval"]] = 4, 4, 2


class PathSampler:
    """Keeps the first block of each class of length, and the longest block of all."""

    def __init__(self, threads: int) -> None:
        self._threads = threads
        self._blocks: dict[int, tuple[int, Steps]] = {}
        self._longest = 0

    def wanted(self, longest: NDArray) -> dict[int, list[int]]:
        """The blocks of a chunk to `keep`, each with its keys. `longest` is each one's longest warp."""
        classes, first = np.unique(_classify(longest), return_index=True)
        wanted = {b: [key] for key, b in zip(classes.tolist(), first.tolist(), strict=True) if key not in self._blocks}
        if longest.max() > self._longest:
            self._longest = int(longest.max())
            wanted.setdefault(int(longest.argmax()), []).append(_LONGEST)
        return wanted

    def keep(
        self,
        keys: list[int],
        code: Code,
        edges: NDArray,
        rows: NDArray,
        masks: NDArray,
        requests: Requests,
        meetings: Meetings | None,
    ) -> None:
        """The block's warp w has the chunk's steps `edges[w:w + 2]`. `meetings` are given if the warps are coupled."""
        own, lengths, size = slice(edges[0], edges[-1]), np.diff(edges), edges[-1] - edges[0]
        warp, step = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths), requests.each["step"] - edges[0]
        for_all = is_among(code.role, Role.BARRIER, Role.CLUSTER_BARRIER)
        barrier = (for_all & ~is_named_barrier(code, self._threads))[rows[own]] & (masks[own] > 0)
        passed = np.cumsum(barrier, dtype=np.int32) - barrier
        phase = passed - np.repeat(passed[offsets(lengths)], lengths)
        wavefronts, lines = np.zeros((2, size), np.float32)
        wavefronts[step] = requests.total("wavefronts")
        steps = Steps(
            np.zeros_like(warp),
            warp,
            phase,
            rows[own],
            masks[own],
            wavefronts,
            np.full(size, NO_MEETING, np.int8),
            lines,
        )
        if meetings:
            lines = np.bincount(step, requests.total("lines"), size)
            steps = steps._replace(meeting=meetings.by_step(len(rows))[own], lines=lines)
            steps = steps._replace(meeting=completed(steps, code))
        self._blocks |= dict.fromkeys(keys, (int(lengths.max()), _distinct_warps(steps, code, bool(meetings))))

    def typical(self, longest: NDArray) -> Steps:
        """The distinct warps of a block of median length."""
        median = np.sort(longest)[len(longest) // 2]
        return self._blocks[int(_classify(median))][1]

    def finish(self, code: Code, longest: NDArray, multicast_lines: float) -> tuple[Paths, NDArray, NDArray]:
        """The paths, each block's typical time alone, and the share of that time that waits on each row of `code`.

        `multicast_lines` are those that a mean block receives by multicast, its own among them.
        """
        ordered = np.sort(longest)
        quantiles = np.searchsorted(
            np.cumsum(ordered), (np.arange(_MOST_CLASSES) + 0.5) / _MOST_CLASSES * ordered.sum()
        )
        keys = [*np.unique(_classify(np.append(ordered[quantiles], ordered[len(ordered) // 2]))).tolist(), _LONGEST]
        chosen = dict(self._blocks[key] for key in keys)  # by length, ascending
        lengths, samples = np.array(list(chosen)), list(chosen.values())
        if coupled := is_coupled(code, self._threads):
            samples = [_receiving(steps, code, multicast_lines * n / longest.mean()) for n, steps in chosen.items()]
            shortened = [_beginning(steps, _COUPLED_BUDGET // len(samples)) for steps in samples]
        else:
            shortened = [_windows(steps, _BUDGET // len(samples)) for steps in samples]
        numbered = [s._replace(block=s.block + i, warp=s.warp + (i << 16)) for i, (s, _) in enumerate(shortened)]
        steps = concatenate(numbered)
        corners = _COUPLED_CORNERS if coupled else _CORNERS
        paths = _coupled_paths(numbered, code) if coupled else critical_paths(steps, code, corners)
        whole = np.array([1 / share for _, share in shortened])
        counts = np.array([_count(path, steps.block[path.after], len(samples)) for path in paths]) * whole[:, None]
        counts[:, :, PATH_EVENTS.index("issue")] += 1  # the last instruction's own

        # Every block stands for a stretched copy of the sample nearest in length.
        nearest = np.searchsorted(np.sqrt(lengths[:-1] * lengths[1:]), longest)
        stretch = longest / lengths[nearest]
        weights = np.bincount(nearest, stretch, len(samples)) / len(longest)
        times = counts[TYPICAL_CORNER] @ corners[TYPICAL_CORNER, :FREE]
        alone = times[nearest] * stretch
        slowest = alone.argmax()
        mean, worst = weights @ counts, counts[:, nearest[slowest]] * stretch[slowest]

        typical = paths[TYPICAL_CORNER]
        weight = (weights * whole)[steps.block[typical.after]]
        waits = np.flatnonzero(typical.cost == MEMORY)
        waiter = typical.after[waits]
        opens_phase = run_starts(steps.block[waiter], steps.phase[waiter])
        stalls = np.bincount(
            steps.code[typical.before], delays_of(typical, corners[TYPICAL_CORNER]) * weight, len(code.pc)
        )
        summary = Paths(
            mean=mean,
            longest=worst,
            waits=np.array([mean[TYPICAL_CORNER, MEMORY], worst[TYPICAL_CORNER, MEMORY]]),
            in_phase=weight[waits][opens_phase].sum() / max(weight[waits].sum(), 1e-9),
            warp_instructions=longest.max(),
            coupled=coupled,
        )
        return summary, alone, stalls / max(stalls.sum(), 1e-9)


def critical_paths(steps: Steps, code: Code, corners: NDArray) -> list[Edges]:
    """The edges of the longest path through the blocks, one after another, at each row of costs."""
    order, joins = across_warps(steps, code)
    return list(map(Graph(concatenate([within_warps(steps, code), *joins]), order).longest_path, corners))


def _coupled_paths(blocks: list[Steps], code: Code) -> list[Edges]:
    """Likewise. Each block has a graph of its own."""
    by_block = []
    for block, first in zip(blocks, offsets(np.array([len(block.code) for block in blocks])), strict=True):
        paths = coupled_paths(block, code, _COUPLED_CORNERS, TYPICAL_CORNER)
        by_block.append([path._replace(before=path.before + first, after=path.after + first) for path in paths])
    return list(map(concatenate, zip(*by_block, strict=True)))


def _classify(lengths: NDArray) -> NDArray:
    return (_CLASSES_AN_OCTAVE * np.log2(lengths)).astype(int)


def _count(path: Edges, block: NDArray, blocks: int) -> NDArray:
    cell, size = block * (FREE + 1), blocks * (FREE + 1)
    counts = np.bincount(cell + path.cost, minlength=size) + np.bincount(cell + path.extra, path.amount, size)
    return counts.reshape(blocks, -1)[:, :FREE]


def _distinct_warps(steps: Steps, code: Code, are_coupled: bool) -> Steps:
    """One block, less the warps that repeat an earlier one's instructions and meetings.

    Warps that share the first tensor core all stay, since they take turns on it.
    """
    starts = np.flatnonzero(run_starts(steps.warp))
    fingerprint = np.zeros(len(starts), np.int64)
    _fingerprint(steps.warp, steps.code, steps.mask, steps.meeting if are_coupled else None, fingerprint)
    if (products := code.role == Role.ASYNC_MMA).any():
        warps = np.arange(len(starts))
        takes_turns = np.logical_or.reduceat(products[steps.code], starts) & (warps % GROUP_WARPS == 0)
        fingerprint[takes_turns] = -1 - warps[takes_turns]
    copies = np.zeros(len(starts), np.float32)
    _, first, count = np.unique(fingerprint, return_index=True, return_counts=True)
    copies[first] = count
    kept = steps if copies.all() else take(steps, (copies > 0)[steps.warp])
    return kept._replace(lines=kept.lines * copies[kept.warp]) if are_coupled else kept


@native
def _fingerprint(warps: NDArray, rows: NDArray, masks: NDArray, meetings: NDArray | None, digests: NDArray) -> None:
    for step in range(len(rows)):
        digest = digests[warps[step]] + 2 * rows[step] + (masks[step] > 0) + 1
        if meetings is not None:
            digest += meetings[step] * GOLDEN
        digests[warps[step]] = (digest ^ digest >> 29) * GOLDEN


def _receiving(steps: Steps, code: Code, multicast_lines: float) -> Steps:
    """With the lines that the block's neighbours multicast to it, as if its own multicasts brought them."""
    multicast = code.multicast[steps.code]
    growth = max(multicast_lines / max(steps.lines[multicast].sum(), 1), 1)
    return steps._replace(lines=np.where(multicast, growth * steps.lines, steps.lines))


def _beginning(steps: Steps, budget: int) -> tuple[Steps, float]:
    """The first part of each warp, with about `budget` steps in all, and the share of the block that they are."""
    share, position = budget / len(steps.code), np.arange(len(steps.code)) - latest(run_starts(steps.warp))
    kept = take(steps, position < share * np.bincount(steps.warp)[steps.warp])
    return kept, len(kept.code) / len(steps.code)


def _windows(steps: Steps, budget: int) -> tuple[Steps, float]:
    """Evenly spaced parts of a block with about `budget` steps in all, and the share of the block that they are."""
    share = budget / len(steps.code)
    if share >= 1:
        return steps, 1.0
    if steps.phase.max() * share >= 4 * _WINDOWS:  # whole phases, so that the warps still meet at their barriers
        progress = np.arange(steps.phase.max() + 1) / (steps.phase.max() + 1)
        kept = take(steps, (progress * _WINDOWS % 1 < share)[steps.phase])
    else:
        edges, is_kept = run_edges(steps.warp, steps.phase), np.empty(len(steps.code), bool)
        _mark_windows(edges, budget, is_kept)
        kept = take(steps, is_kept)
    return kept, len(kept.code) / len(steps.code)


@native
def _mark_windows(edges: NDArray, budget: int, is_kept: NDArray) -> None:
    for run in range(len(edges) - 1):
        for step in range(edges[run], edges[run + 1]):
            progress = (step - edges[run]) / (edges[run + 1] - edges[run]) * _WINDOWS
            is_kept[step] = progress - int(progress) < budget / len(is_kept)
