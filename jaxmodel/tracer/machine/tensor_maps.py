"""A tensor map's 128 bytes. They lie as on a GPU, where `tensormap.replace` compiles to plain stores into them."""

from collections.abc import Sequence
from typing import NamedTuple

import ml_dtypes
import numpy as np

from jaxmodel.native.values import Value
from jaxmodel.tracer.machine.state import MOST_COPY_BYTES, layout
from jaxmodel.traces.opcodes import BULK_BYTES

MOST_AXES, MOST_BOX, MOST_STEP = 5, 256, 8
MAP_BYTES, MAP_ALIGNMENT = 128, 64
SWIZZLES = (0, 32, 64, 128)  # bytes, by their codes

# Axes run from the innermost. Counts are stored less 1.
TENSOR_MAP = layout(
    start="u8",
    format="u4",  # see the shifts below
    strides=("u4", MOST_AXES - 1),  # of the outer axes, in units of 16 bytes
    high_strides="u4",  # 4 more bits of each
    lengths=("u4", MOST_AXES),
    steps="u2",  # 3 bits an axis: every how manieth element is taken
    unused="u1",
    box=("u1", MOST_AXES),
)
RANK_BIT, TYPE_BIT, INTERLEAVE_BIT, SWIZZLE_BIT, NAN_FILL_BIT, TF32_BIT = 4, 7, 11, 13, 15, 16


class Element(NamedTuple):
    kind: str  # as an opcode spells it
    dtype: np.dtype


_KINDS = {"U8": "u1", "U16": "u2", "U32": "u4", "S32": "i4", "U64": "u8", "S64": "i8", "F16": "f2", "F32": "f4"}
ELEMENTS = [  # by their codes; the second F32 flushes subnormal sums
    Element(kind, np.dtype(dtype))  # type: ignore[call-overload]
    for kind, dtype in (*_KINDS.items(), ("F32", "f4"), ("F64", "f8"), ("BF16", ml_dtypes.bfloat16))
]


def swizzled(offsets: Value, span: Value) -> Value:
    """Where pieces of 16 bytes lie in shared memory: each 128 bytes have their own order, within runs of `span`."""
    return offsets ^ (offsets >> 3 & span - 1 & 0x70)


def encode(
    address: int,
    element: int,
    lengths: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    steps: Sequence[int],
    swizzle: int,
    nan_fill: bool = False,
    to_tf32: bool = False,
) -> bytes:
    """Raises ValueError for what `cuTensorMapEncodeTiled` refuses. `strides` and `swizzle` are in bytes."""
    rank, row_bytes = len(lengths), box[0] * ELEMENTS[element].dtype.itemsize
    rules = {
        f"its array must start at a multiple of {BULK_BYTES} bytes": address % BULK_BYTES == 0,
        "each axis must have 1 to 2^32 elements": all(1 <= length <= 1 << 32 for length in lengths),
        f"its strides must be multiples of {BULK_BYTES} bytes, below 2^40, not {list(strides)}": all(
            0 <= stride < 1 << 40 and stride % BULK_BYTES == 0 for stride in strides
        ),
        f"each side of its box must have 1 to {MOST_BOX} elements": all(1 <= side <= MOST_BOX for side in box),
        f"its element strides must be 1 to {MOST_STEP}": all(1 <= step <= MOST_STEP for step in steps),
        f"a row of its box must be a multiple of {BULK_BYTES} bytes, not {row_bytes}": row_bytes % BULK_BYTES == 0,
        f"its swizzle must be one of {SWIZZLES} bytes": swizzle in SWIZZLES,
        f"a row of its box, of {row_bytes} bytes, must fit its swizzle": not swizzle or row_bytes <= swizzle,
        "its box must fit shared memory": row_bytes * np.prod(np.ceil(np.divide(box, steps))[1:]) <= MOST_COPY_BYTES,
        "only real numbers can be filled with NaN": not nan_fill or "F" in ELEMENTS[element].kind,
    }
    if broken := next((rule for rule, holds in rules.items() if not holds), None):
        raise ValueError(broken)
    fields = np.zeros((), TENSOR_MAP)
    fields["start"] = address
    fields["format"] = (
        rank - 1 << RANK_BIT
        | element << TYPE_BIT
        | SWIZZLES.index(swizzle) << SWIZZLE_BIT
        | nan_fill << NAN_FILL_BIT
        | to_tf32 << TF32_BIT
    )
    fields["strides"][: rank - 1] = [stride >> 4 & 0xFFFFFFFF for stride in strides]
    fields["high_strides"] = sum(stride >> 36 << 4 * axis for axis, stride in enumerate(strides))
    fields["lengths"][:rank], fields["box"][:rank] = np.subtract(lengths, 1), np.subtract(box, 1)
    fields["steps"] = sum(step - 1 << 3 * axis for axis, step in enumerate(steps))
    return fields.tobytes().ljust(MAP_BYTES, b"\0")
