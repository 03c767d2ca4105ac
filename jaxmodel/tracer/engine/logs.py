"""The logs that a recording fills turn by turn, and their rearrangement into each warp's own steps."""

import numpy as np

from jaxmodel.native.flow import each
from jaxmodel.native.linking import from_python
from jaxmodel.native.storage import Array, Struct, Variable
from jaxmodel.native.values import U32, U64, Value, constant
from jaxmodel.tracer.engine.scheduler import turn_room
from jaxmodel.tracer.machine.recording import KNOWN_BITS
from jaxmodel.tracer.machine.state import ACCESS, ADDRESS, LOGS, MACHINE, STEP, TURN, layout
from jaxmodel.traces import rows
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.schema import LANES

# The columns of `rows.Steps`, and for each warp the next row that it fills of the steps and of the accesses.
_TYPES = {"code": "i4", "mask": "u4", "step": "i8", "base": "i8", "pattern": "i4", "steps": "i8", "accesses": "i8"}
_COLUMNS = layout(**dict.fromkeys(_TYPES, ADDRESS))
_EAGER_BYTES = 64 << 20  # up to which a log grows in long steps: room that is never filled takes no memory


class Logs:
    def __init__(self, machine: np.ndarray, instructions: int) -> None:
        self.machine, self.room = machine, turn_room(instructions)
        self.rows = {name: np.empty(0, dtype) for name, dtype in LOGS.items()}
        self.known_patterns: np.ndarray | None = None
        self._grow("steps", self.room)

    def begin(self, recording: bool) -> None:
        self.machine["recording"] = recording
        for name in LOGS:
            self.machine[name]["length"] = 0
        if recording and self.known_patterns is None:
            self.known_patterns = np.zeros(1 << KNOWN_BITS, np.uint32)
            self.machine["known_patterns"] = self.known_patterns.ctypes.data

    def filled(self, name: str) -> np.ndarray:
        return self.rows[name][: self.machine[name]["length"]]

    @property
    def nbytes(self) -> int:
        return sum(self.filled(name).nbytes for name in LOGS)

    def make_room(self) -> None:
        for name in LOGS:
            if (needed := len(self.filled(name)) + self.room) > len(self.rows[name]):
                self._grow(name, needed * (8 if needed * LOGS[name].itemsize < _EAGER_BYTES else 2))

    def _grow(self, name: str, capacity: int) -> None:
        filled, self.rows[name] = self.filled(name).view(np.uint8), np.empty(capacity, LOGS[name])
        self.rows[name].view(np.uint8)[: len(filled)] = filled
        self.machine[name]["start"], self.machine[name]["capacity"] = self.rows[name].ctypes.data, capacity

    def runs(self, clusters: np.ndarray) -> rows.Runs:
        """Warp after warp."""
        turns, per_block = self.filled("turns").view((np.int64, 3)), int(self.machine["warps"])
        members = int(self.machine["members"])
        blocks = (clusters[:, None] * members + np.arange(members)).ravel()
        steps, accesses = (
            np.bincount(turns[:, 0], np.diff(ends, prepend=0), len(blocks) * per_block).astype(np.int64)
            for ends in turns.T[1:]
        )
        lengths = dict.fromkeys(("code", "mask"), steps.sum()) | dict.fromkeys(
            ("step", "base", "pattern"), accesses.sum()
        )
        columns = [np.empty(length, _TYPES[name]) for name, length in lengths.items()]
        everything = [*columns, bounds(steps), bounds(accesses)]
        addresses = np.array([column.ctypes.data for column in everything], np.uint64)
        from_python(_rearrange, MACHINE, _COLUMNS)(self.machine.ctypes.data, addresses.ctypes.data)
        patterns = self.filled("patterns").view(np.int64).reshape(-1, LANES + 1).copy()
        keys = (blocks[:, None] << rows.WARP_BITS | np.arange(per_block)).ravel()
        return rows.Runs(keys, steps, rows.Steps._make([*columns, patterns]))


def _rearrange(machine: Struct, columns: Struct) -> Value:
    code, mask, step, base, pattern, next_step, next_access = (
        Array(getattr(columns, name), np.dtype(kind.replace("i", "u"))) for name, kind in _TYPES.items()
    )
    steps, accesses = Array(machine.steps.start, STEP), Array(machine.accesses.start, ACCESS)
    first_step, first_access = Variable(constant(0, U64)), Variable(constant(0, U64))
    for number in each(machine.turns.length):
        turn = Array(machine.turns.start, TURN)[number]
        warp, last_step, last_access = turn.warp, turn.steps, turn.accesses
        step_shift, access_shift = next_step[warp] - first_step.value, next_access[warp] - first_access.value
        for row in each(last_step, start=first_step.value):
            code[row + step_shift], mask[row + step_shift] = steps[row].code, steps[row].mask
        for row in each(last_access, start=first_access.value):
            step[row + access_shift] = accesses[row].step.astype(U64) + step_shift
            base[row + access_shift], pattern[row + access_shift] = accesses[row].base, accesses[row].pattern
        next_step[warp], next_access[warp] = last_step + step_shift, last_access + access_shift
        first_step.value, first_access.value = last_step, last_access
    return constant(0, U32)
