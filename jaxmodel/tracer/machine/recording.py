"""Notes the addresses of an access as a base and a pattern of lanes. Most accesses share a few patterns."""

from functools import cache

import numpy as np

from jaxmodel.native.flow import routine, when
from jaxmodel.native.storage import Array, Struct, Variable, spill
from jaxmodel.native.values import BOOL, U32, U64, Value, as_value, constant, where
from jaxmodel.tracer.machine.lanes import first_lane, to_lanes
from jaxmodel.tracer.machine.state import LOGS, PATTERN, STEP
from jaxmodel.traces.meetings import MEETING
from jaxmodel.traces.schema import LANES, PHASE_SHIFT

KNOWN_BITS = 16  # a table holds the latest pattern for each hash; the few repeats that it misses are merged later


@cache
def _weights() -> Value:
    return constant(np.random.default_rng(0).integers(0, 2**32, LANES) | 1, U32)


def append(machine: Struct, name: str) -> Struct:
    """A new row of a log. The scheduler has made sure that there is room."""
    log = getattr(machine, name)
    log.length = (length := log.length) + 1
    return Array(log.start, LOGS[name])[length]


def note_meeting(machine: Struct, step: Struct, barrier: Value, phase: Value, blocks: Value | int = 1) -> None:
    """That a step arrives at, or has waited for, one phase of a barrier: see `schema.Chunk`."""
    with when(machine.recording != 0):
        meeting = (phase.astype(U64) << PHASE_SHIFT | barrier.astype(U64)) & MEETING - 1 | MEETING
        note_access(machine, step, as_value(blocks, U32), meeting.spread(LANES))


@routine
def note_access(machine: Struct, step: Struct, mask: Value, addresses: Value) -> None:
    base = spill(addresses)[first_lane(mask)]
    offsets = where(to_lanes(mask), addresses - base, 0)
    mixed = ((offsets.astype(U32) * _weights()).reduce("add") ^ mask) * 0x9E3779B1
    known, bucket = Array(machine.known_patterns, U32), mixed >> 32 - KNOWN_BITS
    number, is_new = known[bucket].astype(U64), Variable(constant(True, BOOL))
    with when(number < machine.patterns.length):
        pattern = Array(machine.patterns.start, PATTERN)[number]
        is_new.value = (pattern.mask != mask.astype(U64)) | (pattern.offsets != offsets).any()
    with when(is_new.value):
        known[bucket] = machine.patterns.length
        pattern = append(machine, "patterns")
        pattern.offsets, pattern.mask = offsets, mask
    access = append(machine, "accesses")
    access.step = (step.address - machine.steps.start) // STEP.itemsize
    access.base, access.pattern = base, known[bucket]
