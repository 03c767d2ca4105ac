"""The registers and private memories of the blocks that run together, and the warps that stand at one instruction."""

from typing import Any

import numpy as np

from jaxmodel.tracer.compile.sass import ZERO, Operand
from jaxmodel.tracer.faults import Fault, Unsupported
from jaxmodel.tracer.loader import Image
from jaxmodel.traces.lanes import active
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.schema import LANES

ALL = np.uint32(0xFFFFFFFF)
EVERY_LANE = np.full((1, 1), ALL)
LANE = np.arange(LANES, dtype=np.uint32)[None]
NOUGHT, TRUE = np.zeros((1, 1), np.uint32), np.ones((1, 1), bool)


def to_masks(lanes: np.ndarray) -> np.ndarray:
    """[n, 32] booleans as [n] masks."""
    return np.packbits(lanes.reshape(-1), bitorder="little").view(np.uint32)


def first_lane(masks: np.ndarray) -> np.ndarray:
    return np.bitwise_count((masks & -masks) - 1) % LANES


class Warps:
    """Every warp of some blocks. The second axis of each register file is the warp, block after block."""

    def __init__(self, image: Image, blocks: np.ndarray, stack_bytes: int, shared_floor: int) -> None:
        launch = image.launch
        self.image, self.blocks, self.per_block = image, blocks, warps_per_block(launch)
        self.count = count = len(blocks) * self.per_block
        self.index = np.arange(count)
        self.slot, self.rank = np.divmod(self.index, self.per_block)  # the block's place here; the warp's in its block
        self.thread = self.rank[:, None].astype(np.uint32) * LANES + LANE
        self.files = {
            "R": np.zeros((image.kernel.registers + 4, count, LANES), np.uint32),
            "UR": np.zeros((64, count, 1), np.uint32),
            "P": np.zeros((7, count, LANES), bool),
            "UP": np.zeros((7, count, 1), bool),
            "B": np.zeros((16, count, LANES), np.uint32),  # for each lane, the lanes that it will reconverge with
        }
        self.shared_floor, self.shared_bytes = shared_floor, image.shared_bytes
        self.shared = np.zeros((len(blocks), -(-self.shared_bytes // 16) * 16), np.uint8)
        self.stack = np.zeros((count * LANES, -(-stack_bytes // 16) * 16), np.uint8)
        self.tally = np.zeros(count, np.uint32)  # what the latest BAR.RED found
        self.steps = np.zeros(count, np.int64)
        self.writes = 0  # counts instructions that changed memory: while it stands still, polling is in vain


class Group:
    """Warps that run some instructions together. Values are [warps, 32] arrays, or broadcast to that."""

    def __init__(self, warps: Warps, members: np.ndarray, masks: np.ndarray) -> None:
        self.warps, self.members, self.files = warps, members, warps.files
        self.shape = (len(members), LANES)
        first, last = int(members[0]), int(members[-1])
        self.rows = slice(first, last + 1) if last - first + 1 == len(members) else members
        self.path = masks
        self.path_lanes = None if masks.min() == ALL else active(masks)
        # The path's lanes that pass the present instruction's guard; `lanes` is None if that is every one.
        self.masks, self.lanes = masks, self.path_lanes
        self.footprints: dict[int, Any] = {}  # by base register, for as long as that keeps its value
        self.accessed: Any = None  # the present instruction's access, for the trace

    def restrict(self, keep: np.ndarray | None) -> None:
        """Turn off the path's lanes outside `keep`, or with None turn them all on again."""
        self.masks, self.lanes = self.path, self.path_lanes
        if keep is not None and not keep.all():
            self.lanes = self.spread(keep) if self.lanes is None else self.lanes & keep
            self.masks = to_masks(self.lanes)

    @property
    def on(self) -> np.ndarray:
        return np.ones(self.shape, bool) if self.lanes is None else self.lanes

    def spread(self, value: np.ndarray) -> np.ndarray:
        if value.shape == self.shape:
            return value
        result = np.empty(self.shape, value.dtype)
        result[:] = value
        return result

    def word(self, operand: Operand, index: int = 0) -> np.ndarray:
        """The bits of an operand, or of a later word of a wide one, with no sign or inversion applied."""
        if operand.kind in self.files:
            if operand.number == ZERO:
                return NOUGHT
            register = self.files[operand.kind][operand.number + index]
            return register.take(self.rows, axis=0) if self.rows is self.members else register[self.rows]
        if operand.kind == "bits":
            return np.array([[operand.number >> 32 * index & 0xFFFFFFFF]], np.uint32)
        if operand.kind == "constant" and not operand.terms:
            start = operand.number + 4 * index
            found = self.warps.image.banks.get(operand.bank, NOUGHT[:0])[start : start + 4]
            if len(found) < 4:
                raise Fault(f"a read past the end of constant bank {operand.bank}")
            return found.view(np.uint32)[None]
        raise Unsupported(f"an operand of the kind {operand.suffix or operand.kind} here")

    def integer(self, operand: Operand) -> np.ndarray:
        value = self.word(operand)
        return -value if operand.negated else ~value if operand.inverted else value

    def pair(self, operand: Operand, index: int = 0) -> np.ndarray:
        value = self.word(operand, index + 1).astype(np.uint64)
        value <<= np.uint64(32)
        value |= self.word(operand, index)
        return value

    def real(self, operand: Operand, dtype: Any = np.float32) -> np.ndarray:
        if operand.kind == "real":
            return np.array([[operand.real]], dtype)
        value = (self.pair(operand) if dtype == np.float64 else self.word(operand)).view(dtype)
        value = np.abs(value) if operand.absolute else value
        return -value if operand.negated else value

    def predicate(self, operand: Operand) -> np.ndarray:
        value = TRUE if operand.number == ZERO else self.word(operand)
        return ~value if operand.inverted else value

    def write(self, operand: Operand, value: np.ndarray, index: int = 0) -> None:
        """Give the lanes that are on a predicate, or the bits of a value: a 64-bit one fills two registers."""
        if operand.number == ZERO:
            return
        if value.itemsize == 8:
            words = np.ascontiguousarray(value).view(np.uint32)
            self.write(operand, words[:, 0::2], index)
            self.write(operand, words[:, 1::2], index + 1)
            return
        number, lanes = operand.number + index, self.lanes
        register = self.files[operand.kind][number]
        value = value.view(register.dtype)
        if operand.kind[0] == "U":
            self.footprints.clear()
            if value.shape[1] > 1:
                value = np.take_along_axis(self.spread(value), first_lane(self.masks)[:, None], axis=1)
            lanes = None if lanes is None else self.masks[:, None] != 0
        elif self.footprints and operand.kind == "R":
            self.footprints.pop(number, None)
            self.footprints.pop(number - 1, None)
        if lanes is not None:
            # Blending by arithmetic takes the same time for any pattern of lanes; `np.where` mispredicts branches.
            old = self.word(operand, index)
            changes = old ^ value
            changes *= lanes
            changes ^= old
            value = changes
        register[self.rows] = value
