"""Grouped traces: blocks in order, and within each, warp after warp."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.traces import limits
from jaxmodel.traces.accelsim.decoder import Decoder
from jaxmodel.traces.launches import checked_warps, linear_blocks
from jaxmodel.traces.rows import WARP_BITS, Runs, Steps, Unfinished
from jaxmodel.traces.spans import SPACE, Spans, garbled, parse_lines
from jaxmodel.traces.streams import CutShort

# The kinds of line. All but the first two are marks, which frame the instructions.
INSTRUCTION, BLANK, BEGIN, BLOCK, CLUSTER, WARP, COUNT, END = range(8)
_NAMES = {BEGIN: "#BEGIN_TB", BLOCK: "thread block", CLUSTER: "cluster", WARP: "warp", COUNT: "insts", END: "#END_TB"}
_NEXT = {
    BEGIN: [BLOCK],
    BLOCK: [WARP, END, CLUSTER],
    CLUSTER: [WARP, END, CLUSTER],
    WARP: [COUNT],
    COUNT: [WARP, END],
    END: [BEGIN],
}
_MAY_FOLLOW = np.array([[second in _NEXT.get(first, ()) for second in range(8)] for first in range(8)])

_KINDS = np.full((256, 256), INSTRUCTION, np.int8)  # by a line's first two bytes
_KINDS[: SPACE + 1] = _KINDS[ord("#")] = BLANK
for _kind, _name in _NAMES.items():
    _KINDS[ord(_name[0]), ord(_name[1])] = _kind


@dataclass
class _Place:
    """Where the text read so far ends."""

    mark: int = END
    left: int = 0  # instructions that the last mark still promises
    block: int = -1
    warp: int = -1  # with its block, as in Runs


class GroupedReader:
    def __init__(self, decoder: Decoder, source: str) -> None:
        self.decoder, self.source = decoder, source
        self.launch = decoder.header.launch
        self.place = _Place()
        self.blocks = 0  # met so far

    def read(self, buffers: Iterable[bytes], partial: bool) -> Iterator[Runs | Unfinished]:
        line = self.decoder.header.lines + 1
        try:
            for text in buffers:
                lines = Spans.lines(text)
                last = lines.text(-1)
                cut = (
                    not text.endswith(b"\n") and last.strip() not in (b"", b"#END_TB") and len(last) < limits.LINE_BYTES
                )
                lines = lines[:-1] if cut else lines
                yield self.decoder.without_markers(self._runs(lines, line))
                line += len(lines)
                if cut:
                    raise CutShort(self.source, f"inside line {line}")
            if self.place.mark != END:
                raise CutShort(self.source, f"inside a block, at line {line - 1}")
            if self.place.block + 1 < self.launch.blocks:
                raise CutShort(self.source, f"after {self.place.block + 1:,} of its {self.launch.blocks:,} blocks")
            if self.blocks < self.launch.blocks and not partial:  # even an idle block runs an EXIT
                raise InputError(
                    f"{self.source}: the trace holds only {self.blocks:,} of its {self.launch.blocks:,} blocks, with "
                    "some missing from the middle; copy or trace it again, or pass --partial"
                )
        except (CutShort, EOFError):
            if not partial:
                raise
            yield Unfinished(self.place.block + (self.place.mark in (END, BEGIN)))

    def _runs(self, lines: Spans, first_line: int) -> Runs:
        """Check the marks against each other and against the instructions between them."""
        kinds, values, steps, at, others = parse_lines(self._parse, lines, self.source, first_line)
        place = self.place

        def refuse(faults: np.ndarray, where: np.ndarray, cause: str) -> None:
            if faults.any():
                index = min(where[faults.argmax()], len(lines) - 1)
                raise garbled(self.source, first_line + index, cause, lines.text(index))

        marks = np.concatenate([[place.mark], kinds])
        refuse(~_MAY_FOLLOW[marks[:-1], kinds], at, "this line is out of place")
        found = np.diff(np.concatenate([[0], at - others, [len(steps.code)]]))
        left = np.concatenate([[place.left], np.where(kinds == COUNT, values, 0)]) - found
        wrong = np.append(left[:-1] != 0, left[-1] < 0)
        refuse(wrong, np.append(at, len(lines)), "the instructions before this line do not add up to their 'insts'")

        def latest(kind: int, keys: np.ndarray, before: int, cause: str) -> np.ndarray:
            """At each mark, the key of the last mark of a kind. Keys must ascend."""
            keys = np.maximum.accumulate(np.concatenate([[before], np.where(kinds == kind, keys, -1)]))
            refuse((kinds == kind) & (keys[1:] == keys[:-1]), at, cause)
            return keys

        block = latest(BLOCK, values, place.block, "this block is repeated or out of order")
        warp = latest(WARP, block[1:] << WARP_BITS | values, place.warp, "this warp is repeated or out of order")
        self.place = _Place(int(marks[-1]), int(left[-1]), int(block[-1]), int(warp[-1]))
        self.blocks += int((kinds == BLOCK).sum())
        return Runs(warp[found > 0], found[found > 0], steps)

    def _parse(self, lines: Spans) -> tuple[np.ndarray, np.ndarray, Steps, np.ndarray, np.ndarray]:
        """The marks' kinds and values; the steps; each mark's line, and how many lines before it are no steps."""
        distinct, which = lines.distinct()
        kinds = _kinds(distinct)
        instructions = distinct[kinds == INSTRUCTION]
        if prefix := self.decoder.prefix(instructions):
            instructions.start = instructions.word(prefix).start
        steps = self.decoder.decode(instructions)
        values = np.zeros(len(distinct), np.int64)
        values[kinds > BLANK] = self._values(distinct.gather(np.flatnonzero(kinds > BLANK)), kinds[kinds > BLANK])

        is_step = (kinds == INSTRUCTION).take(which)
        at = np.flatnonzero(~is_step)
        others = np.flatnonzero(kinds[which[at]] != BLANK)
        at = at[others]
        steps = steps.take((np.cumsum(kinds == INSTRUCTION) - 1).take(which[is_step]))
        return kinds[which[at]], values[which[at]], steps, at, others

    def _values(self, marks: Spans, kinds: np.ndarray) -> np.ndarray:
        """The number that each mark gives."""
        data = np.where((marks.data == ord(",")) | (marks.data == ord("=")), np.uint8(SPACE), marks.data)
        words = Spans(data, marks.start, marks.end).words()
        values = np.zeros(len(marks), np.int64)
        for kind in np.flatnonzero(np.bincount(kinds)).tolist():
            name, rows = _NAMES[kind].encode(), np.flatnonzero(kinds == kind)
            skip, count = len(name.split()), {BLOCK: 3, WARP: 1, COUNT: 1}.get(kind, 0)
            named = (marks.window(marks.start[rows], len(name)) == np.frombuffer(name, np.uint8)).all()
            if not named or (kind != CLUSTER and (words.count[rows] != skip + count).any()):
                raise ValueError(f"this is no whole '{_NAMES[kind]}' line")
            if kind == CLUSTER:
                ranks = rows[words.count[rows] == 3]
                self.decoder.note_ranks(words.all[words.first[ranks] + 2].integers("the cluster rank"))
            if not count:
                continue
            numbers = words.all[(words.first[rows, None] + skip + np.arange(count)).ravel()].integers("the value")
            if kind == BLOCK:
                numbers = linear_blocks(numbers.reshape(-1, 3), self.launch)
            elif kind == WARP:
                checked_warps(numbers, self.launch)
            elif not 0 <= numbers.min() <= numbers.max() <= limits.BLOCK_STEPS:
                raise ValueError(f"a block's instructions are outside the limits: 0 to {limits.BLOCK_STEPS:,}")
            values[rows] = numbers
        return values


def _kinds(lines: Spans) -> np.ndarray:
    """Classify packed lines, and move the start of each indented one to its first word."""
    first = lines.data[lines.start]
    if (indented := np.flatnonzero((first <= SPACE) & (lines.end - lines.start > 2))).size:
        words = lines[indented].words()
        lines.start = lines.start.copy()
        lines.start[indented[words.count > 0]] = words.all.start[words.first[words.count > 0]]
    return _KINDS[lines.data[lines.start], lines.data.take(lines.start + 1, mode="clip")]
