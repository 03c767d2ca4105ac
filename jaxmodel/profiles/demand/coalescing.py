"""From lane addresses to cache lines, sectors and wavefronts. Each distinct shape of access is worked out once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import column, encode, offsets, run_starts
from jaxmodel.profiles.constants import TAG_CYCLES_SCATTERED, TAG_CYCLES_STRIDED
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Role
from jaxmodel.traces.arrays import ranges, to_numpy
from jaxmodel.traces.schema import LANES, Chunk, Space

SECTOR, LINE = 32, 128  # bytes
BANK_COUNTS = (16, 32, 64)
_LANE = np.arange(LANES)
_TAG_SPAN = 4 * LINE  # the tag stage resolves one aligned group of four lines a cycle
STACKS, STACK_SPAN = 1 << 60, 1 << 30  # where the interleaved local memory of each warp slot is placed
STACK_OWNERS = 144  # SMs whose warp slots have local memory of their own; later blocks use it again


class Requests(NamedTuple):
    """Global and local requests of a chunk, ascending by step."""

    step: NDArray
    code: NDArray
    wavefronts: NDArray
    lines: NDArray  # how many consecutive rows of `Lines` are this request's


class Lines(NamedTuple):
    line: NDArray  # address // LINE
    sectors: NDArray  # a bit each
    bytes: NDArray  # distinct bytes touched
    repeats: NDArray  # lanes whose address another lane has too


class SharedRequests(NamedTuple):
    step: NDArray
    code: NDArray
    wavefronts: NDArray  # [requests, BANK_COUNTS]
    ideal_wavefronts: NDArray  # in 32 banks, if no two lanes met in one


class ConstantRequests(NamedTuple):
    """Indexed constant loads. Only the tracer records their addresses."""

    step: NDArray
    code: NDArray
    addresses: NDArray  # distinct ones, which are served in turn


class Coalescer:
    def __init__(self, chunk: Chunk, code: Code) -> None:
        self._code = code
        self._step, self._base, self._pattern = (column(chunk.addresses, name) for name in ("step", "base", "pattern"))
        self._row = column(chunk.steps, "code")[self._step]
        self._masks = column(chunk.patterns, "mask")
        self._offsets = to_numpy(chunk.patterns.column("offsets").flatten()).reshape(-1, LANES)

    def shared(self) -> SharedRequests:
        chosen = np.flatnonzero(self._code.space[self._row] == Space.SHARED)
        row = self._row[chosen]
        traits = np.clip(self._code.width, 4, 16) << 1 | self._code.serial_lanes
        shapes, shape = encode(self._pattern[chosen].astype(np.int64) << 8 | traits[row] << 2 | self._base[chosen] & 3)
        addresses, active = self._lanes(shapes >> 8)
        addresses, width, serial = addresses + (shapes & 3)[:, None], shapes >> 3 & 31, shapes >> 2 & 1
        # Wide loads whose neighbouring lanes share addresses serve twice as many lanes at a time.
        paired = np.zeros(len(shapes), bool)
        for partner in (_LANE ^ 1, _LANE ^ 2):
            paired |= ((addresses == addresses[:, partner]) | ~active | ~active[:, partner]).all(axis=1)
        waves = [_bank_wavefronts(addresses, active, width, banks, paired, serial > 0) for banks in BANK_COUNTS]
        ideal = np.minimum(np.ceil(active.sum(axis=1) * width / LINE), waves[BANK_COUNTS.index(32)])
        return SharedRequests(self._step[chosen], row, np.column_stack(waves)[shape], ideal[shape])

    def constant(self) -> ConstantRequests:
        chosen = np.flatnonzero(self._code.space[self._row] == Space.CONSTANT)
        patterns, pattern = encode(self._pattern[chosen])
        addresses, active = self._lanes(patterns)
        ordered = np.sort(np.where(active, addresses, addresses.max(axis=1, where=active, initial=0)[:, None]), axis=1)
        distinct = 1 + np.count_nonzero(np.diff(ordered, axis=1), axis=1)
        return ConstantRequests(self._step[chosen], self._row[chosen], distinct[pattern])

    def cached(self, warp_starts: NDArray, warp_slots: NDArray) -> tuple[Requests, Lines]:
        """Requests to L1. `warp_slots` tells whose local memory each warp uses."""
        chosen = np.flatnonzero(self._code.access[self._row] >= 0)
        row, base = self._row[chosen], self._base[chosen]
        local = self._code.space == Space.LOCAL
        width = np.clip(self._code.width, 1, np.where(local, 4, SECTOR))
        if local.any():
            slot = warp_slots[np.searchsorted(warp_starts, self._step[chosen], "right") - 1]
            base = np.where(local[row], STACKS + slot * STACK_SPAN + (base & 0xFFFFFF) // 4 * LINE, base)
        pieces = np.maximum(-(-self._code.width // width), 1)
        if (pieces > 1).any():  # local words lie a line apart, and bulk transfers span sectors
            again = np.repeat(np.arange(len(row)), pieces[row])
            piece = ranges(np.zeros(len(row), np.int64), pieces[row])
            chosen, row = chosen[again], row[again]
            base = base[again] + piece * np.where(local[row], LINE, SECTOR)

        traits = (width << 1 | local)[row]
        shapes, shape = encode(self._pattern[chosen].astype(np.int64) << 16 | traits << 9 | base % _TAG_SPAN)
        addresses, active = self._lanes(shapes >> 16)
        addresses = np.where((shapes >> 9 & 1)[:, None], addresses // 4 * LINE + 4 * _LANE, addresses)
        addresses, widths = addresses + (shapes % _TAG_SPAN)[:, None], shapes >> 10 & 63
        lines, counts = _lines(addresses, active, widths)
        never = np.zeros(len(shapes), bool)
        banks = _bank_wavefronts(addresses, active, np.clip(widths, 4, 16), 32, never, never)
        wavefronts = np.maximum(banks, _tag_cycles(lines.line, counts))

        # An asynchronous copy passes L1's data banks only to be written, packed, to shared memory. A bulk
        # load costs only what any fill does: tuned products keep their tensor cores fed while such loads stream in.
        packed = np.ceil(active.sum(axis=1) * widths / LINE)
        copies = np.isin(self._code.role, (Role.COPY, Role.BULK_STORE))
        wavefronts = np.where(copies[row], packed[shape], wavefronts[shape]) * (self._code.role != Role.BULK_COPY)[row]

        count = counts[shape]
        rows = ranges(offsets(counts)[shape], count)
        line = lines.line[rows] + np.repeat(base // _TAG_SPAN * (_TAG_SPAN // LINE), count)
        return (
            Requests(self._step[chosen], row, wavefronts, count),
            Lines(line, lines.sectors[rows], lines.bytes[rows], lines.repeats[rows]),
        )

    def _lanes(self, pattern: NDArray) -> tuple[NDArray, NDArray]:
        return self._offsets[pattern], (self._masks[pattern, None] >> _LANE & 1).astype(bool)


def _lines(addresses: NDArray, active: NDArray, width: NDArray) -> tuple[Lines, NDArray]:
    """The lines of each shape in ascending order, and how many each shape has."""
    lanes = active.sum(axis=1)
    ordered = np.sort(np.where(active, addresses, np.iinfo(np.int64).max), axis=1)[lanes[:, None] > _LANE]
    shape = np.repeat(np.arange(len(lanes)), lanes)
    first = np.flatnonzero(run_starts(shape, ordered >> 7))
    distinct = np.add.reduceat(run_starts(shape, ordered).astype(np.int16), first)
    lines = Lines(
        line=ordered[first] >> 7,
        sectors=np.bitwise_or.reduceat(np.uint8(1) << (ordered >> 5 & 3).astype(np.uint8), first),
        bytes=np.minimum(distinct * width[shape[first]], LINE).astype(np.uint8),
        repeats=(np.diff(first, append=len(ordered)) - distinct).astype(np.uint8),
    )
    return lines, np.bincount(shape[first], minlength=len(lanes))


def _tag_cycles(line: NDArray, counts: NDArray) -> NDArray:
    gap = np.diff(line, prepend=0)
    cycles = np.where(gap & (gap - 1), TAG_CYCLES_SCATTERED, TAG_CYCLES_STRIDED)
    cycles = np.where(gap == 1, line % (_TAG_SPAN // LINE) == 0, cycles)
    shape = np.repeat(np.arange(len(counts)), counts)
    return np.bincount(shape, np.where(run_starts(shape), 1, cycles), len(counts))


def _bank_wavefronts(
    addresses: NDArray, active: NDArray, width: NDArray, banks: int, paired: NDArray, serial: NDArray
) -> NDArray:
    """Lanes are served in passes that could fill the banks once. A pass takes the most distinct words in one bank."""
    wavefronts = np.zeros(len(addresses))
    for size in np.unique(width).tolist():
        rows = np.flatnonzero(width == size)
        shift = size.bit_length() - 1
        columns = banks * 4 >> shift
        passes = max(1, LANES // columns)
        unit = addresses[rows] >> shift
        turn = _LANE // (columns << (paired[rows, None] & (size > 4)))
        cell = turn * columns + (unit & (columns - 1))
        keys = np.sort(np.where(active[rows], (unit & (1 << 48) - 1) << 8 | cell, -1), axis=1)
        counted = (keys >= 0) & ((np.diff(keys, axis=1, prepend=-1) != 0) | serial[rows, None])
        cells = ((keys & 255) + np.arange(len(rows))[:, None] * (passes * columns))[counted]
        words = np.bincount(cells, minlength=len(rows) * passes * columns).reshape(-1, passes, columns)
        wavefronts[rows] = words.max(axis=2).sum(axis=1)
    return wavefronts
