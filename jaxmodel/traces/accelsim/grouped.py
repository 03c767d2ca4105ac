"""Grouped traces: blocks in order, and within each, warp after warp."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from jaxmodel.errors import InputError
from jaxmodel.native.loops import native
from jaxmodel.traces import limits
from jaxmodel.traces.accelsim.decoder import Decoder
from jaxmodel.traces.accelsim.scanner import BLANK, INSTRUCTION, Scanned, integer
from jaxmodel.traces.launches import checked_warps, linear_blocks
from jaxmodel.traces.rows import WARP_BITS, Runs, Steps, Unfinished
from jaxmodel.traces.spans import NEWLINE, SPACE, Spans, Text, garbled, parse_text
from jaxmodel.traces.streams import CutShort

# The kinds of mark.
BEGIN, BLOCK, CLUSTER, WARP, COUNT, END = range(BLANK + 1, 8)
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

_NUMBERS = {BLOCK: 3, CLUSTER: 1, WARP: 1, COUNT: 1}
_COMMA, _EQUALS = b",="

_KINDS = np.full((256, 256), INSTRUCTION, np.int8)  # by a line's first two bytes
_KINDS[ord("#")] = BLANK
_FORMS = np.zeros(8, [("name", "u1", 16), ("words", "i4"), ("numbers", "i4")])  # by kind
for _kind, _name in _NAMES.items():
    _KINDS[ord(_name[0]), ord(_name[1])] = _kind
    _FORMS[_kind] = [*_name.encode().ljust(16, b"\0")], len(_name.split()) + (_kind == CLUSTER), _NUMBERS.get(_kind, 0)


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

    def read(self, buffers: Iterable[Text], partial: bool) -> Iterator[Runs | Unfinished]:
        line = self.decoder.header.lines + 1
        try:
            for text in buffers:
                if (
                    text[-1] != NEWLINE
                    and len(text) < limits.LINE_BYTES
                    and bytes(text).strip() not in (b"", b"#END_TB")
                ):
                    raise CutShort(self.source, f"inside line {line}")
                runs, lines = self._runs(text, line)
                yield self.decoder.without_markers(runs)
                line += lines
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

    def _runs(self, text: Text, first_line: int) -> tuple[Runs, int]:
        """Check the marks against each other and against the instructions between them. Also counts the lines."""
        steps, scanned, values = parse_text(self._parse, text, self.source, first_line)
        place, kinds, at = self.place, scanned.marks["kind"], scanned.marks["line"]

        def refuse(faults: np.ndarray, where: np.ndarray, cause: str) -> None:
            if faults.any():
                index = min(where[faults.argmax()], scanned.lines - 1)
                raise garbled(self.source, first_line + index, cause, Spans.lines(text).text(index))

        marks = np.concatenate([[place.mark], kinds])
        refuse(~_MAY_FOLLOW[marks[:-1], kinds], at, "this line is out of place")
        found = np.diff(np.concatenate([[0], scanned.marks["instructions"], [len(steps.code)]]))
        left = np.concatenate([[place.left], np.where(kinds == COUNT, values, 0)]) - found
        wrong = np.append(left[:-1] != 0, left[-1] < 0)
        refuse(
            wrong, np.append(at, [scanned.lines]), "the instructions before this line do not add up to their 'insts'"
        )

        def latest(kind: int, keys: np.ndarray, before: int, cause: str) -> np.ndarray:
            """At each mark, the key of the last mark of a kind. Keys must ascend."""
            keys = np.maximum.accumulate(np.concatenate([[before], np.where(kinds == kind, keys, -1)]))
            refuse((kinds == kind) & (keys[1:] == keys[:-1]), at, cause)
            return keys

        block = latest(BLOCK, values, place.block, "this block is repeated or out of order")
        warp = latest(WARP, block[1:] << WARP_BITS | values, place.warp, "this warp is repeated or out of order")
        self.place = _Place(int(marks[-1]), int(left[-1]), int(block[-1]), int(warp[-1]))
        self.blocks += int((kinds == BLOCK).sum())
        return Runs(warp[found > 0], found[found > 0], steps), scanned.lines

    def _parse(self, text: Text) -> tuple[Steps, Scanned, NDArray]:
        """With the number that each mark gives."""
        steps, scanned = self.decoder.decode(text, _KINDS)
        kinds, numbers = scanned.marks["kind"], np.zeros((len(scanned.marks), 3), np.int64)
        if (faulty := _read_marks(scanned.text, scanned.marks, _FORMS, numbers)) >= 0:
            raise ValueError(f"this is no whole '{_NAMES[kinds[faulty]]}' line")
        values = numbers[:, 0].copy()
        self.decoder.note_ranks(values[kinds == CLUSTER])
        values[kinds == BLOCK] = linear_blocks(numbers[kinds == BLOCK], self.launch)
        checked_warps(values[kinds == WARP], self.launch)
        if ((kinds == COUNT) & ((values < 0) | (values > limits.BLOCK_STEPS))).any():
            raise ValueError(f"a block's instructions are outside the limits: 0 to {limits.BLOCK_STEPS:,}")
        return steps, scanned, values


@native
def _read_marks(text: NDArray, marks: NDArray, forms: NDArray, numbers: NDArray) -> int:
    """Returns the first mark that does not have its form, or -1. Of a cluster's lines, only the rank counts."""
    for index in range(len(marks)):
        at, form, size = marks[index].start, forms[marks[index].kind], 0
        while form.name[size] and text[at + size] == form.name[size]:
            size += 1
        found, are_numbers = -form.words, True
        while text[at] != NEWLINE:
            start = at
            while not _separates(text[at]):
                at += 1
            if 0 <= found < form.numbers:
                numbers[index, found], end = integer(text, start)
                are_numbers = are_numbers and end == at
            found += 1
            while _separates(text[at]) and text[at] != NEWLINE:
                at += 1
        if not form.name[size] and marks[index].kind == CLUSTER and found != form.numbers:
            numbers[index, 0] = 0
        elif form.name[size] or found != form.numbers:
            return index
        elif not are_numbers:
            raise ValueError("the value is no number")
    return -1


def _separates(byte: int) -> bool:
    return byte <= SPACE or byte in (_COMMA, _EQUALS)
