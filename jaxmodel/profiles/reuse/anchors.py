"""Reuse at a few anchors of concurrency, between which a model interpolates."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.demand.blocks import roomy_occupancy
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.profiles.reuse.l1 import InL2, L1Reuse, NearestSampled, SampledSms, place, worst_misses
from jaxmodel.profiles.reuse.l2 import L2Reuse, SampledL2
from jaxmodel.profiles.reuse.sampling import AddressSample, BlockSample
from jaxmodel.profiles.reuse.stack import capacity_tables
from jaxmodel.profiles.reuse.warm import NO_TOUCHES, Touches, left_dirty
from jaxmodel.profiles.schema import (
    ANCHORS,
    BINS,
    BINS_AN_OCTAVE,
    OCTAVES,
    TODAYS_ANCHOR,
    Reuse,
    zeros,
)
from jaxmodel.traces.schema import Launch

_FEW_SMS, _MANY_SMS, _MOST_SMS = 16, 144, 1024
_RESIDENT_SHARES = np.array([1 / 8, 1 / 2, 1, 2])  # of what the roomiest SM holds
_BLANK = zeros().reuse

Dealer = Callable[[int, int], SampledSms]  # samples so many SMs, with at least so many rounds of blocks


@dataclass(frozen=True)
class Fidelity:
    """How reuse is profiled. With `sms` and `resident`, all the anchors are that one placement."""

    sampling: bool = True
    sms: int | None = None
    resident: int | None = None


class ReuseResult(NamedTuple):
    reuse: Reuse
    l1_by_code: NDArray  # [rows of code, octaves] sectors that miss, on many SMs
    l2_by_code: NDArray
    touches: Touches


def anchor_sms(blocks: NDArray | int, roomy_resident: NDArray | int) -> NDArray:
    """[..., ANCHORS] numbers of SMs, for one grid or for several."""
    fewest = np.clip(blocks // roomy_resident, 1, _FEW_SMS)
    sms = np.geomspace(fewest, np.minimum(blocks, _MANY_SMS), TODAYS_ANCHOR + 1)
    return np.round(np.stack([*sms, np.minimum(blocks, _MOST_SMS)], axis=-1)).astype(int)


class ReuseCollector:
    def __init__(self, launch: Launch, fidelity: Fidelity) -> None:
        self._launch, self._fidelity = launch, fidelity
        self._addresses, self._blocks = AddressSample(not fidelity.sampling), BlockSample(not fidelity.sampling)
        self._sms, self._resident = _anchors(launch.blocks, roomy_occupancy(launch), fidelity)
        self._share_seen = 1.0  # of the lines in flight, before they are sampled by their hash

    def add(self, accesses: Accesses, counts: NDArray) -> None:
        """`counts` holds the accesses of each of the chunk's blocks."""
        self._addresses.add(accesses)
        self._blocks.add(accesses, counts)

    def finish(self, code: Code, ticks: NDArray, sectors: NDArray, scale: float, together: bool) -> ReuseResult:
        """`ticks` is each traced block's length, and `sectors` are the whole grid's, by row of `code`."""
        sms, resident = self._sms, self._resident
        in_flight = np.minimum(sms * np.maximum(resident, resident[TODAYS_ANCHOR]), self._launch.blocks)
        reuse = Reuse(*(np.zeros(np.shape(like)) for like in _BLANK))._replace(
            sms=sms, resident=resident, in_flight=in_flight, worst_misses=1, warm=np.ones(BINS)
        )
        l1_by_code, l2_by_code = np.zeros((2, len(code.pc), OCTAVES))
        if not sectors.any():
            return ReuseResult(reuse, l1_by_code, l2_by_code, NO_TOUCHES)

        # Accesses that were not traced behave like the later half of those that were, which find shared data in L2.
        hashed, weights = self._addresses.finish(), np.ones(len(ticks))
        if scale > 1 and len(hashed.block):
            middle = hashed.block[len(hashed.block) // 2]
            weights[middle:] += (scale - 1) / np.mean(hashed.block >= middle)
        chip = SampledL2(hashed, self._addresses.rate * self._share_seen, code, ticks, weights)
        nearest = NearestSampled(hashed)
        l2 = {blocks: chip.replay(blocks) for blocks in set(in_flight.tolist())}
        deal, (worst, worst_first) = self._dealer(code, ticks, together)
        rows = np.flatnonzero(code.access >= 0)
        kinds = code.access[rows] == np.arange(Access.BYPASS)[:, None]
        totals = (kinds * sectors[rows]).sum(axis=1, keepdims=True)
        for count, blocks in dict(zip(sms.tolist(), in_flight.tolist(), strict=True)).items():
            sampled = deal(count, min(-(-self._launch.blocks // count), 2 * int(resident[TODAYS_ANCHOR])))
            levels, anchors = _replays(sampled, resident, l2[blocks], nearest), sms == count
            waits = capacity_tables(np.array([level.waits for level in levels]))
            missed = capacity_tables(np.array([level.by_kind for level in levels])[:, : Access.BYPASS]) * totals
            reuse.l1[anchors] = np.concatenate([missed, waits[:, :1]], axis=1).swapaxes(1, 2)
            reuse.waits[anchors] = waits[:, 1:].swapaxes(1, 2)
            reuse.joined[anchors] = levels[TODAYS_ANCHOR].joined()
            if anchors[TODAYS_ANCHOR]:
                l1_today = levels[TODAYS_ANCHOR]
        for blocks, level in l2.items():
            reuse.l2[in_flight == blocks] = level.tables()

        l2_today = l2[in_flight[TODAYS_ANCHOR]]
        touches, (footprint, partial) = chip.touches(l2_today), chip.coverage()
        reuse = reuse._replace(
            wait_lines=l1_today.wait_lines(),
            page_openings=l2_today.page_openings,
            worst_misses=worst,
            worst_first_misses=worst_first,
            footprint=footprint,
            partial_sectors=partial,
            left_dirty=left_dirty(touches),
        )
        shares = np.where(kinds.any(axis=0)[:, None], l1_today.missed_by_code()[:, ::BINS_AN_OCTAVE], 1)
        l1_by_code[rows] = sectors[rows, None] * shares
        l2_by_code[rows] = capacity_tables(l2_today.by_code)[:, ::BINS_AN_OCTAVE]
        return ReuseResult(reuse, l1_by_code, l2_by_code, touches)

    def _dealer(self, code: Code, ticks: NDArray, together: bool) -> tuple[Dealer, tuple[float, float]]:
        """With the grid's `worst_misses`."""
        accesses, counts = self._blocks.finish(), self._blocks.counts(len(ticks))
        if not self._blocks.is_complete:
            ticks, counts = ticks[counts > 0], counts[counts > 0]

        def deal(sms: int, rounds: int) -> SampledSms:
            # With part of the grid at hand, fewer SMs keep each one as full as it really is.
            sms = sms if len(counts) == self._launch.blocks else min(max(len(counts) // rounds, 1), sms)
            blocks = place(counts, sms, rounds, not self._fidelity.sampling)
            return SampledSms(accesses, counts, ticks, blocks, code, together)

        return deal, worst_misses(accesses, counts, ticks, code)


@lru_cache(maxsize=1024)
def _anchors(blocks: int, most_resident: int, fidelity: Fidelity) -> tuple[NDArray, NDArray]:
    if fidelity.sms and fidelity.resident:
        return np.full(ANCHORS, fidelity.sms), np.full(ANCHORS, fidelity.resident)
    return anchor_sms(blocks, most_resident), np.ceil(most_resident * _RESIDENT_SHARES).astype(int)


def _replays(sampled: SampledSms, resident: NDArray, l2: L2Reuse, nearest: NearestSampled) -> list[L1Reuse]:
    """One for each number of resident blocks. An access fares in L2 as the most like it of L2's sample does."""
    like = nearest.find(sampled.accesses) if len(l2.late) else None
    in_l2 = None if like is None else InL2(l2.late.take(like), l2.joined(like))
    slots = np.minimum(resident, sampled.rounds).tolist()
    replays = {count: sampled.replay(count, in_l2) for count in set(slots)}
    return [replays[count] for count in slots]
