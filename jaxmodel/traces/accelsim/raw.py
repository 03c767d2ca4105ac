"""Raw traces: the lines of all warps as they came off the GPU, each opening with its block and warp."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.traces import limits
from jaxmodel.traces.accelsim.decoder import Decoder
from jaxmodel.traces.accelsim.scanner import BLANK, INSTRUCTION, after_blanks, integer
from jaxmodel.traces.accelsim.warps import is_ending
from jaxmodel.traces.arrays import bounds, stable_order
from jaxmodel.traces.launches import checked_warps, linear_blocks, warps_per_block
from jaxmodel.traces.rows import WARP_BITS, Runs
from jaxmodel.traces.sorting import regrouped
from jaxmodel.traces.spans import NEWLINE, SPACE, Text, ended, parse_text
from jaxmodel.traces.streams import CutShort

_RANK = 10  # the cluster rank's place in the longer prefix of Accel-Sim 2.0
_KINDS = np.full((256, 256), INSTRUCTION, np.int8)  # by a line's first two bytes
_KINDS[ord("#")] = BLANK


class RawReader:
    def __init__(self, decoder: Decoder, source: str) -> None:
        self.decoder, self.source = decoder, source
        self.launch = decoder.header.launch

    def read(self, buffers: Iterable[Text], partial: bool) -> Iterator[Runs]:
        """Nothing marks the end of a raw trace. It is whole if every thread of the grid has reached an EXIT."""
        blocks = 0
        for runs in regrouped(self._unordered(buffers, partial), self.source):
            runs = self.decoder.without_markers(runs)
            finished = self._finished(runs)
            if not partial and not finished.all():
                raise CutShort(self.source, f"before block {runs.warp[finished.argmin()] >> WARP_BITS:,} has ended")
            runs = runs if finished.all() else runs.keep(np.repeat(finished, runs.length))
            blocks += len(runs.warp) // warps_per_block(self.launch)
            yield runs
        if not partial and blocks < self.launch.blocks:
            raise CutShort(self.source, f"after {blocks:,} of its {self.launch.blocks:,} blocks")

    def _unordered(self, buffers: Iterable[Text], partial: bool) -> Iterator[Runs]:
        line = self.decoder.header.lines + 1
        try:
            for text in buffers:
                if text[-1] != NEWLINE and len(text) < limits.LINE_BYTES and self._is_cut(text):
                    raise CutShort(self.source, f"inside line {line}")
                runs, lines = parse_text(self._parse, text, self.source, line)
                yield runs
                line += lines
        except (CutShort, EOFError):
            if not partial:
                raise

    def _is_cut(self, last: Text) -> bool:
        """A last line with no newline is whole if it parses, as that of a whole trace is an EXIT."""
        try:
            self._parse(ended(last))
        except ValueError:
            return True
        return False

    def _parse(self, text: Text) -> tuple[Runs, int]:
        """Also counts the lines."""
        prefix = self.decoder.prefix(text, _KINDS)
        if prefix is not None and prefix < 4:
            raise ValueError("expected '#BEGIN_TB', or a block and warp before the instruction")
        steps, scanned = self.decoder.decode(text, _KINDS)
        numbers = np.zeros((len(steps.code), _RANK + 1 if (prefix or 0) > _RANK else 4), np.int64)
        _read_prefixes(scanned.text, scanned.instructions, numbers)
        self.decoder.note_ranks(numbers[:, _RANK:])
        warp = linear_blocks(numbers[:, :3], self.launch) << WARP_BITS | checked_warps(numbers[:, 3], self.launch)
        order = stable_order(warp)
        return Runs(warp[order], np.ones(len(order), np.int64), steps.take(order)).merged(), scanned.lines

    def _finished(self, runs: Runs) -> np.ndarray:
        """For each warp, whether its block has all its warps, and each lane seen in them has ended."""
        code, mask, starts = runs.steps.code, runs.steps.mask, bounds(runs.length)[:-1]
        ends = self.decoder.code.where(is_ending)
        exited = np.bitwise_or.reduceat(mask * ends[code], starts)
        done = (exited != 0) & (exited == np.bitwise_or.reduceat(mask, starts))
        _, block = np.unique(runs.warp >> WARP_BITS, return_inverse=True)
        return (np.bincount(block, done) == warps_per_block(self.launch))[block]


@native
def _read_prefixes(text: NDArray, lines: NDArray, numbers: NDArray) -> None:
    for index in range(len(lines)):
        at = lines[index].prefix
        for place in range(len(numbers[index])):
            numbers[index, place], end = integer(text, at)
            if text[end] > SPACE:
                raise ValueError("the block or warp is no number")
            at = after_blanks(text, end)
