"""What holds for the warps of any real kernel. Each step here takes runs that ascend by warp, cut anywhere."""

from collections.abc import Iterable, Iterator

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.traces import opcodes
from jaxmodel.traces.accelsim.decoder import WINDOW_BYTES, Decoder
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.rows import WARP_BITS, Runs, Unfinished
from jaxmodel.traces.schema import LANES

Stream = Iterable[Runs | Unfinished]


def is_ending(opcode: str) -> bool:
    return opcodes.mnemonic(opcode) in ("EXIT", "KILL")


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
        copies = decoder.code.where(lambda opcode: opcodes.mnemonic(opcode) == "LDGSTS")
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
    last_warp, last_ended = -1, 0
    for runs in stream:
        if isinstance(runs, Runs) and len(runs.warp):
            warp, length, (code, mask, *_) = runs.merged()
            # Cut each warp after every EXIT. A lane ends once, so the sum of the masks so far is their union.
            firsts, exits = bounds(length)[:-1], np.flatnonzero(decoder.code.where(is_ending).take(code))
            cuts = np.zeros(len(code) + 1, bool)
            cuts[firsts] = cuts[exits + 1] = True
            starts = np.flatnonzero(cuts[:-1])
            owner = np.searchsorted(firsts, starts, "right") - 1
            before = bounds(mask[exits].astype(np.int64))
            ended = before[np.searchsorted(exits, starts)] - before[np.searchsorted(exits, firsts)][owner]
            ended += last_ended * (warp[owner] == last_warp)
            lanes = np.minimum(decoder.header.launch.threads - LANES * (warp[owner] & (1 << WARP_BITS) - 1), LANES)
            late = (np.bitwise_or.reduceat(mask, starts) & ended != 0) | (ended == (1 << lanes) - 1)
            if late.any():
                block, number = divmod(int(warp[owner[late.argmax()]]), 1 << WARP_BITS)
                raise InputError(
                    f"{source}: warp {number} of block {block:,} has instructions after its EXIT, which no GPU runs; "
                    "the file may hold two traces, so trace it again into an empty folder"
                )
            last_warp = int(warp[-1])
            last_ended = int(ended[-1] + before[-1] - before[np.searchsorted(exits, starts[-1])])
        yield runs
