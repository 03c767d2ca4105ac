"""Instruction lines into steps. Each stage works only on the pieces of text that differ.

A line is cut into `head | first address | tail`. Heads repeat, more so with the mask blanked out; and tails repeat,
since strides and deltas are relative.
"""

import re

import numpy as np

from jaxmodel.traces import limits, opcodes
from jaxmodel.traces.accelsim.addresses import parse_addresses
from jaxmodel.traces.accelsim.header import Header
from jaxmodel.traces.accelsim.instruction import BULK, DELTAS, MARKER, is_tcgen05_product, parse_head, with_shape
from jaxmodel.traces.accelsim.transfers import barrier_of, transfers
from jaxmodel.traces.arrays import factorize
from jaxmodel.traces.rows import ADDRESSES_ROW_BYTES, Code, Runs, Steps, check_rows
from jaxmodel.traces.schema import Space
from jaxmodel.traces.spans import Spans

WINDOW_BYTES = 16 << 20  # of generic addresses, for shared memory and for local memory
CLUSTER_BLOCKS = 64

_PREFIX = re.compile(rb"\s*((?:\d+\s+){0,16}?)[0-9a-fA-F]{4,8}\s+[0-9a-fA-F]{8}\s")

_HEX_DIGITS = np.full(256, 255, np.uint8)
_HEX_DIGITS[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]


class Decoder:
    def __init__(self, header: Header) -> None:
        self.header = header
        self.code = Code()
        self.cluster = 1
        self._prefix: int | None = None
        self._heads: dict[bytes, tuple[int, int, bool, bool, int]] = {}

    def prefix(self, lines: Spans) -> int:
        """How many numbers come before each instruction. The header does not say, so the first line tells."""
        if self._prefix is None and len(lines):
            match = _PREFIX.match(lines.text(0))
            self._prefix = max(len(match[1].split()) - self.header.lineinfo, 0) if match else 0
        return self._prefix or 0

    def note_ranks(self, ranks: np.ndarray) -> None:
        """Learn the size of a cluster from the ranks of blocks in theirs."""
        if ranks.max(initial=0) >= CLUSTER_BLOCKS:
            raise ValueError(f"a cluster has at most {CLUSTER_BLOCKS} blocks")
        self.cluster = max(self.cluster, int(ranks.max(initial=0)) + 1)

    def without_markers(self, runs: Runs) -> Runs:
        return runs.keep(runs.steps.code != self.code.number(MARKER)) if MARKER in self.code else runs

    def decode(self, lines: Spans) -> Steps:
        """A step for each line. Raises ValueError if any is garbled."""
        cut = _first_word(lines, b"0x")
        if self.header.version >= 6:
            cut = np.minimum(cut, _first_word(lines, b"Val"))
        heads, head = Spans(lines.data, lines.start, cut).distinct()
        masks, keys = self._blank_masks(heads)
        keys, key = keys.distinct()
        described = [self._heads.get(text) or self._describe(text) for text in keys.texts()]
        codes, modes, addressed, generic, places = np.array(described, np.int32).reshape(-1, 5).T
        key = key[head]
        code, mask = codes[key], masks[head]

        step = np.flatnonzero((addressed != 0)[key] & (mask != 0))
        texts = Spans(lines.data, cut[step], lines.end[step])
        steps = Steps(code, mask, step, *parse_addresses(texts, modes[key[step]], mask[step]))
        if self.header.version >= 6 and self.header.launch.sm_version >= 100:
            self._add_shapes(code, lines, np.flatnonzero(self.code.where(is_tcgen05_product)[code] & (mask != 0)))
        if generic.any():
            self._resolve(code, step, steps.base, generic[key[step]] != 0)
        if (modes == BULK).any():
            steps = _with_transfers(steps, lines, np.flatnonzero((modes[key] == BULK) & (mask != 0)), places[key])
        return steps

    def _blank_masks(self, heads: Spans) -> tuple[np.ndarray, Spans]:
        """Each head's mask, and the heads with zeros in its place."""
        field = heads.word(1 + self.header.lineinfo)
        places = np.maximum(field.end[:, None] - np.arange(8, 0, -1), field.start[:, None])
        digits = _HEX_DIGITS[heads.data[places]]
        length = field.end - field.start
        if digits.max(initial=0) > 15 or length.max(initial=0) > 8:
            raise ValueError("this is no instruction")
        masks = np.ascontiguousarray(digits[:, ::2] << 4 | digits[:, 1::2]).view(">u4")[:, 0]
        data = heads.data.copy()
        data[places] = ord("0")
        return (masks & (1 << 4 * length) - 1).astype(np.uint32), Spans(data, heads.start, heads.end)

    def _describe(self, head: bytes) -> tuple[int, int, bool, bool, int]:
        """Its row of `code` and address mode; whether its lanes have addresses, and generic ones; its width's place."""
        parse = parse_head if len(head) < 256 else parse_head.__wrapped__
        instruction, mode, place = parse(head, self.header.lineinfo)
        if len(self._heads) > limits.CODE_ROWS:
            self._heads.clear()
        generic = opcodes.mnemonic(instruction.opcode) in opcodes.GENERIC
        described = (self.code.number(instruction), mode, instruction.width > 0 and mode <= DELTAS, generic, place)
        if parse is parse_head:
            self._heads[head] = described
        return described

    def _add_shapes(self, code: np.ndarray, lines: Spans, products: np.ndarray) -> None:
        """Write the shape of each `tcgen05.mma` into its opcode, as `wgmma` has it. One line tells of its PC."""
        values = Spans(lines.data, _first_word(lines, b"Val")[products], lines.end[products])
        for number in np.unique(code[products]).tolist():
            own = products[code[products] == number]
            instruction = with_shape(
                self.code.instructions[number], values.text(int(np.searchsorted(products, own[0])))
            )
            code[own] = self.code.number(instruction)

    def _resolve(self, code: np.ndarray, step: np.ndarray, base: np.ndarray, generic: np.ndarray) -> None:
        """Move generic accesses to the space whose window holds their first address."""
        for space, start in ((Space.SHARED, self.header.shared_base), (Space.LOCAL, self.header.local_base)):
            inside = np.flatnonzero(generic & (start > 0) & (base >= start) & (base < start + WINDOW_BYTES))
            numbers, which = factorize(code[step[inside]])
            moved = [self.code.number(self.code.instructions[n]._replace(space=space)) for n in numbers.tolist()]
            code[step[inside]] = np.array(moved, np.int32)[which]
            if space == Space.LOCAL:
                base[inside] -= start


