"""Pairs of half-precision or bfloat16 numbers. A pair is a list: the low number, then the high one."""

import operator
from collections.abc import Callable
from functools import cache
from math import isnan

import ml_dtypes
import numpy as np

from jaxmodel.native.values import F32, F64, I32, Value, maximum
from jaxmodel.tracer.compile.sass import ZERO, Instruction, Operand
from jaxmodel.tracer.instructions.floats import COMPARISONS, extreme, flush, holds, saturate
from jaxmodel.tracer.instructions.formats import BFLOAT, HALF, Format, narrow, packed, widen
from jaxmodel.tracer.instructions.logic import JOINS, set_predicates
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.forms import Encoder
from jaxmodel.tracer.machine.warp import Warp, with_sign

_SHIFTS = {"": (0, 16), "H1_H0": (0, 16), "H0_H0": (0, 0), "H1_H1": (16, 16), "H0_H1": (16, 0)}


@cache
def _encoder(form: Format, shift: int) -> Encoder:
    dtype = np.float16 if form == HALF else ml_dtypes.bfloat16
    return lambda x: x.number >> shift & 0xFFFF if isnan(x.real) else int(np.array(x.real, dtype).view(np.uint16))


def _immediate(w: Warp, form: Format, high: Operand, low: Operand) -> list[Value]:
    return [w.slot(low, _encoder(form, 0)), w.slot(high, _encoder(form, 16))]


def _format(i: Instruction) -> Format:
    return BFLOAT if "BF16_V2" in i else HALF


def _sources(i: Instruction, w: Warp, operands: list[Operand]) -> list[list[Value]]:
    """As float32. An immediate is two operands, the high half first."""
    pairs, remaining, form = [], iter(operands), _format(i)
    for operand in remaining:
        if operand.kind == "real":
            pairs.append([widen(bits, form) for bits in _immediate(w, form, operand, next(remaining, operand))])
        elif operand.suffix == "F32":
            # The compiler for sm_75 converts toward zero in this way.
            pairs.append([widen(narrow(w.real(operand), form, "zero"), form)] * 2)
        elif operand.suffix in _SHIFTS:
            pairs.append([with_sign(operand, widen(w.word(operand) >> n, form)) for n in _SHIFTS[operand.suffix]])
        else:
            raise Unsupported(f"the operand suffix .{operand.suffix}")
    return [[flush(half, 2.0 ** (1 - form.bias)) for half in pair] for pair in pairs] if "FTZ" in i else pairs


def _apply(i: Instruction, w: Warp, operation: Callable[..., Value]) -> None:
    pair = list(map(operation, *_sources(i, w, i.values[1:])))
    pair = [saturate(half) if "SAT" in i else maximum(half, 0) if "RELU" in i else half for half in pair]
    if "F32" in i and i.name == "HADD2":
        w.write(i.values[0], pair[0])
    else:
        w.write(i.values[0], packed([narrow(half, _format(i)) for half in pair], 16))


@implements("HADD2", "BF16_V2 F32 FTZ SAT")
def add(i: Instruction, w: Warp) -> None:
    _apply(i, w, operator.add)


@implements("HMUL2", "BF16_V2 FTZ SAT")
def multiply(i: Instruction, w: Warp) -> None:
    _apply(i, w, operator.mul)


@implements("HFMA2", "BF16_V2 MMA F32 FTZ SAT RELU")
def multiply_and_add(i: Instruction, w: Warp) -> None:
    d, a, b, *c = i.values
    if a.number == b.number == ZERO and a.negated and len(c) == 2 and set(i.modifiers) <= {"MMA"}:
        # The compiler's way to load any 32-bit constant.
        w.write(d, packed(_immediate(w, HALF, *c), 16))
    else:
        _apply(i, w, lambda x, y, z: x.astype(F64) * y.astype(F64) + z.astype(F64))


@implements("HMNMX2", "BF16_V2 FTZ NAN")
def minimum_or_maximum(i: Instruction, w: Warp) -> None:
    _apply(i, w, lambda a, b: extreme(i, w.predicate(i.conditions[0]), a, b))


def _relation(i: Instruction) -> str:
    return next(modifier for modifier in i.modifiers if modifier not in ("BF16_V2", "BF", "BM"))


@implements("HSET2", COMPARISONS + " BF16_V2 BF BM")
def compare_to_numbers(i: Instruction, w: Warp) -> None:
    def outcome(a: Value, b: Value) -> Value:
        return i.pick(JOINS, operator.and_)(holds(_relation(i), a, b), w.predicate(i.conditions[0]))

    if "BF" in i:
        _apply(i, w, lambda a, b: outcome(a, b).astype(F32))
    else:
        w.write(i.values[0], packed([-half.astype(I32) for half in map(outcome, *_sources(i, w, i.values[1:]))], 16))


@implements("HSETP2", COMPARISONS + " BF16_V2 H_AND")
def compare(i: Instruction, w: Warp) -> None:
    low, high = (holds(_relation(i), a, b) for a, b in zip(*_sources(i, w, i.values), strict=True))
    if "H_AND" in i:
        set_predicates(i, w, low & high)
    else:
        set_predicates(i, w, low, high)
