"""Critical paths of a few typical blocks, as counts of each kind of delay.

A lone block's time is the longest path through its dependence graph, so it is convex and piecewise linear in the
latencies. The path found at each corner of latency space gives one of the pieces.
"""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import concatenate, follow, latest, offsets, run_starts, scatter, stable_order, take
from jaxmodel.profiles.critical_path.dependences import (
    FREE,
    MEMORY,
    PATH_EVENTS,
    Edges,
    Steps,
    across_warps,
    within_warps,
)
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Role
from jaxmodel.profiles.schema import Paths

_CLASSES_AN_OCTAVE = 4  # of a block's longest warp
_MOST_CLASSES = 8
_BUDGET = 100_000  # steps analysed; longer blocks are cut to evenly spaced windows
_WINDOWS = 8

_NOMINAL = {"issue": 1, "branch": 5, "jump": 5, "converge": 5, "barrier": 20, "predicate": 13, "special": 25}
_NOMINAL |= {
    "replay": 1,
    "cluster": 200,
    "diverge": 10,
    "fence": 500,
    "release": 15,
    "fp32.interval": 1,
    "xu.interval": 8,
    "lsu.interval": 4,
    "tensor.interval": 6,
}
_NOMINAL |= {"fp16.latency": 6, "fp64.latency": 8, "xu.latency": 17, "tensor.latency": 26, "lsu.latency": 23}
_NOMINAL |= {"constant.latency": 30, "constant.interval": 8, "uniform.latency": 7}


def corner(memory: float, latencies: float = 1) -> NDArray:
    """Round figures for each of PATH_EVENTS, then FREE. They only steer the search: a model prices the paths itself."""
    nominal = {**_NOMINAL, "memory": memory}
    typical = [nominal.get(name, 4 if name.endswith("latency") else 2) for name in PATH_EVENTS]
    return np.append(np.where([name.endswith("latency") for name in PATH_EVENTS], latencies, 1) * typical, 0)


# Memory that hits in L1, memory under load, and slow pipes. The second is the typical one.
_CORNERS = np.array([corner(33), corner(600), corner(100, latencies=4)])
TYPICAL_CORNER = 1


