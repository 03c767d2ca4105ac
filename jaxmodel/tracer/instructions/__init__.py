"""What each instruction does to a warp: one function for each, which writes its native code."""

from jaxmodel.tracer.instructions import (
    atomics,
    bulk,
    control,
    conversions,
    crosslane,
    floats,
    halves,
    integers,
    logic,
    mbarriers,
    special,
    tensors,
    textures,
    transfers,
)
from jaxmodel.tracer.instructions.table import definition, fixed_immediates

__all__ = [
    "atomics",
    "bulk",
    "control",
    "conversions",
    "crosslane",
    "definition",
    "fixed_immediates",
    "floats",
    "halves",
    "integers",
    "logic",
    "mbarriers",
    "special",
    "tensors",
    "textures",
    "transfers",
]
