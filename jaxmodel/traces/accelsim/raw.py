"""Raw traces: the lines of all warps as they came off the GPU, each opening with its block and warp."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxmodel.traces.accelsim.decoder import Decoder
from jaxmodel.traces.accelsim.warps import is_ending
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.launches import checked_warps, linear_blocks, warps_per_block
from jaxmodel.traces.rows import WARP_BITS, Runs
from jaxmodel.traces.sorting import regrouped
from jaxmodel.traces.spans import SPACE, Spans, parse_lines
from jaxmodel.traces.streams import CutShort

_RANK = 10  # the cluster rank's place in the longer prefix of Accel-Sim 2.0


class RawReader:
    def __init__(self, decoder: Decoder, source: str) -> None:
        self.decoder, self.source = decoder, source
        self.launch = decoder.header.launch

    def read(self, buffers: Iterable[bytes], partial: bool) -> Iterator[Runs]:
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

    def _unordered(self, buffers: Iterable[bytes], partial: bool) -> Iterator[Runs]:
        line = self.decoder.header.lines + 1
        try:
            for text in buffers:
                lines, cut = Spans.lines(text), False
                if not text.endswith(b"\n"):
                    lines, cut = self._without_cut_line(lines)
                yield parse_lines(self._parse, lines, self.source, line)
                line += len(lines)
                if cut:
                    raise CutShort(self.source, f"inside line {line}")
        except (CutShort, EOFError):
            if not partial:
                raise

    def _without_cut_line(self, lines: Spans) -> tuple[Spans, bool]:
        """A last line with no newline is whole if it parses, as that of a whole trace is an EXIT."""
        try:
            self._parse(lines[-1:])
        except ValueError:
            return (lines, False) if lines[-1:].too_long() is not None else (lines[:-1], True)
        return lines, False

    def _parse(self, lines: Spans) -> Runs:
        first = lines.data[lines.start]
        if (odd := np.flatnonzero((first <= SPACE) | (first == ord("#")))).size:
            skipped = odd[(first[odd] == ord("#")) | (lines[odd].words().count == 0)]
            lines = lines[np.delete(np.arange(len(lines)), skipped)]
        if len(lines) and self.decoder.prefix(lines) < 4:
            raise ValueError("expected '#BEGIN_TB', or a block and warp before the instruction")
        cut = lines.word(self.decoder.prefix(lines)).start
        prefixes, prefix = Spans(lines.data, lines.start, cut).distinct()
        instructions, which = Spans(lines.data, cut, lines.end).distinct()

        warps, warp = np.unique(self._warps(prefixes), return_inverse=True)
        warp = warp.astype(np.uint16 if len(warps) < 1 << 16 else np.intp)[prefix]  # 16 bits sort by radix
        steps = self.decoder.decode(instructions).take(which[np.argsort(warp, kind="stable")])
        return Runs(warps, np.bincount(warp, minlength=len(warps)), steps)

    def _warps(self, prefixes: Spans) -> np.ndarray:
        words = prefixes.words()
        numbers = words.leading(np.full(len(prefixes), 4)).integers("the block or warp").reshape(-1, 4)
        if words.count.max(initial=0) > _RANK:
            self.decoder.note_ranks(words.column(_RANK).integers("the cluster rank"))
        return linear_blocks(numbers[:, :3], self.launch) << WARP_BITS | checked_warps(numbers[:, 3], self.launch)

    def _finished(self, runs: Runs) -> np.ndarray:
        """For each warp, whether its block has all its warps, and each lane seen in them has ended."""
        code, mask, starts = runs.steps.code, runs.steps.mask, bounds(runs.length)[:-1]
        ends = self.decoder.code.where(is_ending)
        exited = np.bitwise_or.reduceat(mask * ends[code], starts)
        done = (exited != 0) & (exited == np.bitwise_or.reduceat(mask, starts))
        _, block = np.unique(runs.warp >> WARP_BITS, return_inverse=True)
        return (np.bincount(block, done) == warps_per_block(self.launch))[block]
