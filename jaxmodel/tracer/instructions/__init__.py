"""What each instruction does to a group of warps. Branches and barriers are in `control`."""

from jaxmodel.tracer.instructions import (
    atomics,
    conversions,
    crosslane,
    floats,
    halves,
    integers,
    logic,
    special,
    tensors,
    transfers,
)
from jaxmodel.tracer.instructions.table import semantics

__all__ = [
    "atomics",
    "conversions",
    "crosslane",
    "floats",
    "halves",
    "integers",
    "logic",
    "semantics",
    "special",
    "tensors",
    "transfers",
]
