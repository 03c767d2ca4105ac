"""What holds for the warps of any real kernel. Each step here takes runs that ascend by warp, cut anywhere."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from jaxmodel.errors import InputError
from jaxmodel.native.loops import native
from jaxmodel.traces import opcodes
from jaxmodel.traces.accelsim.decoder import WINDOW_BYTES, Decoder
from jaxmodel.traces.rows import WARP_BITS, Runs, Unfinished
from jaxmodel.traces.schema import LANES

Stream = Iterable[Runs | Unfinished]


def is_ending(opcode: str) -> bool:
    return opcodes.mnemonic(opcode) in ("EXIT", "KILL")


def _is_copy(opcode: str) -> bool:
    return opcodes.mnemonic(opcode) == "LDGSTS"


def with_copies_once(stream: Stream, decoder: Decoder, always_twice: bool) -> Iterator[Runs | Unfinished]:
    """The tracer writes two lines for an LDGSTS: its shared addresses, and then its global ones. Keep the second.

    Post-processing drops the first too, but misses most of them in a trace with source lines.
    """
    held: list[Runs] = []  # a last line, which may be the first of two
    for runs in stream:
        if isinstance(runs, Unfinished):
            yield from held
            yield runs
            return
        copies = decoder.code.where(_is_copy)
        if copies.any() and len(runs.warp):
            runs = Runs.join([held.pop(), runs]) if held else runs.merged()
            dropped = _first_of_two(runs, copies, None if always_twice else decoder.header.shared_base)
            if copies[runs.steps.code[-1]] and not dropped[-2:].any():
                count, dropped[-1] = len(dropped), True
                held = [Runs(runs.warp[-1:], np.ones(1, np.int64), runs.steps.cut(count - 1, count))]
            runs = runs.keep(~dropped) if dropped.any() else runs
        yield runs
    yield from held


def _first_of_two(runs: Runs, copies: np.ndarray, shared_base: int | None) -> np.ndarray:
    """Given `shared_base`, the addresses must bear it out."""
    code, mask, step, base, *_ = runs.steps
    twice = np.append(copies[code[1:]] & (code[:-1] == code[1:]) & (mask[:-1] == mask[1:]), False)
    twice[runs.length.cumsum() - 1] = False
    if shared_base is not None:
        is_global = np.zeros(len(code), bool)
        is_global[step] = (base >= WINDOW_BYTES) & ((base < shared_base) | (base >= shared_base + WINDOW_BYTES))
        twice[:-1] &= ~is_global[:-1] & (is_global[1:] | (mask[1:] == 0))
    pairs = np.flatnonzero(twice)
    streak = np.maximum.accumulate(np.where(np.diff(pairs, prepend=-2) > 1, pairs, 0))
    twice[pairs[(pairs - streak) % 2 == 1]] = False  # in a row of such lines, every other one
    return twice


def ending_once(stream: Stream, decoder: Decoder, source: str) -> Iterator[Runs | Unfinished]:
    """Refuse a thread that runs after its EXIT, as where two traces were written into one file."""
    warp, ended = -1, 0
    for runs in stream:
        if isinstance(runs, Runs):
            columns = runs.warp, runs.length, runs.steps.code, runs.steps.mask
            warp, ended, is_late = _ended(
                *columns, decoder.code.where(is_ending), decoder.header.launch.threads, warp, ended
            )
            if is_late:
                block, number = divmod(warp, 1 << WARP_BITS)
                raise InputError(
                    f"{source}: warp {number} of block {block:,} has instructions after its EXIT, which no GPU runs; "
                    "the file may hold two traces, so trace it again into an empty folder"
                )
        yield runs


@native
def _ended(
    warps: NDArray, lengths: NDArray, code: NDArray, mask: NDArray, ends: NDArray, threads: int, warp: int, ended: int
) -> tuple[int, int, bool]:
    """From one warp and its lanes that have ended to the last, or to the first in which one of those runs again."""
    first = 0
    for run in range(len(warps)):
        warp, ended = warps[run], ended * (warps[run] == warp)
        everyone = (1 << min(threads - LANES * (warp % (1 << WARP_BITS)), LANES)) - 1
        for step in range(first, first + lengths[run]):
            if mask[step] & ended or ended == everyone:
                return warp, ended, True
            ended |= mask[step] * ends[code[step]]
        first += lengths[run]
    return warp, ended, False
