"""Reuse at a few anchors of concurrency, between which a model interpolates."""

from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.demand.blocks import roomy_occupancy
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.reuse.accesses import Accesses
from jaxmodel.profiles.reuse.l1 import L1Reuse, NearestSampled, SampledSms, is_awaited, place, worst_misses
from jaxmodel.profiles.reuse.l2 import L2Reuse, coverage, l2_reuse
from jaxmodel.profiles.reuse.sampling import AddressSample, BlockSample
from jaxmodel.profiles.reuse.warm import NO_TOUCHES, Touches, left_dirty
from jaxmodel.profiles.schema import (
    ANCHORS,
    BINS,
    BINS_AN_OCTAVE,
    CARRIED_FIELDS,
    L1_FIELDS,
    L2_FIELDS,
    LINE_SIZES,
    TODAYS_ANCHOR,
    WAIT_FIELDS,
    Reuse,
)
from jaxmodel.traces.schema import Launch

_FEW_SMS, _MANY_SMS, _MOST_SMS = 16, 144, 1024
_RESIDENT_SHARES = np.array([1 / 8, 1 / 2, 1, 2])  # of what the roomiest SM holds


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
        self._sectors: NDArray = np.zeros(0)  # by row of code, once merged
        self._ticks: list[NDArray] = []
        self._blocks_seen = 0

    def add(self, accesses: Accesses, code: Code, ticks: NDArray) -> None:
        """`ticks` holds the length of each of the chunk's blocks."""
        self._count(accesses, code, ticks)
        self._addresses.add(accesses)
        self._blocks.add(accesses)

    def _count(self, accesses: Accesses, code: Code, ticks: NDArray) -> None:
        sectors = np.bincount(accesses.code, np.bitwise_count(accesses.sectors), len(code.pc))
        self._sectors = sectors + np.pad(self._sectors, (0, len(sectors) - len(self._sectors)))
        # A last burst that nothing waits for, such as the stores of results, ends its block at once.
        block = accesses.block - self._blocks_seen
        waits = np.zeros(len(ticks), bool)
        waits[block[(accesses.tick + 1 == ticks[block]) & is_awaited(code)[accesses.code]]] = True
        self._ticks.append(np.maximum(ticks - ~waits, 1))
        self._blocks_seen += len(ticks)

    def finish(self, code: Code, scale: float, together: bool) -> ReuseResult:
        sms, resident = self._anchors()
        ticks = np.concatenate(self._ticks)
        in_flight = np.minimum(sms * np.maximum(resident, resident[TODAYS_ANCHOR]), self._launch.blocks)
        reuse = Reuse(
            sms=sms,
            resident=resident,
            in_flight=in_flight,
            l1=np.zeros((ANCHORS, ANCHORS, BINS, len(L1_FIELDS))),
            l2=np.zeros((ANCHORS, 2, BINS, len(L2_FIELDS))),
            waits=np.zeros((ANCHORS, ANCHORS, BINS, len(WAIT_FIELDS))),
            wait_lines=0,
            joined=np.zeros(ANCHORS),
            page_openings=0,
            worst_misses=1,
            worst_first_misses=0,
            footprint=np.zeros(len(LINE_SIZES)),
            partial_sectors=0,
            warm=np.ones(BINS),
            left_dirty=np.zeros(BINS),
            carried=np.zeros((BINS, len(CARRIED_FIELDS))),
            uncopied=np.zeros((BINS, 1 + len(CARRIED_FIELDS))),
        )
        if not self._sectors.any():
            no_misses = np.zeros((len(code.pc), BINS // BINS_AN_OCTAVE))
            return ReuseResult(reuse, no_misses, no_misses, NO_TOUCHES)

        # Accesses that were not traced behave like the later half of those that were, which find shared data in L2.
        hashed, rate = self._addresses.finish(), self._addresses.rate
        weights = np.ones(len(ticks))
        if scale > 1 and len(hashed.block):
            middle = hashed.block[len(hashed.block) // 2]
            weights[middle:] += (scale - 1) / np.mean(hashed.block >= middle)
        l2_at = cache(lambda blocks: l2_reuse(hashed, rate, code, ticks, weights, blocks))
        l2 = [l2_at(int(blocks)) for blocks in in_flight]
        l1, (worst, worst_first) = self._l1(code, ticks, sms, resident, hashed, l2, together)

        today = l1[TODAYS_ANCHOR][TODAYS_ANCHOR]
        sectors = scale * np.bincount(code.access + 1, self._sectors, len(Access) + 1)[1:]
        missed = np.array([[level.missed for level in row] for row in l1]) * sectors[:, None]
        waits = np.array([[level.waits for level in row] for row in l1])
        footprint, partial = coverage(hashed, code, weights / rate)
        reuse = reuse._replace(
            l1=np.concatenate([missed[:, :, : Access.BYPASS], waits[:, :, :1]], axis=2).swapaxes(2, 3),
            l2=np.array([level.tables for level in l2]),
            waits=waits[:, :, 1:].swapaxes(2, 3),
            wait_lines=today.wait_lines,
            joined=np.array([row[TODAYS_ANCHOR].joined for row in l1]),
            page_openings=l2[TODAYS_ANCHOR].page_openings,
            worst_misses=worst,
            worst_first_misses=worst_first,
            footprint=footprint,
            partial_sectors=partial,
            left_dirty=left_dirty(l2[TODAYS_ANCHOR].touches),
        )
        shares = np.where((code.access >= Access.BYPASS)[:, None], 1, today.by_code[:, ::BINS_AN_OCTAVE])
        return ReuseResult(
            reuse, scale * self._sectors[:, None] * shares, l2[TODAYS_ANCHOR].by_code, l2[TODAYS_ANCHOR].touches
        )

    def _anchors(self) -> tuple[NDArray, NDArray]:
        if self._fidelity.sms and self._fidelity.resident:
            return np.full(ANCHORS, self._fidelity.sms), np.full(ANCHORS, self._fidelity.resident)
        most = roomy_occupancy(self._launch)
        return anchor_sms(self._launch.blocks, most), np.ceil(most * _RESIDENT_SHARES).astype(int)

    def _l1(
        self,
        code: Code,
        ticks: NDArray,
        sms: NDArray,
        resident: NDArray,
        hashed: Accesses,
        l2: list[L2Reuse],
        together: bool,
    ) -> tuple[list[list[L1Reuse]], tuple[float, float]]:
        accesses = self._blocks.finish()
        counts = np.bincount(accesses.block, minlength=len(ticks))
        if not self._blocks.is_complete:
            ticks, counts = ticks[counts > 0], counts[counts > 0]
        nearest = NearestSampled(hashed)

        def on(count: int, level: L2Reuse) -> list[L1Reuse]:
            # With part of the grid at hand, fewer SMs keep each one as full as it really is.
            rounds = min(-(-self._launch.blocks // count), 2 * int(resident[TODAYS_ANCHOR]))
            count = count if len(counts) == self._launch.blocks else int(np.clip(len(counts) // rounds, 1, count))
            blocks = place(counts, count, rounds, not self._fidelity.sampling)
            sampled = SampledSms(accesses, counts, ticks, blocks, code, together)
            in_l2 = (level, nearest.find(sampled.accesses)) if len(hashed.line) else ()
            replay = cache(lambda slots: sampled.replay(slots, *in_l2))
            return [replay(min(int(slots), blocks.shape[1])) for slots in resident]

        rows = {count: on(count, level) for count, level in dict(zip(sms.tolist(), l2, strict=True)).items()}
        return [rows[count] for count in sms.tolist()], worst_misses(accesses, counts, ticks, code)
