"""One native pass over a trace's text, which finds its lines and tells which of them are the same instruction.

An instruction's *head* is its text up to the first address or value, but for the mask. A kernel has few heads, and each
is mostly followed by the same one as last time. So most lines are only compared with that guess, and never parsed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.arrays import differences, eight_bytes, find, same_bytes
from jaxmodel.native.loops import native
from jaxmodel.traces.arrays import with_room
from jaxmodel.traces.spans import NEWLINE, SPACE, Text

# The kinds of line. A reader may name more, for the marks that frame its instructions.
INSTRUCTION, BLANK = range(2)

_ZERO, _MINUS, _X, _LOWER_A = b"0-xa"
_V, _L = b"Vl"
_SHORTEST_INSTRUCTION, _SHORTEST_MARK = 12, 3  # bytes

_HEAD = np.dtype(
    [
        ("compared", "i8"),  # a bit for each of its bytes outside the mask, if they can be compared at once; else 0
        ("start", "i4"),  # in the scanner's own text; the next four count from there
        *((name, "i4") for name in ("mask", "after_mask", "cut", "size")),  # `size` takes in a "0x" or "Val"
        ("follower", "i4"),  # the head that came next last time
        ("collision", "i4"),  # the next in its bucket
    ],
    align=True,
)
_LINE = np.dtype([("head", "i4"), ("mask", "u4"), ("prefix", "i4"), ("start", "i4"), ("end", "i4")])
_MARK = np.dtype([(name, "i4") for name in ("kind", "start", "line", "instructions")])
_EACH_BYTE = 0x0101010101010101
_AT_ONCE = 64  # bytes that are compared


class Scanned(NamedTuple):
    text: NDArray
    heads: NDArray
    instructions: NDArray  # each line's head and mask, where its prefix and its head start, and where it ends
    marks: NDArray  # each one's kind, start and line, and the instructions before it
    lines: int


class _Heads(NamedTuple):
    each: NDArray  # the first stands for none
    text: NDArray
    buckets: NDArray  # of a hash table


class Scanner:
    """Heads keep their numbers from one text to the next. The rest of what `scan` gives lasts only until the next."""

    def __init__(self, lineinfo: bool, has_values: bool) -> None:
        self._lineinfo, self._has_values = lineinfo, has_values
        self._heads = _Heads(np.zeros(1, _HEAD), np.empty(0, np.uint8), np.zeros(1 << 14, np.int32))
        self._instructions, self._marks = np.empty(0, _LINE), np.empty(0, _MARK)
        self.known, self.size = 1, 0  # heads, and their bytes

    def scan(self, text: Text, kinds: NDArray, prefix: int) -> Scanned:
        """`kinds` is by a line's first two bytes. `prefix` words precede each instruction. `text` ends with a line."""
        data, most = np.frombuffer(text, np.uint8), len(text) // _SHORTEST_INSTRUCTION + 1
        self._instructions = with_room(self._instructions, 0, most)
        self._marks = with_room(self._marks, 0, len(text) // _SHORTEST_MARK)
        heads = self._heads = self._heads._replace(
            each=with_room(self._heads.each, self.known, most),
            text=with_room(self._heads.text, self.size, len(text) + _AT_ONCE),
        )
        form = kinds, prefix, self._lineinfo, self._has_values
        self.known, count, marked, lines = _scan(data, *form, heads, self.known, self._instructions, self._marks)
        self.size = int(heads.each["start"][self.known - 1] + heads.each["size"][self.known - 1])
        return Scanned(data, heads.each[: self.known], self._instructions[:count], self._marks[:marked], lines)

    def head_texts(self, first: int) -> list[bytes]:
        """From this number on, each with 0 for a mask."""
        text, heads = self._heads.text.data, self._heads.each[first : self.known].tolist()
        return [b"0".join((text[at : at + mask], text[at + after : at + cut])) for _, at, mask, after, cut, *_ in heads]


@native
def _scan(
    text: NDArray,
    kinds: NDArray,
    prefix: int,
    lineinfo: bool,
    has_values: bool,
    heads: _Heads,
    known: int,
    instructions: NDArray,
    marks: NDArray,
) -> tuple[int, int, int, int]:
    at = lines = count = marked = previous = mask = digits = 0
    while at < len(text):
        lines, opening, number = lines + 1, at, heads.each[previous].follower
        if prefix or not _has_short_head(text, at, heads.text, heads.each[number]):
            opening = at = after_blanks(text, at)
            kind = BLANK if text[at] == NEWLINE else kinds[text[at], text[at + 1]]
            if kind != INSTRUCTION:
                if kind != BLANK:
                    mark = marks[marked]
                    mark.kind, mark.start, mark.line, mark.instructions = kind, at, lines - 1, count
                    marked += 1
                at = find(text, NEWLINE, at) + 1
                continue
            for _ in range(prefix):
                at = next_word(text, at)
            if number == 0 or not _has_head(text, at, heads.text, heads.each[number]):
                number = heads.each[previous].follower = _look_up(text, at, lineinfo, has_values, heads, known)
                known += number == known
        head = heads.each[number]
        if head.after_mask - head.mask != 8 or eight_bytes(text, at + head.mask) != digits or not digits:
            mask = _mask(text, at + head.mask, at + head.after_mask)
            digits = eight_bytes(text, at + head.mask) if head.after_mask - head.mask == 8 else 0
        end = at + head.size if head.size == head.cut else find(text, NEWLINE, at + head.size) + 1
        line = instructions[count]
        line.head, line.mask, line.prefix, line.start, line.end = number, mask, opening, at, end
        at, previous, count = end, number, count + 1
    return known, count, marked, lines


def _has_short_head(text: NDArray, at: int, own: NDArray, head: np.record) -> bool:
    """The quick test, which misses a long head, and any at the very end of the text."""
    return head.compared and at + _AT_ONCE <= len(text) and not differences(text, at, own, head.start) & head.compared


def _has_head(text: NDArray, at: int, own: NDArray, head: np.record) -> bool:
    return (
        at + head.size <= len(text)
        and same_bytes(text, at, own, head.start, head.mask)
        and same_bytes(text, at + head.after_mask, own, head.start + head.after_mask, head.size - head.after_mask)
    )


def _look_up(text: NDArray, start: int, lineinfo: bool, has_values: bool, heads: _Heads, known: int) -> int:
    """The number of a line's head. A new one gets the number `known`."""
    mask = start
    for _ in range(1 + lineinfo):
        mask = next_word(text, mask)
    cut = after_mask = after_word(text, mask)
    digest = opening = 0
    for at in range(start, mask):
        digest = 31 * digest + text[at]
    while text[cut] != NEWLINE and not opening:
        digest = 31 * digest + text[cut]
        cut += 1
        if text[cut] == _ZERO and text[cut + 1] == _X and text[cut - 1] == SPACE:
            opening = 2
        elif has_values and text[cut] == _V and text[cut + 1] == _LOWER_A and text[cut + 2] == _L:
            opening = 3 * (text[cut - 1] == SPACE)
    cut += not opening
    if not 0 < after_mask - mask <= 8 or cut - start < _SHORTEST_INSTRUCTION:
        raise ValueError("this is no instruction")
    bucket = (digest ^ digest >> 17) & len(heads.buckets) - 1
    number = heads.buckets[bucket]
    while number:
        head = heads.each[number]
        if head.after_mask == after_mask - start and _has_head(text, start, heads.text, head):
            return number
        number = head.collision
    new, last = heads.each[known], heads.each[known - 1]
    new.start, new.mask, new.after_mask, new.cut = last.start + last.size, mask - start, after_mask - start, cut - start
    new.size, new.follower, new.collision = cut + opening - start, 0, heads.buckets[bucket]
    new.compared = ((1 << new.size) - (1 << new.after_mask) + (1 << new.mask) - 1) * (new.size < _AT_ONCE)
    heads.buckets[bucket] = known
    for at in range(new.size):
        heads.text[new.start + at] = text[start + at]
    return known


def _mask(text: NDArray, start: int, end: int) -> int:
    mask, after = _digits(text, start, 16, 0)
    if after != end:
        raise ValueError("this is no instruction")
    return mask


def after_blanks(text: NDArray, at: int) -> int:
    while text[at] <= SPACE and text[at] != NEWLINE:
        at += 1
    return at


def after_word(text: NDArray, at: int) -> int:
    while text[at] > SPACE:
        at += 1
    return at


def next_word(text: NDArray, at: int) -> int:
    """Or the end of the line."""
    return after_blanks(text, after_word(text, at))


def integer(text: NDArray, at: int) -> tuple[int, int]:
    """A decimal, or a hexadecimal after `0x`, and where its digits end. If there is none, that is `at`."""
    is_negative, is_hexadecimal = text[at] == _MINUS, text[at] == _ZERO and text[at + 1] | SPACE == _X
    first = at + is_negative + 2 * is_hexadecimal
    if is_hexadecimal:
        value, end = _leading_digits(text, first)
        value, end = _digits(text, end, 16, value)
    else:
        value, end = _digits(text, first, 10, 0)
    fits = end - first <= 16 or (not is_hexadecimal and end - first <= 19 and value >= 0)
    return -value if is_negative else value, end if fits and end > first else at


def _leading_digits(text: NDArray, at: int) -> tuple[int, int]:
    """Hexadecimal digits, eight at a time. Adding 128 - n to a byte sets its top bit if it is at least n."""
    value = 0
    while at + 8 <= len(text):
        word = eight_bytes(text, at)
        lower = word | SPACE * _EACH_BYTE
        figures = word + (128 - _ZERO) * _EACH_BYTE & ~(word + (118 - _ZERO) * _EACH_BYTE)
        letters = lower + (128 - _LOWER_A) * _EACH_BYTE & ~(lower + (122 - _LOWER_A) * _EACH_BYTE)
        if (word | ~(figures | letters)) & 128 * _EACH_BYTE:
            break
        digits = (word & 15 * _EACH_BYTE) + 9 * (word >> 6 & _EACH_BYTE)
        digits = (digits << 4 | digits >> 8) & 0x00FF00FF00FF00FF
        digits = (digits << 8 | digits >> 16) & 0x0000FFFF0000FFFF
        value, at = value << 32 | (digits << 16 | digits >> 32) & 0xFFFFFFFF, at + 8
    return value, at


def _digits(text: NDArray, at: int, base: int, value: int) -> tuple[int, int]:
    while True:
        figure, letter = text[at] - _ZERO & 255, (text[at] | SPACE) - _LOWER_A & 255
        digit = figure if figure < 10 or base == 10 else 10 + letter
        if digit >= base:
            break
        value, at = value * base + digit, at + 1
    return value, at
