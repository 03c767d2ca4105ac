"""Instruction lines into steps. Each stage works only on the pieces of text that differ.

A line is cut into `head | first address | tail`. Heads repeat, more so with the mask blanked out; and tails repeat,
since strides and deltas are relative.
"""

import numpy as np

from .. import lanes, limits, opcodes
from ..arrays import factorize
from ..rows import Code, Steps
from ..schema import LANES, Space
from ..spans import SPACE, Spans
from .header import Header
from .instruction import DELTAS, LISTED, STRIDED, parse_head

WINDOW_BYTES = 16 << 20  # of generic addresses, for shared memory and for local memory
ADDRESS_CHARACTERS = 18

_HEX_DIGITS = np.full(256, 255, np.uint8)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


class Decoder:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.code = Code()
        self._heads: dict[bytes, tuple[int, int, bool, bool]] = {}

    def decode(self, lines: Spans) -> Steps:
        """A step for each line. Raises ValueError if any is garbled."""
        cut = _first_address(lines)
        heads, head = Spans(lines.data, lines.start, cut).distinct()
        masks, keys = self._blank_masks(heads)
        keys, key = keys.distinct()
        described = np.array([self._heads.get(text) or self._describe(text) for text in keys.texts()], np.int32)
        described, key = described.reshape(-1, 4), key[head]
        code, mask = described[:, 0][key], masks[head]

        step = np.flatnonzero((described[:, 2] != 0)[key] & (mask != 0))
        key = key[step]
        base, pattern, patterns = _addresses(
            Spans(lines.data, cut[step], lines.end[step]), described[key, 1], mask[step]
        )
        if described[:, 3].any():
            self._resolve(code, step, base, described[key, 3] != 0)
        return Steps(code, mask, step, base, pattern, patterns)

    def _blank_masks(self, heads: Spans) -> tuple[np.ndarray, Spans]:
        """Each head's mask, and the heads with zeros in its place."""
        field = heads.words().column(1 + self.header.lineinfo)
        places = np.maximum(field.end[:, None] - np.arange(8, 0, -1), field.start[:, None])
        digits = _HEX_DIGITS[heads.data[places]]
        length = field.end - field.start
        if digits.max(initial=0) > 15 or length.max(initial=0) > 8:
            raise ValueError("this is no instruction")
        masks = np.ascontiguousarray(digits[:, ::2] << 4 | digits[:, 1::2]).view(">u4")[:, 0]
        data = heads.data.copy()
        data[places] = ord("0")
        return (masks & (1 << 4 * length) - 1).astype(np.uint32), Spans(data, heads.start, heads.end)

    def _describe(self, head: bytes) -> tuple[int, int, bool, bool]:
        """Its row of `code`, its address mode, whether it has addresses, and whether they are generic."""
        instruction, mode = parse_head(head, self.header.lineinfo)
        if len(self._heads) > limits.CODE_ROWS:
            self._heads.clear()
        generic = opcodes.mnemonic(instruction.opcode) in opcodes.GENERIC
        self._heads[head] = (self.code.number(instruction), mode, instruction.width > 0 and mode <= DELTAS, generic)
        return self._heads[head]

    def _resolve(self, code: np.ndarray, step: np.ndarray, base: np.ndarray, generic: np.ndarray) -> None:
        """Move generic accesses to the space whose window holds their first address."""
        for space, start in ((Space.SHARED, self.header.shared_base), (Space.LOCAL, self.header.local_base)):
            inside = np.flatnonzero(generic & (start > 0) & (base >= start) & (base < start + WINDOW_BYTES))
            numbers, which = factorize(code[step[inside]])
            moved = [self.code.number(self.code.instructions[n]._replace(space=space)) for n in numbers.tolist()]
            code[step[inside]] = np.array(moved, np.int32)[which]
            if space == Space.LOCAL:
                base[inside] -= start


def _first_address(lines: Spans) -> np.ndarray:
    """Where each line has its first word that begins `0x`, or else its end."""
    data = lines.data
    found = np.flatnonzero(data[2:] == ord("x"))
    found = np.append(found[(data[found] == SPACE) & (data[found + 1] == ord("0"))] + 1, len(data))
    return np.minimum(found[np.searchsorted(found, lines.start)], lines.end)


def _addresses(texts: Spans, mode: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The base and pattern of each access, and the patterns, from the text that starts with its first address."""
    if (texts.start == texts.end).any():
        raise ValueError("the addresses are missing")
    end = texts.start + (texts.window(texts.start, ADDRESS_CHARACTERS + 1) <= SPACE).argmax(axis=1)
    base = Spans(texts.data, texts.start, end).integers("an address").copy()
    pattern = np.empty(len(base), np.int32)
    patterns = [np.zeros((0, LANES + 1), np.int64)]
    for kind in np.flatnonzero(np.bincount(mode)):
        rows = np.flatnonzero(mode == kind)
        tails = Spans(texts.data, end[rows], texts.end[rows])
        if kind == LISTED:
            found, which = _listed(tails, mask[rows], base[rows])
        else:
            tails, tail = tails.distinct()
            pairs, which = factorize(tail << LANES | mask[rows])
            parse = _strided if kind == STRIDED else _deltas
            found = parse(tails.gather(pairs >> LANES), pairs.astype(np.uint32))
        pattern[rows] = which + sum(map(len, patterns))
        patterns.append(found)
    return base, pattern, np.concatenate(patterns)


def _strided(tails: Spans, masks: np.ndarray) -> np.ndarray:
    strides = tails.words().column(0).integers("the stride")
    return lanes.pack(masks, strides[:, None] * (lanes.active(masks).cumsum(axis=1) - 1))


def _deltas(tails: Spans, masks: np.ndarray) -> np.ndarray:
    return lanes.pack(masks, _later_lanes(tails, masks, "an address delta").cumsum(axis=1))


def _listed(tails: Spans, masks: np.ndarray, base: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    offsets = _later_lanes(tails, masks, "an address") - base[:, None]
    patterns = lanes.pack(masks & masks - 1, offsets)
    patterns[:, LANES] = masks
    return factorize(patterns)


def _later_lanes(tails: Spans, masks: np.ndarray, what: str) -> np.ndarray:
    """[n, 32]: a number from the tail for each active lane but the first, and zeros."""
    later = masks & masks - 1
    values = np.zeros((len(masks), LANES), np.int64)
    values[lanes.active(later)] = tails.words().leading(np.bitwise_count(later).astype(np.int64)).integers(what)
    return values
