"""The reuse of a grid, from copies of one block. Only the accesses that the samples of L1 and L2 keep are ever made."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import concatenate, offsets, run_starts, take
from jaxmodel.profiles.demand.coalescing import SECTOR, SECTORS
from jaxmodel.profiles.demand.requests import STACK_SPAN
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.lattice.strides import Lattice, coordinates
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.profiles.reuse.anchors import Dealer, Fidelity, ReuseCollector, ReuseResult
from jaxmodel.profiles.reuse.l1 import BUDGET, SampledSms, place
from jaxmodel.profiles.reuse.sampling import HASHED_BUDGET, sampled_rows
from jaxmodel.profiles.schema import TODAYS_ANCHOR
from jaxmodel.traces.arrays import ranges, stable_order
from jaxmodel.traces.hashing import factorize
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.schema import Launch, Space

_WAVES = 3  # at least are copied: later blocks meet L2 as the last of those do
_COPIED_ACCESSES = 2_000_000  # more waves than that are copied, up to so many accesses
_MOST_HASHED = 8_000_000  # lines that are tried for L2's sample


class _Family(NamedTuple):
    """Accesses of the template that move alike."""

    accesses: Accesses
    shifts: NDArray  # the distinct ones, in sectors
    shift_of: NDArray  # for each copy, an index into those


class LatticeCollector(ReuseCollector):
    """The traced blocks give the count of sectors, and the copies give the share of them that misses."""

    def __init__(self, launch: Launch, fidelity: Fidelity, lattice: Lattice) -> None:
        super().__init__(launch, fidelity)
        self._lattice = lattice
        self._slots = int(self._sms[TODAYS_ANCHOR] * self._resident[TODAYS_ANCHOR])  # for blocks, on the whole chip
        self._blocks_seen = 0

    def add(self, accesses: Accesses, counts: NDArray) -> None:
        if 0 <= self._lattice.template - self._blocks_seen < len(counts):
            self._template = take(accesses, accesses.block == self._lattice.template)
        self._blocks_seen += len(counts)

    def finish(self, code: Code, ticks: NDArray, sectors: NDArray, scale: float, together: bool) -> ReuseResult:
        template, launch = _once_a_tick(self._template, code), self._launch
        copies = min(max(_WAVES * self._slots, _COPIED_ACCESSES // max(len(template.line), 1)), launch.blocks)
        families, in_flight = self._families(template, code, np.arange(copies)), min(self._slots, launch.blocks)
        while copies > 1 and _lines_tried(families) > _MOST_HASHED:
            families = self._families(template, code, np.arange(copies := copies // 2))
        if copies < in_flight:  # long blocks leave room for under a wave, and L2 must still meet all of it
            wave = self._families(template, code, np.arange(in_flight))
            self._share_seen = _lines_tried(families) / _lines_tried(wave)
        self._addresses.rate = rate = min(HASHED_BUDGET / max(copies * len(template.line), 1), 1.0)
        self._addresses.add(_copied(families or [_Family(template, np.zeros(1, int), np.zeros(0, int))], rate))
        ticks = np.full(copies, ticks[self._lattice.template])
        return super().finish(code, ticks, sectors, launch.blocks / copies * self._share_seen, together)

    def _dealer(self, code: Code, ticks: NDArray, together: bool) -> tuple[Dealer, tuple[float, float]]:
        def deal(sms: int, rounds: int) -> SampledSms:
            template, dealt = _ends(self._template, BUDGET // rounds), min(self._launch.blocks, sms * rounds)
            blocks = place(np.full(dealt, len(template.line)), sms, rounds, whole=False)
            chosen = np.unique(blocks[blocks >= 0])
            accesses = _copied(self._families(template, code, chosen), rate=1.0)
            accesses = accesses._replace(block=chosen[accesses.block].astype(np.int32))
            counts = np.bincount(accesses.block, minlength=dealt)
            return SampledSms([accesses], counts, np.full(dealt, ticks[0]), blocks, code, together)

        return deal, (1.0, ticks[0])

    def _families(self, template: Accesses, code: Code, blocks: NDArray) -> list[_Family]:
        """Shifts are rounded to whole sectors. Local memory moves with the slot that a block takes."""
        launch, lattice = self._launch, self._lattice
        steps = coordinates(blocks, launch) - lattice.origin
        stacks = blocks % self._slots * (warps_per_block(launch) * STACK_SPAN)
        rows, row = factorize(template.code)
        motions = np.column_stack([lattice.strides[rows], code.space[rows] == Space.LOCAL])
        motions, motion = np.unique(motions, axis=0, return_inverse=True)
        template = template._replace(block=np.arange(len(row)))  # for `_copied`, which restores their order by it
        return [
            _Family(take(template, motion[row] == index), *factorize((steps @ strides + is_local * stacks) // SECTOR))
            for index, (*strides, is_local) in enumerate(motions)
        ]


def _lines_tried(families: list[_Family]) -> int:
    return sum(len(family.shifts) * len(family.accesses.line) for family in families)


def _copied(families: list[_Family], rate: float) -> Accesses:
    """The copies' accesses to the granules whose hash is below `rate`, in the order of a trace.

    Many copies share a shift, as the blocks of a row of a matrix product do, so each shift is tried only once.
    """
    parts = []
    for accesses, shifts, shift_of in families:
        copies, by_shift = np.bincount(shift_of, minlength=len(shifts)), stable_order(shift_of)
        for spill in range(1 + bool((shifts % SECTORS).any())):  # a shifted line lies in two
            line = accesses.line + (shifts // SECTORS + spill)[:, None]
            shift, row = np.unravel_index(sampled_rows(line.ravel(), rate), line.shape)
            sectors = accesses.sectors[row].astype(np.int64) << shifts[shift] % SECTORS >> SECTORS * spill & 15
            shift, row, sectors = (values[sectors > 0] for values in (shift, row, sectors))
            share = np.bitwise_count(sectors) / np.bitwise_count(accesses.sectors[row])
            moved = take(accesses, row)._replace(
                line=line[shift, row],
                sectors=sectors.astype(np.uint8),
                bytes=np.ceil(accesses.bytes[row] * share).astype(np.uint8),
            )
            moved = take(moved, np.repeat(np.arange(len(row)), copies[shift]))
            copy = by_shift[ranges(offsets(copies)[shift], copies[shift])]
            parts.append(moved._replace(block=copy << 32 | moved.block))
    joined = concatenate(parts)
    joined = take(joined, stable_order(joined.block))
    return joined._replace(block=(joined.block >> 32).astype(np.int32))


def _once_a_tick(block: Accesses, code: Code) -> Accesses:
    """For L2, a block's warps that touch one line in the same tick, and in the same way, are one access."""
    if not len(block.line):
        return block
    key = (factorize(block.line)[1].astype(np.int64) << 32 | block.tick) << 3 | code.access[block.code]
    order = stable_order(key)
    first = np.flatnonzero(run_starts(key[order]))
    joined = take(block, order[first])._replace(
        sectors=np.bitwise_or.reduceat(block.sectors[order], first),
        bytes=np.minimum(np.add.reduceat(block.bytes[order], first, dtype=np.int32), 255).astype(np.uint8),
    )
    return take(joined, stable_order(order[first]))


def _ends(block: Accesses, budget: int) -> Accesses:
    """A long block's first and last ticks, with about `budget` accesses in all. L1 forgets what lies further apart."""
    if len(block.line) <= budget:
        return block
    each = np.bincount(block.tick)
    before, after = np.cumsum(each) - each, len(block.line) - np.cumsum(each)
    return take(block, ((before < 0.9 * budget) | (after < 0.1 * budget))[block.tick])
