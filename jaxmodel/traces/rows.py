"""Decoded instructions on their way from a reader to chunks of whole blocks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.native.loops import native
from jaxmodel.traces import lanes, limits
from jaxmodel.traces.arrays import bounds, ranges, to_batch
from jaxmodel.traces.hashing import factorize
from jaxmodel.traces.schema import ADDRESSES, CODE, DETAILS, LANES, STEPS, WARPS, Chunk, Space

# A chunk ends with the block that brings its weight to CHUNK_WEIGHT. A step weighs 1, and an address row more.
CHUNK_WEIGHT = 800_000
ADDRESS_WEIGHT = 3

ADDRESSES_ROW_BYTES = 20
WARP_BITS = 6
_LISTED = pa.schema([*CODE][: -len(DETAILS)])


class Details(NamedTuple):
    """The columns of `schema.DETAILS`."""

    file: str
    text: str
    stall: int
    yields: bool
    write_scoreboard: int
    read_scoreboard: int
    wait_mask: int
    reuse: int
    guard: int
    barrier: int
    barrier_threads: int
    constant_bank: int
    constant_offset: int


class Instruction(NamedTuple):
    """A row of `code`."""

    pc: int
    opcode: str
    destinations: tuple[int, ...] = ()
    sources: tuple[int, ...] = ()
    space: Space = Space.NONE
    width: int = 0
    immediate: int = 0
    line: int = 0
    details: Details | None = None


def code_batch(instructions: Sequence[Instruction]) -> pa.RecordBatch:
    """Some rows of `code`, of which all or none have details."""
    *listed, details = zip(*instructions, strict=True)
    columns = to_batch(_LISTED, *listed).columns
    if details[0] is None:
        columns += _no_details(len(details))
    else:
        columns += to_batch(DETAILS, *zip(*details, strict=True)).columns
    return pa.RecordBatch.from_arrays(columns, schema=CODE)


@lru_cache(maxsize=256)
def _no_details(rows: int) -> list[pa.Array]:
    return [pa.nulls(rows, kind) for kind in DETAILS.types]


# An application launches the same kernels again and again.
_recent_code_batch = lru_cache(maxsize=256)(code_batch)


class Code:
    """The distinct instructions of a kernel, numbered as a reader meets them."""

    def __init__(self) -> None:
        self.instructions: list[Instruction] = []
        self._numbers: dict[Instruction, int] = {}
        self._tested: dict[Callable[[str], bool], np.ndarray] = {}

    def number(self, instruction: Instruction) -> int:
        number = self._numbers.setdefault(instruction, len(self.instructions))
        if number == len(self.instructions):
            self.instructions.append(instruction)
        if number >= limits.CODE_ROWS:
            raise ValueError(f"the kernel has over {limits.CODE_ROWS:,} distinct instructions, which is the limit")
        return number

    def __contains__(self, instruction: Instruction) -> bool:
        return instruction in self._numbers

    def where(self, test: Callable[[str], bool]) -> np.ndarray:
        """For each instruction, whether its opcode passes a test."""
        known = self._tested.get(test, np.zeros(0, bool))
        if fresh := [test(instruction.opcode) for instruction in self.instructions[len(known) :]]:
            known = self._tested[test] = np.append(known, fresh)
        return known


class Steps(NamedTuple):
    """Some steps and their addresses: the columns of a chunk, in NumPy. Patterns may repeat, or be unused."""

    code: np.ndarray
    mask: np.ndarray
    step: np.ndarray  # from here on, a row an access
    base: np.ndarray
    pattern: np.ndarray
    patterns: np.ndarray  # see lanes.pack

    @staticmethod
    def blank(steps: int = 0, accesses: int = 0, patterns: int = 0) -> "Steps":
        """To be filled in."""
        code, mask = np.empty(steps, np.int32), np.empty(steps, np.uint32)
        step, base, pattern = (np.empty(accesses, kind) for kind in (np.int64, np.int64, np.int32))
        return Steps(code, mask, step, base, pattern, np.empty((patterns, LANES + 1), np.int64))

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self)

    def cut(self, start: int, stop: int) -> "Steps":
        rows = slice(*np.searchsorted(self.step, (start, stop)))
        code, mask = self.code[start:stop], self.mask[start:stop]
        return Steps(code, mask, self.step[rows] - start, self.base[rows], self.pattern[rows], self.patterns)

    def take(self, order: np.ndarray) -> "Steps":
        """These steps in another order, in which any may be repeated or left out."""
        counts = np.bincount(self.step, minlength=len(self.code))
        step = np.flatnonzero((counts > 0).take(order))
        rows = order[step]
        if counts.max(initial=0) > 1:
            check_rows(counts[rows].sum())
            step, rows = np.repeat(step, counts[rows]), ranges(bounds(counts)[rows], counts[rows])
        else:
            counts[self.step] = np.arange(len(self.step))
            rows = counts[rows]
        code, mask = self.code.take(order), self.mask.take(order)
        return Steps(code, mask, step, self.base[rows], self.pattern[rows], self.patterns)

    @staticmethod
    def join(parts: "list[Steps]") -> "Steps":
        """One after another, with equal patterns as one, in order of first use.

        Empties `parts`, since one block can be very large.
        """
        steps = bounds(np.array([len(part.code) for part in parts]))
        accesses = bounds(np.array([len(part.step) for part in parts]))
        joined, used, known = Steps.blank(steps[-1], accesses[-1]), [], 0
        for (start, stop), (first, last) in zip(pairwise(steps), pairwise(accesses), strict=True):
            part = parts.pop(0)
            joined.code[start:stop], joined.mask[start:stop], joined.base[first:last] = part.code, part.mask, part.base
            np.add(part.step, start, out=joined.step[first:last])
            joined.pattern[first:last] = part.pattern
            used.append(
                part.patterns[_by_first_use(joined.pattern[first:last], np.full(len(part.patterns), -1), known)]
            )
            known += len(used[-1])
        patterns, same = factorize(np.concatenate(used))
        return joined._replace(pattern=same.take(joined.pattern), patterns=patterns)


def _by_first_use(values: np.ndarray, numbers: np.ndarray, first: int) -> np.ndarray:
    """Replace values by their `numbers`. Those that have -1 are given theirs from `first` on, and are returned."""
    fresh = np.empty(len(numbers), np.int64)
    return fresh[: _renumber(values, numbers, first, fresh)]


@native
def _renumber(values: np.ndarray, numbers: np.ndarray, first: int, fresh: np.ndarray) -> int:
    count = 0
    for index in range(len(values)):
        if numbers[values[index]] < 0:
            numbers[values[index]], fresh[count] = first + count, values[index]
            count += 1
        values[index] = numbers[values[index]]
    return count


class Runs(NamedTuple):
    """Steps in runs, each run of one warp. A warp may take several runs."""

    warp: np.ndarray  # block << WARP_BITS | warp
    length: np.ndarray  # above 0
    steps: Steps

    def cut(self, start: int, stop: int) -> "Runs":
        first, length = int(self.length[:start].sum()), self.length[start:stop]
        return Runs(self.warp[start:stop], length, self.steps.cut(first, first + int(length.sum())))

    @property
    def nbytes(self) -> int:
        return self.warp.nbytes + self.length.nbytes + self.steps.nbytes

    def keep(self, kept: np.ndarray) -> "Runs":
        """Only the steps where `kept` is true."""
        order = np.flatnonzero(kept)
        length = np.diff(np.searchsorted(order, bounds(self.length)))
        return Runs(self.warp[length > 0], length[length > 0], self.steps.take(order))

    def weights(self) -> np.ndarray:
        return self.length + ADDRESS_WEIGHT * np.diff(np.searchsorted(self.steps.step, bounds(self.length)))

    def merged(self) -> "Runs":
        """With neighbouring runs of one warp as one."""
        firsts = np.flatnonzero(np.diff(self.warp, prepend=-1))
        return Runs(self.warp[firsts], np.add.reduceat(self.length, firsts), self.steps)

    @staticmethod
    def join(parts: "list[Runs]") -> "Runs":
        """Empties `parts`."""
        warp, length, steps = (list(column) for column in zip(*parts, strict=True))
        parts.clear()
        return Runs(np.concatenate(warp), np.concatenate(length), Steps.join(steps)).merged()


class Unfinished(NamedTuple):
    """Ends a stream of runs whose last block was cut short, and so is left out."""

    block: int


def chunked(stream: Iterable[Runs | Unfinished], code: Code, source: str, limited: bool = True) -> Iterator[Chunk]:
    """Turn runs that ascend by block and warp into chunks, which do not depend on how the runs were delivered.

    A block from a file is `limited` in size, since a few bytes can stand for a great many steps.
    """
    numbering = _Numbering(code)
    held: list[Runs] = []
    weight = size = 0
    for runs in stream:
        if isinstance(runs, Unfinished):
            held = [part.cut(0, int(np.searchsorted(part.warp, runs.block << WARP_BITS))) for part in held]
            held = [part for part in held if len(part.warp)]
            break
        while len(runs.warp):
            blocks = runs.warp >> WARP_BITS
            before = weight + bounds(runs.weights())
            opens = np.diff(blocks, prepend=held[-1].warp[-1] >> WARP_BITS if held else -1) != 0
            ends = np.flatnonzero(opens & (before[:-1] >= CHUNK_WEIGHT))
            if not len(ends):
                held.append(runs)
                weight = before[-1]
                size = runs.nbytes + (0 if opens.any() else size)
                if limited:
                    check_block(size, int(blocks[-1]), source)
                break
            held.append(runs.cut(0, ends[0]))
            runs, weight = runs.cut(ends[0], len(blocks)), 0
            yield numbering.chunk(held)
    if held:
        yield numbering.chunk(held)


def check_rows(count: int) -> None:
    """A short line can stand for a large copy, so its rows are counted before they are made."""
    if count * ADDRESSES_ROW_BYTES > limits.BLOCK_BYTES:
        raise ValueError(f"the copies here decode to over {limits.BLOCK_BYTES >> 20} MiB, which is the limit")


def check_block(size: int, block: int, source: str) -> None:
    if size > limits.BLOCK_BYTES:
        raise InputError(
            f"{source}: block {block} decodes to over {limits.BLOCK_BYTES >> 20} MiB, which is the limit; "
            "trace a shorter run"
        )


class _Numbering:
    """Numbers instructions by their first step in warp order, so that a raw trace and its grouped twin agree."""

    def __init__(self, code: Code) -> None:
        self.code = code
        self.numbers = np.zeros(0, np.int64)
        self.batch: pa.RecordBatch | None = None

    def chunk(self, held: list[Runs]) -> Chunk:
        """Empties `held`, to free it before the chunk is used."""
        warp, length, steps = Runs.join(held)
        self.numbers = np.append(self.numbers, np.full(len(self.code.instructions) - len(self.numbers), -1))
        if len(fresh := _by_first_use(steps.code, self.numbers, len(self.batch or ()))):
            batch = _recent_code_batch(tuple(self.code.instructions[number] for number in fresh.tolist()))
            self.batch = batch if self.batch is None else pa.concat_batches([self.batch, batch])
        return Chunk(
            self.batch,
            to_batch(WARPS, warp >> WARP_BITS, warp & (1 << WARP_BITS) - 1, length),
            to_batch(STEPS, steps.code, steps.mask),
            to_batch(ADDRESSES, steps.step, steps.base, steps.pattern),
            lanes.pattern_batch(steps.patterns),
        )