class PathSampler:
    """Keeps the first block of each class of length, and the longest block of all."""

    def __init__(self) -> None:
        self._blocks: dict[int, tuple[int, Steps]] = {}
        self._longest = 0

    def add(self, code: Code, block_warps: NDArray, longest: NDArray, edges: NDArray, *columns: NDArray) -> None:
        """Block b has warps `block_warps[b:b + 2]`, warp w has steps `edges[w:w + 2]`; then code, mask, wavefronts."""
        classes, first = np.unique(_classify(longest), return_index=True)
        wanted = {key: b for key, b in zip(classes.tolist(), first.tolist(), strict=True) if key not in self._blocks}
        if longest.max() > self._longest:
            self._longest = int(longest.max())
            wanted[-1] = int(longest.argmax())
        for key, b in wanted.items():
            bounds = edges[block_warps[b] : block_warps[b + 1] + 1]
            steps = _distinct_warps(code, np.diff(bounds), *(values[bounds[0] : bounds[-1]] for values in columns))
            self._blocks[key] = int(longest[b]), steps

    def typical(self, longest: NDArray) -> Steps:
        """The distinct warps of a block of median length."""
        median = np.sort(longest)[len(longest) // 2]
        return self._blocks[int(_classify(median))][1]

    def finish(self, code: Code, longest: NDArray) -> tuple[Paths, NDArray, NDArray]:
        """The paths, each block's typical time alone, and the share of that time that waits on each row of `code`."""
        ordered = np.sort(longest)
        quantiles = np.searchsorted(
            np.cumsum(ordered), (np.arange(_MOST_CLASSES) + 0.5) / _MOST_CLASSES * ordered.sum()
        )
        keys = [*np.unique(_classify(np.append(ordered[quantiles], ordered[len(ordered) // 2]))).tolist(), -1]
        chosen = dict(self._blocks[key] for key in keys)  # by length, ascending
        lengths, samples = np.array(list(chosen)), list(chosen.values())
        shortened = [_windows(steps, _BUDGET // len(samples)) for steps in samples]
        numbered = [s._replace(block=s.block + i, warp=s.warp + (i << 16)) for i, (s, _) in enumerate(shortened)]
        steps = concatenate(numbered)
        paths = critical_paths(steps, code, _CORNERS)
        whole = np.array([1 / share for _, share in shortened])
        counts = np.array([_count(path, steps.block[path.after], len(samples)) for path in paths]) * whole[:, None]
        counts[:, :, PATH_EVENTS.index("issue")] += 1  # the last instruction's own

        # Every block stands for a stretched copy of the sample nearest in length.
        nearest = np.searchsorted(np.sqrt(lengths[:-1] * lengths[1:]), longest)
        stretch = longest / lengths[nearest]
        weights = np.bincount(nearest, stretch, len(samples)) / len(longest)
        times = counts[TYPICAL_CORNER] @ _CORNERS[TYPICAL_CORNER, :FREE]
        alone = times[nearest] * stretch
        slowest = alone.argmax()
        mean, worst = weights @ counts, counts[:, nearest[slowest]] * stretch[slowest]

        typical = paths[TYPICAL_CORNER]
        weight = (weights * whole)[steps.block[typical.after]]
        waits = np.flatnonzero(typical.cost == MEMORY)
        waiter = typical.after[waits]
        opens_phase = run_starts(steps.block[waiter], steps.phase[waiter])
        stalls = np.bincount(
            steps.code[typical.before], _delays(typical, _CORNERS[TYPICAL_CORNER]) * weight, len(code.pc)
        )
        summary = Paths(
            mean=mean,
            longest=worst,
            waits=np.array([mean[TYPICAL_CORNER, MEMORY], worst[TYPICAL_CORNER, MEMORY]]),
            in_phase=weight[waits][opens_phase].sum() / max(weight[waits].sum(), 1e-9),
            warp_instructions=longest.max(),
        )
        return summary, alone, stalls / max(stalls.sum(), 1e-9)


def critical_paths(steps: Steps, code: Code, corners: NDArray) -> list[Edges]:
    """The edges of the longest path through the blocks, one after another, at each row of costs.

    Charging every edge `most x the issue slots that it spans - its delay` turns this into a shortest-path problem with
    positive weights, since all paths span the same slots in all.
    """
    from scipy.sparse import csgraph, csr_array  # slow to import, and a cached profile never needs it

    order, joins = across_warps(steps, code)
    size = len(order)
    rank = np.empty(size, np.int32)
    rank[order] = np.arange(size)
    edges = concatenate(within_warps(steps, code) + joins)
    edges = take(edges, stable_order(rank[edges.before]))
    before, after = rank[edges.before], rank[edges.after]
    rows = np.searchsorted(before, np.arange(size + 1)).astype(np.int32)
    paths = []
    for costs in corners:
        delays = _delays(edges, costs)
        weights = (delays.max(initial=0) + 1) * (after - before) - delays
        graph = csr_array((weights, after, rows), (size, size))
        previous = csgraph.dijkstra(graph, indices=0, return_predecessors=True)[1]
        nodes = follow(np.maximum(previous, 0), size - 1)
        successor = np.full(size, -1)
        successor[nodes[1:]] = nodes[:-1]
        # Two instructions can be joined by several edges: the slowest is the one on the path.
        taken = np.flatnonzero(successor[before] == after)
        taken = taken[stable_order(before[taken].astype(np.int64) << 24 | (16 * delays[taken]).astype(np.int64))]
        paths.append(take(edges, taken[run_starts(before[taken][::-1])[::-1]]))
    return paths


def _classify(lengths: NDArray) -> NDArray:
    return (_CLASSES_AN_OCTAVE * np.log2(lengths)).astype(int)


def _delays(edges: Edges, costs: NDArray) -> NDArray:
    return costs[edges.cost] + costs[edges.extra] * edges.amount


def _count(path: Edges, block: NDArray, blocks: int) -> NDArray:
    cell, size = block * (FREE + 1), blocks * (FREE + 1)
    counts = np.bincount(cell + path.cost, minlength=size) + np.bincount(cell + path.extra, path.amount, size)
    return counts.reshape(blocks, -1)[:, :FREE]


def _distinct_warps(code: Code, lengths: NDArray, rows: NDArray, masks: NDArray, wavefronts: NDArray) -> Steps:
    """One block, less the warps that repeat an earlier one's instructions."""
    warp = np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    marks = scatter(np.arange(1, len(code.pc) + 1) ** 2)[rows] * (np.float32(1) + (masks > 0))
    position = np.arange(len(warp)) - offsets(lengths)[warp]
    fingerprint = np.add.reduceat(marks * scatter(position + 1), offsets(lengths), dtype=float)
    distinct = np.zeros(len(lengths), bool)
    distinct[np.unique(fingerprint, return_index=True)[1]] = True
    kept = np.flatnonzero(distinct[warp])
    warp, rows, masks = warp[kept], rows[kept], masks[kept]
    barrier = np.isin(code.role, (Role.BARRIER, Role.CLUSTER_BARRIER))[rows] & (masks > 0)
    passed = np.cumsum(barrier, dtype=np.int32) - barrier
    phase = passed - passed[latest(run_starts(warp))]
    return Steps(np.zeros(len(warp), np.int32), warp, phase, rows, masks, wavefronts[kept])


def _windows(steps: Steps, budget: int) -> tuple[Steps, float]:
    """Evenly spaced parts of a block with about `budget` steps in all, and the share of the block that they are."""
    share = budget / len(steps.code)
    if share >= 1:
        return steps, 1.0
    if steps.phase.max() * share >= 4 * _WINDOWS:  # whole phases, so that the warps still meet at their barriers
        progress = steps.phase / (steps.phase.max() + 1)
    else:
        starts = run_starts(steps.warp, steps.phase)
        run = np.cumsum(starts) - 1
        progress = (np.arange(len(run)) - latest(starts)) / np.bincount(run)[run]
    kept = take(steps, progress * _WINDOWS % 1 < share)
    return kept, len(kept.code) / len(steps.code)
