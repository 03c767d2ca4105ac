"""From lane addresses to cache lines, sectors and wavefronts. Each distinct shape of access is worked out once."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.constants import TAG_CYCLES_SCATTERED, TAG_CYCLES_STRIDED
from jaxmodel.traces.schema import LANES, Space

SECTOR, LINE = 32, 128  # bytes
SECTORS = LINE // SECTOR
BANK_COUNTS = (16, 32, 64)
TAG_SPAN = 4 * LINE  # the tag stage resolves one aligned group of four lines a cycle

# How lanes are served. An asynchronous copy passes L1's data banks only to be written, packed, to shared memory. A bulk
# load costs only what any fill does: tuned products keep their tensor cores fed while such loads stream in.
PLAIN, IN_TURN, PACKED, AS_A_FILL = range(4)

# What decides the shape of an access: `offset` is its base within a TAG_SPAN, or within a word of shared memory.
KEY = np.dtype([("pattern", "i4"), ("offset", "i2"), ("space", "u1"), ("manner", "u1")])
_SHAPE = np.dtype(
    [
        ("wavefronts", "f8"),  # in L1, or in 32 banks of shared memory; of a constant, its distinct addresses
        ("first_line", "i4"),  # its first row of `Shapes.lines`
        *((name, "i2") for name in ("lines", "sectors", "bytes", "partial_lines", "partial_sectors")),
        ("by_banks", "i2", len(BANK_COUNTS)),  # wavefronts in shared memory
        ("ideal", "i2"),  # in 32 banks, if no two lanes met in one
    ],
    align=True,
)
# `line` counts from the access's TAG_SPAN. `sectors` has a bit each, and `repeats` are lanes with another's address.
_LINE = np.dtype([("line", "i8"), ("sectors", "u1"), ("bytes", "u1"), ("repeats", "u1")], align=True)
_BANKS = np.dtype([("words", "u1", max(BANK_COUNTS)), ("most", "u1", 8)])  # by pass and bank, and by pass
_BATCH = 1024  # shapes whose lanes stay in the CPU's cache
_IDLE = 2**63 - 1


class Shapes(NamedTuple):
    each: NDArray
    lines: NDArray  # those of each shape in L1, ascending


def manner(width: NDArray, service: NDArray) -> NDArray:
    """In one byte: the bytes that each lane touches, from 1 to SECTOR, and how the lanes are served."""
    return width << 2 | service


def coalesced(keys: NDArray, masks: NDArray, offsets: NDArray) -> Shapes:
    """`masks` and `offsets` are by pattern."""
    shapes, lines = Shapes(np.zeros(len(keys), _SHAPE), np.empty(len(keys) * LANES, _LINE)), 0
    for first in range(0, len(keys), _BATCH):
        some, part = keys[first : first + _BATCH], Shapes(shapes.each[first : first + _BATCH], shapes.lines)
        lanes, scratch = np.empty((len(some), LANES), np.int64), np.zeros((len(BANK_COUNTS), len(some)), _BANKS)
        _addresses(some, masks, offsets, lanes)
        lanes.sort()
        lines = _coalesce(some, masks, offsets, lanes, np.array(BANK_COUNTS), scratch, part, lines)
    return shapes


def partial_sectors(sectors: int, written: int) -> int:
    """Of the sectors of a line in which so many bytes are stored, those that are written in part."""
    return min(-(min(written - SECTOR * sectors, 0) // SECTOR), sectors)


@native
def _addresses(keys: NDArray, masks: NDArray, offsets: NDArray, lanes: NDArray) -> None:
    """address x LANES + lane. The words of a thread's local memory lie a line apart."""
    for shape in range(len(keys)):
        key = keys[shape]
        for lane in range(LANES):
            offset = offsets[key.pattern, lane]
            address = key.offset + (offset // 4 * LINE + 4 * lane if key.space == Space.LOCAL else offset)
            lanes[shape, lane] = address * LANES + lane if masks[key.pattern] >> lane & 1 else _IDLE


@native
def _coalesce(
    keys: NDArray,
    masks: NDArray,
    offsets: NDArray,
    lanes: NDArray,
    banks: NDArray,
    scratch: NDArray,
    shapes: Shapes,
    lines: int,
) -> int:
    """`lines` counts the rows of `shapes.lines` that are filled, before and after."""
    for index in range(len(keys)):
        key, shape, ordered = keys[index], shapes.each[index], lanes[index]
        active, width, service = masks[key.pattern].bit_count(), key.manner >> 2, key.manner & 3
        packed, is_shared = -(-active * width // LINE), key.space == Space.SHARED
        if key.space == Space.CONSTANT:
            for lane in range(active):
                shape.wavefronts += lane == 0 or ordered[lane] // LANES != ordered[lane - 1] // LANES
            continue
        is_paired = is_shared and width > 4 and _is_paired(masks[key.pattern], offsets[key.pattern])
        for choice in range(len(banks)):
            if is_shared or banks[choice] == LANES:
                turns = _bank_wavefronts(
                    ordered, active, width, banks[choice], is_paired, service, scratch[choice, index]
                )
                shape.by_banks[choice] = turns
                shape.wavefronts += turns * (banks[choice] == LANES)
        if is_shared:
            shape.ideal = min(packed, shape.wavefronts)
            continue
        shape.first_line = lines
        tag_cycles = _find_lines(ordered, active, width, shape, shapes.lines)
        lines += shape.lines
        shape.wavefronts = max(shape.wavefronts, tag_cycles) if service == PLAIN else packed * (service == PACKED)
    return lines


def _is_paired(mask: int, offsets: NDArray) -> bool:
    """Wide loads whose neighbouring lanes share addresses serve twice as many lanes at a time."""
    for distance in range(1, 3):
        differing = 0
        for lane in range(LANES):
            differing += mask >> lane & mask >> (lane ^ distance) & (offsets[lane] != offsets[lane ^ distance])
        if not differing:
            return True
    return False


def _bank_wavefronts(
    ordered: NDArray, active: int, width: int, banks: int, is_paired: bool, service: int, scratch: np.record
) -> int:
    """Lanes are served in passes that could fill the banks once. A pass takes the most distinct words in one bank."""
    shift = 2 + (width >= 8) + (width >= 16)
    columns = 4 * banks >> shift
    lanes_a_pass = (columns - 1).bit_count() + is_paired  # its logarithm
    wavefronts = served = word = 0
    for place in range(active):
        previous, word = word, ordered[place] // LANES >> shift
        turn, served = ordered[place] % LANES >> lanes_a_pass, served * (word == previous)
        cell = turn * columns + (word & columns - 1)
        scratch.words[cell] += (~served >> turn | (service == IN_TURN)) & 1
        is_deeper = scratch.words[cell] > scratch.most[turn]
        scratch.most[turn] += is_deeper
        wavefronts, served = wavefronts + is_deeper, served | 1 << turn
    return wavefronts


def _find_lines(ordered: NDArray, active: int, width: int, shape: np.record, lines: NDArray) -> float:
    """Append a shape's lines, and return the cycles that the tag stage takes for them."""
    cycles, row = 0.0, shape.first_line
    place = line = all_sectors = all_bytes = partial_lines = all_partial = 0
    while place < active:
        previous, address, first = line, ordered[place] // LANES, place
        line, sectors, distinct = address // LINE, 1 << address % LINE // SECTOR, 1
        place += 1
        while place < active and ordered[place] // LANES // LINE == line:
            distinct, address = distinct + (ordered[place] // LANES != address), ordered[place] // LANES
            sectors, place = sectors | 1 << address % LINE // SECTOR, place + 1
        found, size, gap = lines[row], min(distinct * width, LINE), line - previous
        found.line, found.sectors, found.bytes, found.repeats = line, sectors, size, place - first - distinct
        partial = partial_sectors(sectors.bit_count(), size)
        row, all_sectors, all_bytes = row + 1, all_sectors + sectors.bit_count(), all_bytes + size
        partial_lines, all_partial = partial_lines + (partial > 0), all_partial + partial
        if first == 0 or gap == 1:
            cycles += first == 0 or line % (TAG_SPAN // LINE) == 0
        else:
            cycles += TAG_CYCLES_SCATTERED if gap & gap - 1 else TAG_CYCLES_STRIDED
    shape.lines, shape.sectors, shape.bytes = row - shape.first_line, all_sectors, all_bytes
    shape.partial_lines, shape.partial_sectors = partial_lines, all_partial
    return cycles
