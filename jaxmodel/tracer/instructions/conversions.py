"""Conversions between number formats."""

from typing import Any

import ml_dtypes
import numpy as np

from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.instructions import rounding
from jaxmodel.tracer.instructions.floats import flush
from jaxmodel.tracer.instructions.formats import FORMATS, INTEGERS, read_integer, read_real, widen, write_real
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.warps import Group

_WHOLE: dict[str, Any] = {"TRUNC": np.trunc, "FLOOR": np.floor, "CEIL": np.ceil}
_TYPES = "B?F(16|32|64) [SU](8|16|32|64)"


def _source(i: Instruction, g: Group, dtype: Any) -> np.ndarray:
    value = read_real(g, i.values[1], dtype)
    return flush(value) if "FTZ" in i and dtype == np.float32 else value


def _whole(i: Instruction, g: Group) -> np.ndarray:
    return i.pick(_WHOLE, np.rint)(_source(i, g, i.pick(FORMATS, np.float32)))


@implements("FRND", f"{_TYPES} TRUNC FLOOR CEIL FTZ")
def round_to_whole(i: Instruction, g: Group) -> None:
    write_real(g, i.values[0], _whole(i, g).astype(i.pick(FORMATS, np.float32)))


@implements("F2I", f"{_TYPES} TRUNC FLOOR CEIL FTZ NTZ")
def real_to_integer(i: Instruction, g: Group) -> None:
    value, dtype = _whole(i, g).astype(np.float64), i.pick(INTEGERS, np.int32)
    limits = np.iinfo(dtype)
    result = np.where(value >= float(limits.max), dtype(limits.max), np.maximum(value, limits.min).astype(dtype))
    invalid = 0 if "NTZ" in i else 1 << limits.bits - 1
    result = np.where(np.isnan(value), np.uint64(invalid).astype(dtype), result)
    g.write(i.values[0], result if limits.bits == 64 else result.astype(np.uint32))


@implements("I2F I2FP", f"{_TYPES} RM RP RZ")
def integer_to_real(i: Instruction, g: Group) -> None:
    whole = read_integer(g, i.values[1], i.pick(INTEGERS, np.int32))
    value, rest = whole.astype(np.float64), None
    if whole.itemsize == 8:
        value, rest = rounding.two_sum((whole >> 32) * 2.0**32, (whole & 0xFFFFFFFF).astype(np.float64))
    write_real(g, i.values[0], rounding.narrow(value, i.pick(FORMATS, np.float32), rounding.mode(i), rest))


@implements("F2F", f"{_TYPES} RM RP RZ FTZ")
def real_to_real(i: Instruction, g: Group) -> None:
    target, origin = (FORMATS[name] for name in i.modifiers if name in FORMATS)
    value = rounding.narrow(_source(i, g, origin).astype(np.float64), target, rounding.mode(i))
    write_real(g, i.values[0], flush(value) if "FTZ" in i and target == np.float32 else value)


@implements("F2FP", "B?F16 F32 E4M3 E5M2 PACK_AB PACK_AB_MERGE_C UNPACK_B UNPACK_B_MERGE_C RZ RELU SATFINITE")
def convert_two(i: Instruction, g: Group) -> None:
    """Two numbers into one register: from two registers, the first going high, or unpacked from one."""
    target, origin = ([FORMATS[name] for name in i.modifiers if name in FORMATS] + [np.float32])[:2]
    d, *sources = i.values
    if origin == np.float32:
        pair = np.stack(np.broadcast_arrays(g.real(sources[1]), g.real(sources[0])), axis=-1)
    else:
        pair = widen(g.word(sources[0])[..., None], origin)
        pair = pair[..., 2:] if sources[0].suffix == "H1" else pair[..., :2]
    pair = np.maximum(pair, 0) if "RELU" in i else pair
    if "SATFINITE" in i:
        pair = np.clip(pair, -(most := float(ml_dtypes.finfo(target).max)), most)
    packed = rounding.narrow(pair, target, rounding.mode(i))
    value = packed.view(f"u{2 * packed.itemsize}")[..., 0].astype(np.uint32)
    g.write(d, value | g.word(sources[-1]) << 16 if i.modifiers[-1].endswith("MERGE_C") else value)


@implements("I2I I2IP", "[SU](8|16) S32 SAT")
def saturate_integers(i: Instruction, g: Group) -> None:
    """I2IP shifts its last operand up, and packs two numbers below it."""
    d, *sources = i.values
    limits = np.iinfo(INTEGERS[i.modifiers[0]])
    a, *others = (np.clip(g.word(x).view(np.int32), limits.min, limits.max).view(np.uint32) for x in sources[:2])
    if others:
        mask = (1 << limits.bits) - 1
        a = (g.word(sources[2]) << limits.bits | a & mask) << limits.bits | others[0] & mask
    g.write(d, a)
