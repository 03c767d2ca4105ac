"""Notes what groups of warps did, in the order that they ran, and turns that into each warp's own steps."""

from typing import NamedTuple

import numpy as np

from jaxmodel.tracer.addressing import Access
from jaxmodel.tracer.listing import Listing
from jaxmodel.tracer.warps import Group, Warps
from jaxmodel.traces import rows
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.schema import LANES


class Entry(NamedTuple):
    """One group's pass through a straight run. The lists hold (place in the run, values for each warp)."""

    code: np.ndarray
    members: np.ndarray
    path: np.ndarray
    masks: list[tuple[int, np.ndarray]]  # where a guard turned lanes off
    codes: list[tuple[int, np.ndarray]]  # where a generic access left global memory
    accesses: list[tuple[int, int, np.ndarray, np.ndarray]]  # place, offset, bases, patterns (-1 if no lane is on)


class Recording:
    def __init__(self, listing: Listing, warps: Warps) -> None:
        self.listing = listing
        self.keys = warps.blocks[warps.slot] << rows.WARP_BITS | warps.rank
        self.lengths = warps.steps
        self.entries: list[Entry] = []
        self.patterns = [np.zeros((0, LANES + 1), np.int64)]
        self.pattern_count = self.steps = self.accesses = 0
        self._common: dict[bytes, int] = {}  # patterns that a whole group had

    @property
    def nbytes(self) -> int:
        return 8 * self.steps + 20 * self.accesses + 8 * (LANES + 1) * self.pattern_count

    def open(self, code: np.ndarray, group: Group) -> Entry:
        self.entries.append(Entry(code, group.members, group.path, [], [], []))
        self.steps += len(code) * len(group.members)
        return self.entries[-1]

    def note_access(self, entry: Entry, place: int, access: Access) -> None:
        where, number = access.footprint, int(entry.code[place])
        if not self.listing.code.instructions[number].width:
            return
        if where.recorded is None:
            bases, pattern, patterns = where.split()
            first = self.pattern_count
            if len(patterns) == 1:
                first = self._common.setdefault(patterns.tobytes(), first)
            if first == self.pattern_count:
                self.patterns.append(patterns)
                self.pattern_count += len(patterns)
            where.recorded = bases, np.where(where.masks, np.int32(first) + pattern, np.int32(-1))
        entry.accesses.append((place, access.offset, *where.recorded))
        self.accesses += len(entry.members)
        if access.spaces is not None:
            entry.codes.append((place, self.listing.generic[number][access.spaces]))

    def runs(self) -> rows.Runs:
        """Warp after warp. Empties the recording."""
        counts = np.zeros(len(self.keys), np.int64)
        for entry in self.entries:
            if entry.accesses:
                counts[entry.members] += len(entry.accesses)
        step_ends, access_ends = bounds(self.lengths)[1:], bounds(counts)[1:]
        code, mask = np.empty(self.steps, np.int32), np.empty(self.steps, np.uint32)
        (step, base), pattern = np.empty((2, self.accesses), np.int64), np.empty(self.accesses, np.int32)
        while self.entries:  # from the last, so that each is freed once it is copied
            entry = self.entries.pop()
            step_ends[entry.members] = starts = step_ends[entry.members] - len(entry.code)
            _windows(code, len(entry.code))[starts] = entry.code
            _windows(mask, len(entry.code))[starts] = entry.path[:, None]
            for column, changes in ((mask, entry.masks), (code, entry.codes)):
                for place, values in changes:
                    column[starts + place] = values
            if count := len(entry.accesses):
                places, offsets, bases, patterns = map(np.array, zip(*entry.accesses, strict=True))
                access_ends[entry.members] = firsts = access_ends[entry.members] - count
                _windows(step, count)[firsts] = starts[:, None] + places
                _windows(base, count)[firsts] = bases.T + offsets
                _windows(pattern, count)[firsts] = patterns.T
        if not (kept := pattern >= 0).all():
            step, base, pattern = step[kept], base[kept], pattern[kept]
        patterns, self.patterns = np.concatenate(self.patterns), []
        return rows.Runs(self.keys, self.lengths, rows.Steps(code, mask, step, base, pattern, patterns))


def _windows(values: np.ndarray, length: int) -> np.ndarray:
    """A writable view whose row n is `values[n : n + length]`."""
    return np.ndarray((len(values) - length + 1, length), values.dtype, values, strides=values.strides * 2)
