"""Instructions in which a warp's lanes see each other's values.

`Program` marks as COLLECTIVE one that follows WARPSYNC.COLLECTIVE: its partners may stand elsewhere in the code.
"""

import numpy as np

from jaxmodel.native.flow import loop
from jaxmodel.native.storage import Variable, spill
from jaxmodel.native.values import I32, U32, Value, constant, where
from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine.lanes import LANE, first_lane, to_lanes, to_mask
from jaxmodel.tracer.machine.warp import Warp, join
from jaxmodel.traces.schema import LANES

NAMES = ("SHFL", "VOTE", "VOTEU", "REDUX", "CREDUX", "MATCH")
_REDUCTIONS = {"SUM": "add", "MIN": "min", "MAX": "max", "AND": "and", "OR": "or", "XOR": "xor"}


def shared_operand(i: Instruction) -> Operand:
    """The one that other lanes see."""
    return i.operands[-1] if i.name.startswith("VOTE") else i.values[1]


def _members(i: Instruction, w: Warp) -> Value:
    return w.state.array("party")[first_lane(w.mask)] & w.state.live if "COLLECTIVE" in i else w.mask


def _seen(i: Instruction, w: Warp, index: int = 0) -> Value:
    operand = shared_operand(i)
    own = w.predicate(operand).astype(U32) if i.name.startswith("VOTE") else w.word(operand, index)
    return where(w.on, own, w.state.array("offered")[index]) if "COLLECTIVE" in i else own.spread(LANES)


@implements("SHFL", "IDX UP DOWN BFLY COLLECTIVE")
def shuffle(i: Instruction, w: Warp) -> None:
    d, x, b, c = i.values
    lane, step, control = LANE.view(I32), w.word(b).view(I32) & 31, w.word(c).view(I32)
    segment = control >> 8 & 31
    limit = lane & segment | control & 31 & ~segment
    if "IDX" in i:
        source = lane & segment | step & ~segment
    else:
        source = lane - step if "UP" in i else lane + step if "DOWN" in i else lane ^ step
    valid = source >= limit if "UP" in i else source <= limit
    values = where(to_lanes(_members(i, w)), _seen(i, w), w.word(x))
    w.write(d, spill(values).gather(where(valid, source, lane)))
    w.write(i.results[0], valid)


@implements("VOTE VOTEU", "ANY ALL EQ COLLECTIVE")
def vote(i: Instruction, w: Warp) -> None:
    (*ballot, result, _), members = i.operands, _members(i, w)
    ayes = to_mask(_seen(i, w) != 0) & members
    w.write(result, ayes != 0 if "ANY" in i else (ayes == members) | ((ayes == 0) & ("EQ" in i)))
    for d in ballot:
        w.write(d, ayes)


@implements("REDUX CREDUX", "SUM MIN MAX AND OR XOR S32 COLLECTIVE")
def reduce(i: Instruction, w: Warp) -> None:
    operation, value = i.pick(_REDUCTIONS, "and"), _seen(i, w).view(I32 if "S32" in i else U32)
    limits = np.iinfo(value.dtype)
    neutral = {"min": limits.max, "max": limits.min, "and": -1}.get(operation, 0)
    w.write(i.values[0], where(to_lanes(_members(i, w)), value, neutral).reduce(operation))


@implements("MATCH", "ANY ALL U64 COLLECTIVE")
def match(i: Instruction, w: Warp) -> None:
    value, members = join(_seen(i, w), _seen(i, w, 1)) if "U64" in i else _seen(i, w), _members(i, w)
    listed, unmatched, found = spill(value), Variable(members), Variable(constant(0, U32).spread(LANES))
    with loop() as leave_if:
        leave_if(unmatched.value == 0)
        equal = value == listed[first_lane(unmatched.value)]
        found.value = where(equal, to_mask(equal) & members, found.value)
        unmatched.value &= ~to_mask(equal)
    peers = found.value
    if "ALL" in i:
        for result in i.results:
            w.write(result, peers == members)
        peers = where(peers == members, peers, 0)
    w.write(i.values[0], peers)


@implements("ELECT")
def elect(i: Instruction, w: Warp) -> None:
    result, d, condition = i.operands
    chosen = first_lane(to_mask(w.predicate(condition)) & w.mask)
    w.write(result, chosen == LANE)
    w.write(d, chosen)
