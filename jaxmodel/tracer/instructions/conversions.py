"""Conversions between number formats."""

import numpy as np

from jaxmodel.native.values import F32, F64, I32, U32, Value, clip, intrinsic, isnan, maximum, where
from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.instructions.floats import flush
from jaxmodel.tracer.instructions.formats import (
    DOUBLE,
    FORMATS,
    HALF,
    INTEGERS,
    SINGLE,
    TENSOR_FLOAT,
    Format,
    narrow,
    packed,
    read_integer,
    read_real,
    selected,
    widen,
    write_real,
)
from jaxmodel.tracer.instructions.rounding import direction, rounded
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine.warp import Warp

_WHOLE = {"TRUNC": "trunc", "FLOOR": "floor", "CEIL": "ceil"}
_TYPES = "[BT]?F(16|32|64) [SU](8|16|32|64)"


def _source(i: Instruction, w: Warp, form: Format) -> Value:
    value = read_real(w, i.values[1], form)
    return flush(value) if "FTZ" in i and form == SINGLE else value


def _whole(i: Instruction, w: Warp) -> Value:
    return intrinsic(i.pick(_WHOLE, "rint"), _source(i, w, i.pick(FORMATS, SINGLE)))


def _saturated(whole: Value, dtype: np.dtype, invalid: int) -> Value:
    limits = np.iinfo(dtype)
    result = where(whole >= limits.max + 1, limits.max, maximum(whole, limits.min).astype(dtype))
    return where(isnan(whole), invalid, result)


@implements("FRND", f"{_TYPES} TRUNC FLOOR CEIL FTZ")
def round_to_whole(i: Instruction, w: Warp) -> None:
    write_real(w, i.values[0], _whole(i, w), i.pick(FORMATS, SINGLE))


@implements("F2I", f"{_TYPES} TRUNC FLOOR CEIL FTZ NTZ")
def real_to_integer(i: Instruction, w: Warp) -> None:
    dtype = i.pick(INTEGERS, I32)
    result = _saturated(_whole(i, w), dtype, 0 if "NTZ" in i else 1 << 8 * dtype.itemsize - 1)
    w.write(i.values[0], result if result.bits == 64 else result.astype(U32))


@implements("F2IP", "[SU]8 F32 TRUNC NTZ RELU")
def reals_to_bytes(i: Instruction, w: Warp) -> None:
    """Two numbers, the first going high, below the low half of the last operand."""
    d, a, b, rest = i.values
    wholes = [intrinsic(i.pick(_WHOLE, "rint"), w.real(x)) for x in (b, a)]
    octets = [_saturated(maximum(x, 0) if "RELU" in i else x, i.pick(INTEGERS, I32), 0).astype(U32) for x in wholes]
    w.write(d, packed(octets, 8) | selected(w, rest) << 16)


@implements("I2F I2FP", f"{_TYPES} RM RP RZ")
def integer_to_real(i: Instruction, w: Warp) -> None:
    whole, form = read_integer(w, i.values[1], i.pick(INTEGERS, I32)), i.pick(FORMATS, SINGLE)
    if whole.bits == 64:
        value = rounded(i, lambda x: x.astype(F64 if form == DOUBLE else F32), whole)
        value = abs(value) if whole.dtype.kind == "u" else value  # some CPUs give -0 when rounding down
    else:
        value = whole.astype(F32 if form == SINGLE and direction(i) == "nearest" else F64)
    write_real(w, i.values[0], value, form, direction(i))


@implements("F2F", f"{_TYPES} RM RP RZ FTZ")
def real_to_real(i: Instruction, w: Warp) -> None:
    target, origin = (FORMATS[name] for name in i.modifiers if name in FORMATS)
    value = _source(i, w, origin)
    if "FTZ" in i and target == SINGLE:
        value = flush(narrow(value, SINGLE, direction(i)).view(F32) if origin == DOUBLE else value)
    write_real(w, i.values[0], value, target, direction(i))


@implements("F2FP", "[BT]?F(16|32) E4M3 E5M2 (PACK_A?B|UNPACK_B)(_MERGE_C)? MERGE_C RZ RELU SATFINITE")
def convert_two(i: Instruction, w: Warp) -> None:
    """Two numbers into one register: from two registers, the first going high, or unpacked from one."""
    named = [FORMATS[name] for name in i.modifiers if name in FORMATS] or [HALF]
    (target, origin), (d, *sources) = [*named, SINGLE][:2], i.values
    if "PACK_B" in i or "MERGE_C" in i:
        numbers = [w.real(sources[0])]
    elif origin == SINGLE:
        numbers = [w.real(sources[1]), w.real(sources[0])]
    else:
        numbers = [widen(selected(w, sources[0]) >> shift, origin) for shift in (0, origin.bits)]
    codes = [narrow(maximum(x, 0) if "RELU" in i else x, target, direction(i), "SATFINITE" in i) for x in numbers]
    value = packed(codes, target.bits) << 13 * (target == TENSOR_FLOAT)
    merges = any(modifier.endswith("MERGE_C") for modifier in i.modifiers)
    w.write(d, value | selected(w, sources[-1]) << 16 if merges else value)


@implements("I2I I2IP", "[SU](2|4|8|16) S32 SAT")
def saturate_integers(i: Instruction, w: Warp) -> None:
    """I2IP shifts its last operand up, and packs two numbers below it."""
    (d, *sources), bits = i.values, int(i.modifiers[0][1:])
    lowest = -(1 << bits - 1) if i.modifiers[0][0] == "S" else 0
    a, *others = (clip(w.word(x).view(I32), lowest, lowest + (1 << bits) - 1) for x in sources[:2])
    w.write(d, packed([*others, a], bits) | w.word(sources[2]) << 2 * bits if others else a)
