"""An LRU stack of sampled lines that lasts for thousands of launches, at a small cost for each."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import concatenate, run_starts, take
from jaxmodel.profiles.reuse.distances import larger_before
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE
from jaxmodel.traces.arrays import ranges

_DEEPEST = 1 << 19  # entries, past which the older half can no longer be found again
_ROW = 64  # places whose weights are kept summed
_REACH = 1.5 * LINES_A_GRANULE  # mean gaps: the hash leaves no line of a dense range further from a sampled one


class Entries(NamedTuple):
    """Sampled lines, ascending."""

    line: NDArray
    gap: NDArray  # mean distance between the sampled lines of a dense range
    sectors: NDArray  # a bit for each that the entry holds
    weight: NDArray  # how much of the stack it stands for; 0 once it is displaced
    place: NDArray  # larger is nearer to the top


class Displaced(NamedTuple):
    """Entries whose sectors were pushed again."""

    by: NDArray  # the index of the new entry
    weight: NDArray
    place: NDArray


_NONE = Entries(*(np.zeros(0, kind) for kind in (np.int64, float, np.uint8, float, np.int64)))


class SampledLru:
    """New entries join a short table that is merged into the long one now and then, so a small kernel costs little."""

    def __init__(self) -> None:
        self._long = self._short = _NONE
        self._weights = np.zeros((1, _ROW))  # by place
        self._row_sums = np.zeros(1)
        self._under = np.zeros(2)  # the weight under each row in use, and then the total

    def reserve(self, places: int) -> None:
        """Make room for the places below this one."""
        rows = places // _ROW + 1
        if rows > len(self._row_sums):
            self._weights = np.pad(self._weights, ((0, rows), (0, 0)))
            self._row_sums = np.pad(self._row_sums, (0, rows))
        if rows >= len(self._under):
            self._under = np.append(self._under, np.full(rows + 1 - len(self._under), self._under[-1]))

    def depth(self, place: NDArray) -> NDArray:
        """The weight at and above each place."""
        row, cell = np.divmod(place, _ROW)
        new_row = run_starts(row)  # neighbours in memory are mostly neighbours in time
        from_top = self._weights[row[new_row], ::-1].cumsum(axis=1)
        return self._under[-1] - self._under[row + 1] + from_top[new_row.cumsum() - 1, _ROW - 1 - cell]

    def lowest_within(self, depths: NDArray) -> NDArray:
        """For each depth, the lowest place that is no deeper."""
        below = self._under[-1] - depths - 1e-6  # the weight that must lie under the place
        place, cut = np.zeros(len(depths), np.int64), below > 0
        row = self._under.searchsorted(below[cut]) - 1
        up_to = self._under[row, None] + self._weights[row].cumsum(axis=1)
        place[cut] = row * _ROW + (up_to < below[cut, None]).sum(axis=1) + 1
        return place

    def reuse_depths(self, new: Entries, first: NDArray) -> NDArray:
        """How deep each new line lies when a launch first touches it, in the order `first`; infinity if absent.

        depth = the weight above it in the stack + the launch's earlier lines, less those counted in both
        """
        place = np.maximum(_nearest(self._long, new.line), _nearest(self._short, new.line))
        depths = np.full(len(place), np.inf)
        if (place >= 0).any():
            order = np.argsort(first)
            place = place[order]
            earlier = np.arange(len(order))
            fresh = earlier - larger_before(np.argsort(np.argsort(place, kind="stable")))
            mean_weight = (np.cumsum(new.weight[order]) - new.weight[order]) / np.maximum(earlier, 1)
            depths[order] = np.where(place >= 0, self.depth(np.maximum(place, 0)) + fresh * mean_weight, np.inf)
        return depths

    def displace(self, new: Entries) -> Displaced:
        """Unlist the sectors that these entries are about to bring to the top. They weigh until `push`."""
        gap = float(new.gap[0])
        reach, parts = int(_REACH * (gap - 1)), []
        for held in (self._long, self._short):
            ends = np.searchsorted(held.line, new.line + reach, "right")
            starts = np.maximum(np.searchsorted(held.line, new.line - reach), np.append(0, ends[:-1]))
            covered, by = ranges(starts, ends - starts), np.repeat(np.arange(len(ends)), ends - starts)
            # A coarse sample is not displaced by a fine one, which covers too little of what it stands for.
            hit = (held.gap[covered] <= 2 * _REACH * gap) & (held.sectors[covered] & new.sectors[by] > 0)
            covered, by = covered[hit], by[hit]
            before = held.sectors[covered]
            held.sectors[covered] = left = before & ~new.sectors[by]
            lost = held.weight[covered] * (1 - np.bitwise_count(left) / np.bitwise_count(before).astype(float))
            held.weight[covered] -= lost
            parts.append(Displaced(by, lost, held.place[covered]))
        return concatenate(parts)

    def push(self, new: Entries, displaced: Displaced) -> None:
        place, change = np.append(displaced.place, new.place), np.append(-displaced.weight, new.weight)
        np.add.at(self._weights.ravel(), place, change)
        np.add.at(self._row_sums, place // _ROW, change)
        lowest, rows = place.min() // _ROW, len(self._under) - 1
        self._under[lowest + 1 :] = self._under[lowest] + self._row_sums[lowest:rows].cumsum()
        self._short = _merged(self._short, new)
        # Merge once the short table has cost as much to keep up as a merge does.
        if len(self._short.line) ** 2 > 2 * len(new.line) * len(self._long.line):
            self._long, self._short = _merged(self._long, self._short), _NONE
            if len(self._long.line) > _DEEPEST:
                self._long = take(self._long, self._long.place >= np.median(self._long.place))


def _nearest(held: Entries, line: NDArray) -> NDArray:
    """The place of the entry nearest to each line, if it is near enough to stand for it; else -1."""
    if not len(held.line):
        return np.full(len(line), -1)
    higher = np.minimum(np.searchsorted(held.line, line), len(held.line) - 1)
    lower = np.maximum(higher - 1, 0)
    nearest = np.where(line - held.line[lower] < held.line[higher] - line, lower, higher)
    found = (np.abs(held.line[nearest] - line) <= _REACH * (held.gap[nearest] - 1)) & (held.weight[nearest] > 0)
    return np.where(found, held.place[nearest], -1)


def _merged(earlier: Entries, later: Entries) -> Entries:
    both = concatenate([earlier, later])
    order = np.argsort(both.line, kind="stable")
    return take(both, order[both.weight[order] > 0])
