"""Sets of lanes: as a mask of 32 bits, and as 32 booleans."""

import numpy as np

from jaxmodel.native.values import BOOL, I32, U32, Value, constant, intrinsic
from jaxmodel.traces.schema import LANES

LANE_NUMBERS = np.arange(LANES)
LANE = constant(LANE_NUMBERS, U32)


def to_lanes(mask: Value) -> Value:
    return mask.view(BOOL)


def to_mask(lanes: Value) -> Value:
    """One boolean stands for every lane."""
    return lanes.view(U32) if lanes.lanes > 1 else (-lanes.astype(I32)).view(U32)


def first_lane(mask: Value) -> Value:
    return intrinsic("cttz", mask) & LANES - 1


def count_lanes(mask: Value) -> Value:
    return intrinsic("ctpop", mask)
