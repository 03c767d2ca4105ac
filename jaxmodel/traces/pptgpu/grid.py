"""A whole grid from one block's instructions: every block runs them, on addresses of its own."""

from collections.abc import Iterator

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.traces import lanes, limits, opcodes
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.places import Place
from jaxmodel.traces.pptgpu import memory
from jaxmodel.traces.pptgpu.program import Program, instruction
from jaxmodel.traces.rows import WARP_BITS, Instruction, Runs, Steps, chunked
from jaxmodel.traces.schema import LANES, Chunk, Launch, Space

ASSUMED_STEPS = 8_000_000  # blocks with assumed addresses are all alike, so these stand for the rest
_STEPS_AT_ONCE = 200_000
_REREAD = 256  # an assumed hit reads again what one of the first misses fetched
_HEAP = 1 << 40
_CONTROL = ("BAR", "BRA", "BRX", "BS", "CAL", "RET", "EXIT", "KILL", "WARPSYNC", "MEMBAR", "DEPBAR")


def with_recorded_addresses(program: Program, launch: Launch, files: dict[int, Place], source: str) -> Iterator[Chunk]:
    if max(files) >= launch.blocks:
        raise InputError(f"{files[max(files)].name}: this block is outside the grid of {launch.blocks:,}")
    if launch.blocks * (len(program.steps) + 1000) > limits.REPEATED_STEPS:
        raise InputError(f"{source}: a grid of {launch.blocks:,} such blocks is over the limit; trace a smaller one")
    dealer = _Dealer(program, launch)
    blocks = (dealer.block(block, memory.read(files.get(block), block)) for block in range(launch.blocks))
    return chunked(blocks, program.code, source)


def with_assumed_addresses(program: Program, launch: Launch, l2_hit_rate: float, source: str) -> Iterator[Chunk]:
    """Accesses are coalesced, and touch new data, but for the share of loads that `l2_hit_rate` gives."""
    order = np.argsort(program.warp, kind="stable")
    block = _unit_strides(program, launch, (Space.GLOBAL, Space.LOCAL, Space.SHARED)).take(order)
    lengths = np.bincount(program.warp)
    is_global = np.array([row.space == Space.GLOBAL for row in program.code.instructions])
    is_load = is_global & program.code.where(lambda opcode: opcode.startswith(("LD", "TEX", "TLD")))
    sizes = np.array([row.width * LANES for row in program.code.instructions])

    def runs() -> Iterator[Runs]:
        blocks, at_once = (max(steps // len(order), 1) for steps in (ASSUMED_STEPS, _STEPS_AT_ONCE))
        blocks, loads, end, fetched = min(blocks, launch.blocks), 0, _HEAP, np.zeros(0, np.int64)
        for first in range(0, blocks, at_once):
            numbers = np.arange(first, min(first + at_once, blocks))
            steps = block.take(np.tile(np.arange(len(order)), len(numbers)))
            code = steps.code[steps.step]
            rows, reads = np.flatnonzero(is_global[code]), np.flatnonzero(is_load[code])
            edges = end + bounds(sizes[code[rows]])
            steps.base[rows], end = edges[:-1], edges[-1]
            count = loads + np.arange(len(reads))
            hits = np.floor((count + 1) * l2_hit_rate) > np.floor(count * l2_hit_rate)
            hits, loads = hits & (count > 0), loads + len(reads)
            fetched = np.concatenate([fetched, steps.base[reads[~hits]]])[:_REREAD]
            misses = np.clip(np.ceil(count[hits] * (1 - l2_hit_rate)), 1, len(fetched)).astype(np.int64)
            steps.base[reads[hits]] = fetched[count[hits] % misses]
            warps = (numbers[:, None] << WARP_BITS | np.arange(len(lengths))).ravel()
            yield Runs(warps, np.tile(lengths, len(numbers)), steps)

    return chunked(runs(), program.code, source)


def _unit_strides(program: Program, launch: Launch, spaces: tuple[Space, ...]) -> Steps:
    """The block's steps, with all lanes on. In `spaces`, they touch consecutive words from address 0."""
    rows = program.code.instructions
    mask = lanes.first_lanes(np.minimum(launch.threads - LANES * program.warp.astype(np.int64), LANES))
    step = np.flatnonzero(np.array([row.space in spaces for row in rows])[program.steps])
    strides = np.array([0 if row.space == Space.LOCAL else row.width for row in rows])[program.steps[step]]
    kinds, pattern = np.unique(strides << LANES | mask[step], return_inverse=True)
    patterns = lanes.pack(kinds.astype(np.uint32), (kinds >> LANES)[:, None] * np.arange(LANES))
    return Steps(program.steps, mask, step, np.zeros(len(step), np.int64), pattern.astype(np.int32), patterns)


def _kind(row: Instruction) -> tuple[str, int]:
    """What a step and a record must share. PTX does not say whether SASS will use a generic access."""
    return opcodes.mnemonic(row.opcode).removesuffix("G"), row.width


class _Dealer:
    """Deals a block's records to its steps. Records name no warp, so each kind goes to its steps in order of time.

    A step left without a record is predicated off. A record left without a step takes the place of an arithmetic
    one, so that the counts of both instructions and accesses stay those of the files.
    """

    def __init__(self, program: Program, launch: Launch) -> None:
        self.program, self.steps = program, _unit_strides(program, launch, (Space.SHARED,))
        rows, self.kinds = program.code.instructions, dict[tuple[str, int], int]()
        recorded = [row.space in (Space.GLOBAL, Space.LOCAL) for row in rows]
        kinds = [
            self.kinds.setdefault(_kind(row), len(self.kinds)) if is_one else -1
            for row, is_one in zip(rows, recorded, strict=True)
        ]
        kind = np.array(kinds)[program.steps]
        self.slots = [np.flatnonzero(kind == number) for number in range(len(self.kinds))]
        self.steps.mask[kind >= 0] = 0
        arithmetic = [row.space == Space.NONE and not row.opcode.startswith(_CONTROL) for row in rows]
        self.spare = np.flatnonzero(np.array(arithmetic)[program.steps])

    def block(self, number: int, records: memory.Records) -> Runs:
        program, accesses, size = self.program, records.accesses, len(self.program.steps)
        rows = [instruction(0, opcode) for opcode in records.opcodes]
        rows = [row if row.width else row._replace(space=Space.GLOBAL, width=opcodes.width(row.opcode)) for row in rows]
        kind = np.array([self.kinds.get(_kind(row), -1) for row in rows], np.int64)[accesses.code]
        slot = np.full(len(kind), -1)
        for which, slots in enumerate(self.slots):
            dealt = np.flatnonzero(kind == which)[: len(slots)]
            slot[dealt] = slots[: len(dealt)]
        left = np.flatnonzero(slot < 0)
        code = program.steps[slot]
        code[left] = np.array([program.code.number(row) for row in rows], np.int32)[accesses.code[left]]
        slot[left] = self.spare[np.arange(len(left)) * len(self.spare) // max(len(left), 1)] if len(self.spare) else 0

        kept = np.ones(size, bool)
        kept[slot if len(self.spare) else np.delete(slot, left)] = False
        chosen = np.concatenate([size + np.arange(len(slot)), np.flatnonzero(kept)])
        time = np.concatenate([slot, np.flatnonzero(kept)])
        warp = program.warp[time].astype(np.int64)
        steps = Steps.join([self.steps, accesses._replace(code=code)])
        lengths = np.bincount(warp)
        order = chosen[np.argsort(warp * size + time, kind="stable")]
        return Runs(number << WARP_BITS | np.arange(len(lengths)), lengths, steps.take(order))
