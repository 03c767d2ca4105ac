"""The three ways in which a line gives its lanes' addresses."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.arrays import same_bytes
from jaxmodel.native.loops import native
from jaxmodel.traces.accelsim.instruction import DELTAS, LISTED, STRIDED
from jaxmodel.traces.accelsim.scanner import Scanned, after_blanks, integer
from jaxmodel.traces.arrays import with_room
from jaxmodel.traces.hashing import factorize
from jaxmodel.traces.rows import Steps
from jaxmodel.traces.schema import LANES
from jaxmodel.traces.spans import NEWLINE, SPACE

_SHORTEST_ACCESS = 16  # bytes of text

# A head's latest access: where the text after its first address lies, its mask and its pattern.
_LATEST = np.dtype([("tail", "i4"), ("size", "i4"), ("mask", "u4"), ("pattern", "i4")])


class AddressReader:
    def __init__(self) -> None:
        self._room = Steps.blank()  # for the most accesses that a text could have

    def steps(self, scanned: Scanned, codes: NDArray, modes: NDArray) -> Steps:
        """A step for each line. `codes` and `modes` hold each head's row of `code`, and how it gives addresses."""
        count, fresh = len(scanned.instructions), Steps.blank(len(scanned.instructions))
        most = min(count, len(scanned.text) // _SHORTEST_ACCESS + 1)
        room = self._room = Steps(*fresh[:2], *(with_room(column, 0, most) for column in self._room[2:]))
        rows, made = _read(scanned, codes, modes, np.zeros(len(codes), _LATEST), room)
        patterns, same = factorize(room.patterns[:made])
        step, base = room.step[:rows].copy(), room.base[:rows].copy()
        return Steps(room.code, room.mask, step, base, same.take(room.pattern[:rows]), patterns)


@native
def _read(scanned: Scanned, codes: NDArray, modes: NDArray, latest: NDArray, steps: Steps) -> tuple[int, int]:
    """Strides and deltas are relative, so an access mostly has the same text for them as its head's last."""
    text, rows, made = scanned.text, 0, 0
    for step in range(len(scanned.instructions)):
        line = scanned.instructions[step]
        steps.code[step], steps.mask[step], mode = codes[line.head], line.mask, modes[line.head]
        if mode > DELTAS or not line.mask:
            continue
        first = line.start + scanned.heads[line.head].cut
        if first == line.end:
            raise ValueError("the addresses are missing")
        base, tail = _number(text, first)
        last, size = latest[line.head], line.end - tail
        if (
            mode == LISTED
            or last.mask != line.mask
            or last.size != size
            or not same_bytes(text, tail, text, last.tail, size)
        ):
            _read_pattern(text, tail, mode, base, line.mask, steps.patterns[made])
            last.tail, last.size, last.mask, last.pattern = tail, size, line.mask, made
            made += 1
        steps.step[rows], steps.base[rows], steps.pattern[rows] = step, base, last.pattern
        rows += 1
    return rows, made


def _read_pattern(text: NDArray, at: int, mode: int, base: int, mask: int, pattern: NDArray) -> None:
    offset = number = active = 0
    for lane in range(LANES):
        pattern[lane] = 0
        if mask >> lane & 1:
            if (active == 0) == (mode == STRIDED):
                number, at = _number(text, after_blanks(text, at))
            if active:
                offset = number - base if mode == LISTED else offset + number
                pattern[lane] = offset
            active += 1
    pattern[LANES] = mask


def _number(text: NDArray, at: int) -> tuple[int, int]:
    if text[at] == NEWLINE:
        raise ValueError("the line has too few fields")
    value, end = integer(text, at)
    if text[end] > SPACE:
        raise ValueError("an address or a stride is no number")
    return value, end