def _first_word(lines: Spans, start: bytes) -> np.ndarray:
    """Where each line has its first word that begins so, or else its end. The last letter should be a rare one."""
    data = lines.data
    found = np.flatnonzero(data[len(start) :] == start[-1])
    for place, letter in enumerate(b" " + start[:-1]):
        found = found[data[place:].take(found) == letter]
    found = np.append(found + 1, len(data))
    return np.minimum(found[np.searchsorted(found, lines.start)], lines.end)


def _with_transfers(steps: Steps, lines: Spans, copies: np.ndarray, places: np.ndarray) -> Steps:
    """Add the rows of some TMA copies. There are few of these lines, and each is long."""
    columns = [steps[2:]]
    known, rows = len(steps.patterns), 0
    for line in copies:
        text = lines.text(line).split(maxsplit=places[line])[-1]
        for base, pattern, patterns in (transfers(text), barrier_of(text)):
            columns.append((np.full(len(base), line), base, pattern + known, patterns))
            known += len(patterns)
            check_rows(rows := rows + len(base) + patterns.nbytes // ADDRESSES_ROW_BYTES)
    step, base, pattern, patterns = map(np.concatenate, zip(*columns, strict=True))
    order = np.argsort(step, kind="stable")
    return Steps(steps.code, steps.mask, step[order], base[order], pattern[order], patterns)
