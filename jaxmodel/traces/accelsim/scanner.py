"""One native pass over a trace's text, which finds its lines and tells which of them are the same instruction.

An instruction's *head* is its text up to the first address or value, but for the mask. A kernel has few heads, and each
is mostly followed by the same one as last time. So most lines are only compared with that guess, and never parsed.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.arrays import eight_bytes, find, same_bytes
from jaxmodel.native.loops import native
from jaxmodel.traces.spans import NEWLINE, SPACE

# The kinds of line. A reader may name more, for the marks that frame its instructions.
INSTRUCTION, BLANK = range(2)

_ZERO, _MINUS, _X, _LOWER_A = b"0-xa"
_V, _L = b"Vl"
_SHORTEST_INSTRUCTION, _SHORTEST_MARK = 12, 3  # bytes

# `start` is that of its first line. The next four count from there: `size` takes in the "0x" or "Val" after the `cut`.
_HEAD = np.dtype([(name, "i4") for name in ("start", "mask", "after_mask", "cut", "size", "follower", "collision")])
_LINE = np.dtype([("head", "i4"), ("mask", "u4"), ("prefix", "i4"), ("start", "i4"), ("end", "i4")])
_MARK = np.dtype([(name, "i4") for name in ("kind", "start", "line", "instructions")])


class Scanned(NamedTuple):
    text: NDArray
    heads: NDArray
    instructions: NDArray  # each line's head and mask, where its prefix and its head start, and where it ends
    marks: NDArray  # each one's kind, start and line, and the instructions before it
    lines: int


def scan(text: bytes, kinds: NDArray, prefix: int, lineinfo: bool, has_values: bool) -> Scanned:
    """`kinds` is by a line's first two bytes. `prefix` words come before each instruction. `text` ends with a line."""
    data, most = np.frombuffer(text, np.uint8), len(text) // _SHORTEST_INSTRUCTION + 2
    heads, instructions = np.empty(most, _HEAD), np.empty(most, _LINE)
    marks, buckets = np.empty(len(text) // _SHORTEST_MARK, _MARK), np.zeros(1 << (most >> 4).bit_length(), np.int32)
    heads[0] = 0  # stands for none
    counts = _scan(data, kinds, prefix, lineinfo, has_values, buckets, heads, instructions, marks)
    return Scanned(data, heads[: counts[0]], instructions[: counts[1]], marks[: counts[2]], counts[3])


def head_texts(text: bytes, heads: NDArray) -> list[bytes]:
    """Of all but the first, which stands for none. Each has 0 for a mask."""
    return [
        text[at : at + mask] + b"0" + text[at + after : at + cut] for at, mask, after, cut, *_ in heads[1:].tolist()
    ]


@native
def _scan(
    text: NDArray,
    kinds: NDArray,
    prefix: int,
    lineinfo: bool,
    has_values: bool,
    buckets: NDArray,
    heads: NDArray,
    instructions: NDArray,
    marks: NDArray,
) -> tuple[int, int, int, int]:
    at = lines = count = marked = previous = mask = digits = 0
    known = 1
    while at < len(text):
        at = after_blanks(text, at)
        lines += 1
        kind = BLANK if text[at] == NEWLINE else kinds[text[at], text[at + 1]]
        if kind != INSTRUCTION:
            if kind != BLANK:
                mark = marks[marked]
                mark.kind, mark.start, mark.line, mark.instructions = kind, at, lines - 1, count
                marked += 1
            at = find(text, NEWLINE, at) + 1
            continue
        line = instructions[count]
        line.prefix = at
        for _ in range(prefix):
            at = next_word(text, at)
        number = heads[previous].follower
        if number == 0 or not _has_head(text, at, heads[number]):
            number = _look_up(text, at, lineinfo, has_values, buckets, heads, known)
            known += number == known
            heads[previous].follower = number
        head = heads[number]
        if head.after_mask - head.mask != 8 or eight_bytes(text, at + head.mask) != digits or not digits:
            mask = _mask(text, at + head.mask, at + head.after_mask)
            digits = eight_bytes(text, at + head.mask) if head.after_mask - head.mask == 8 else 0
        end = at + head.size if head.size == head.cut else find(text, NEWLINE, at + head.size) + 1
        line.head, line.mask, line.start, line.end = number, mask, at, end
        at, previous, count = end, number, count + 1
    return known, count, marked, lines


def _has_head(text: NDArray, at: int, head: np.record) -> bool:
    return (
        at + head.size <= len(text)
        and same_bytes(text, at, head.start, head.mask)
        and same_bytes(text, at + head.after_mask, head.start + head.after_mask, head.size - head.after_mask)
    )


def _look_up(
    text: NDArray, start: int, lineinfo: bool, has_values: bool, buckets: NDArray, heads: NDArray, known: int
) -> int:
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
    bucket = (digest ^ digest >> 17) & len(buckets) - 1
    number = buckets[bucket]
    while number and not (heads[number].after_mask == after_mask - start and _has_head(text, start, heads[number])):
        number = heads[number].collision
    if number:
        return number
    new = heads[known]
    new.start, new.mask, new.after_mask, new.cut = start, mask - start, after_mask - start, cut - start
    new.size, new.follower, new.collision = cut + opening - start, 0, buckets[bucket]
    buckets[bucket] = known
    return known


def _mask(text: NDArray, start: int, end: int) -> int:
    mask, after = _digits(text, start, 16)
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
    value, end = _digits(text, first, 16 if is_hexadecimal else 10)
    fits = end - first <= 16 or (not is_hexadecimal and end - first <= 19 and value >= 0)
    return -value if is_negative else value, end if fits and end > first else at


def _digits(text: NDArray, at: int, base: int) -> tuple[int, int]:
    value = 0
    while True:
        figure, letter = text[at] - _ZERO & 255, (text[at] | SPACE) - _LOWER_A & 255
        digit = figure if figure < 10 else 10 + letter
        if digit >= base:
            break
        value, at = value * base + digit, at + 1
    return value, at
