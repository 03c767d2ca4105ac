"""Pairs of half-precision or bfloat16 numbers. A value has the low and the high one on its last axis."""

from typing import Any

import numpy as np

from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.faults import Unsupported
from jaxmodel.tracer.instructions.floats import COMPARISONS, extreme, holds, saturate
from jaxmodel.tracer.instructions.formats import FORMATS, signed, widen
from jaxmodel.tracer.instructions.logic import JOINS, set_predicates
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.warps import Group

_ORDERS: dict[str, Any] = {"": slice(None), "H1_H0": slice(None), "H0_H0": [0, 0], "H1_H1": [1, 1], "H0_H1": [1, 0]}


def _format(i: Instruction) -> Any:
    return FORMATS["BF16" if "BF16_V2" in i else "F16"]


def _sources(i: Instruction, g: Group, operands: list[Operand]) -> list[np.ndarray]:
    """As float32. An immediate is two operands, the high half first."""
    values, remaining = [], iter(operands)
    for operand in remaining:
        if operand.kind == "real":
            pair = np.array([[[next(remaining, operand).real, operand.real]]])
            values.append(pair.astype(_format(i)).astype(np.float32))
        elif operand.suffix == "F32":
            values.append(g.real(operand)[..., None])
        elif operand.suffix in _ORDERS:
            values.append(signed(operand, widen(g.word(operand)[..., None], _format(i))[..., _ORDERS[operand.suffix]]))
        else:
            raise Unsupported(f"the operand suffix .{operand.suffix}")
    if "FTZ" in i:
        values = [value * (np.abs(value) >= 2.0**-14) for value in values]
    return values


def _write(i: Instruction, g: Group, value: np.ndarray) -> None:
    value = saturate(value) if "SAT" in i else np.maximum(value, 0) if "RELU" in i else value
    if "F32" in i:
        g.write(i.values[0], value[..., 0].astype(np.float32))
    else:
        g.write(i.values[0], value.astype(_format(i), order="C").view(np.uint32)[..., 0])


@implements("HADD2", "BF16_V2 F32 FTZ SAT")
def add(i: Instruction, g: Group) -> None:
    a, b = _sources(i, g, i.values[1:])
    _write(i, g, a + b)


@implements("HMUL2", "BF16_V2 FTZ SAT")
def multiply(i: Instruction, g: Group) -> None:
    a, b = _sources(i, g, i.values[1:])
    _write(i, g, a * b)


@implements("HFMA2", "BF16_V2 MMA FTZ SAT RELU")
def multiply_and_add(i: Instruction, g: Group) -> None:
    a, b, c = _sources(i, g, i.values[1:])
    _write(i, g, np.multiply(a, b, dtype=np.float64) + c)


@implements("HMNMX2", "BF16_V2 FTZ NAN")
def minimum_or_maximum(i: Instruction, g: Group) -> None:
    _write(i, g, extreme(i, g.predicate(i.conditions[0])[..., None], *_sources(i, g, i.values[1:])))


def _relation(i: Instruction) -> str:
    return next(modifier for modifier in i.modifiers if modifier not in ("BF16_V2", "BF", "BM"))


@implements("HSET2", COMPARISONS + " BF16_V2 BF BM")
def compare_to_numbers(i: Instruction, g: Group) -> None:
    outcome = holds(_relation(i), *_sources(i, g, i.values[1:]))
    outcome = i.pick(JOINS, np.bitwise_and)(outcome, g.predicate(i.conditions[0])[..., None])
    if "BF" in i:
        _write(i, g, outcome.astype(np.float32))
    else:
        g.write(i.values[0], (-outcome.astype(np.int16, order="C")).view(np.uint32)[..., 0])


@implements("HSETP2", COMPARISONS + " BF16_V2 H_AND")
def compare(i: Instruction, g: Group) -> None:
    outcome = holds(_relation(i), *_sources(i, g, i.values))
    if "H_AND" in i:
        set_predicates(i, g, outcome[..., 0] & outcome[..., 1])
    else:
        set_predicates(i, g, outcome[..., 0], outcome[..., 1])
