"""Instructions in which a warp's lanes see each other's values."""

from typing import Any

import numpy as np

from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.instructions.logic import JOINS
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.warps import LANE, Group, first_lane, to_masks
from jaxmodel.traces.schema import LANES

_REDUCTIONS: dict[str, Any] = {"SUM": np.add, "MIN": np.minimum, "MAX": np.maximum, **JOINS}


@implements("SHFL", "IDX UP DOWN BFLY")
def shuffle(i: Instruction, g: Group) -> None:
    d, x, b, c = i.values
    lane, step, control = LANE.view(np.int32), g.word(b).view(np.int32) & 31, g.word(c).view(np.int32)
    segment = control >> 8 & 31
    limit = lane & segment | control & 31 & ~segment
    if "IDX" in i:
        source = lane & segment | step & ~segment
    else:
        source = lane - step if "UP" in i else lane + step if "DOWN" in i else lane ^ step
    valid = source >= limit if "UP" in i else source <= limit
    source, value = np.where(valid, source, lane), g.spread(g.word(x))
    g.write(d, value.take(source[0], axis=1) if len(source) == 1 else np.take_along_axis(value, source, axis=1))
    g.write(i.results[0], valid)


@implements("VOTE VOTEU", "ANY ALL EQ")
def vote(i: Instruction, g: Group) -> None:
    *ballot, result, condition = i.operands
    ayes = to_masks(g.spread(g.predicate(condition))) & g.masks
    outcome = ayes != 0 if "ANY" in i else (ayes == g.masks) | ((ayes == 0) & ("EQ" in i))
    g.write(result, outcome[:, None])
    for d in ballot:
        g.write(d, ayes[:, None])


@implements("REDUX", "SUM MIN MAX AND OR XOR S32")
def reduce(i: Instruction, g: Group) -> None:
    operation = i.pick(_REDUCTIONS, np.bitwise_and)
    value = g.spread(g.word(i.values[1])).view(np.int32 if "S32" in i else np.uint32)
    limits = np.iinfo(value.dtype)
    neutral = {np.minimum: limits.max, np.maximum: limits.min, np.bitwise_and: limits.max}.get(operation, 0)
    g.write(i.values[0], operation.reduce(value, 1, value.dtype, keepdims=True, initial=neutral, where=g.on))


@implements("MATCH", "ANY ALL U64")
def match(i: Instruction, g: Group) -> None:
    d, a = i.values
    value = g.spread(g.pair(a) if "U64" in i else g.word(a))
    peers = to_masks(value[:, :, None] == value[:, None, :]).reshape(-1, LANES) & g.masks[:, None]
    if "ALL" in i:
        same = peers == g.masks[:, None]
        peers = peers * same
        for result in i.results:
            g.write(result, same)
    g.write(d, peers)


@implements("ELECT")
def elect(i: Instruction, g: Group) -> None:
    result, d, condition = i.operands
    chosen = first_lane(to_masks(g.spread(g.predicate(condition))) & g.masks).astype(np.uint32)[:, None]
    g.write(result, chosen == LANE)
    g.write(d, chosen)
