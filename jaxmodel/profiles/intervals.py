"""The intervals of one representative warp, which the published models start from."""

from typing import Any, NamedTuple

from numpy.typing import NDArray

from .code import Code
from .dependences import Steps


class Intervals(NamedTuple):
    instructions: Any


def intervals(block: Steps, code: Code, counts: dict[str, NDArray], l1_missed: NDArray, l2_missed: NDArray) -> Intervals:
    """`block` holds the distinct warps of a typical block. `counts` (see `DemandCounter`) and the missed sectors, which
    have one entry an octave of capacity, are by row of `code`, for the whole grid."""
    return Intervals(len(block.code))
