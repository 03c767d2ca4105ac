"""Single and double precision."""

from collections.abc import Callable
from typing import Any

import numpy as np

from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.instructions import rounding
from jaxmodel.tracer.instructions.formats import FORMATS, read_real, write_real
from jaxmodel.tracer.instructions.logic import JOINS, ORDERS, set_predicates
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.warps import Group

COMPARISONS = "(LT|LE|GT|GE|EQ|NE)U? NAN NUM AND OR XOR FTZ"
_SMALLEST_NORMAL = np.float32(2.0**-126)
_NAN = np.uint32(0x7FFFFFFF).view(np.float32)
_ONE, _MINUS_ZERO = np.ones((1, 1), np.float32), np.full((1, 1), -0.0, np.float32)
_SCALES = {"D2": 0.5, "D4": 0.25, "D8": 0.125, "M2": 2, "M4": 4, "M8": 8}


def flush(value: np.ndarray) -> np.ndarray:
    """Subnormal singles become zeros of their sign."""
    return value * (np.abs(value) >= _SMALLEST_NORMAL)


def saturate(value: np.ndarray) -> np.ndarray:
    return np.fmin(np.fmax(value, 0), 1)


def holds(relation: str, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """A comparison. Only NAN and those that end in U are true where either side is not a number."""
    if relation in ORDERS and relation != "NE":
        return ORDERS[relation](a, b)
    unordered = np.isnan(a) | np.isnan(b)
    if relation in ("NAN", "NUM"):
        return unordered if relation == "NAN" else ~unordered
    return (a != b) & ~unordered if relation == "NE" else ORDERS[relation[:2]](a, b) | unordered


def extreme(i: Instruction, least: np.ndarray, a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The minimum where `least`, else the maximum. A lone NaN is ignored unless the instruction says NAN."""
    minimum, maximum = (np.minimum, np.maximum) if "NAN" in i else (np.fmin, np.fmax)
    if least.size == 1:
        return minimum(a, b) if least.item() else maximum(a, b)
    return np.where(least, minimum(a, b), maximum(a, b))


def _sources(i: Instruction, g: Group, first: int = 1) -> list[np.ndarray]:
    values = [g.real(operand, np.float64 if i.name[0] == "D" else np.float32) for operand in i.values[first:]]
    return [flush(value) for value in values] if "FTZ" in i else values


def _write(i: Instruction, g: Group, value: np.ndarray) -> None:
    value = flush(value) if "FTZ" in i else value
    if "SAT" in i:
        value = saturate(value)
    elif value.itemsize == 4 and np.isnan(value.max()):
        value = np.where(np.isnan(value), _NAN, value)
    g.write(i.values[0], value)


def _fused(i: Instruction, a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    if i.name[0] == "D":
        return rounding.fused_double(a, np.asarray(b, np.float64), np.asarray(c, np.float64), rounding.mode(i))
    return rounding.fused_single(a, b, c, rounding.mode(i))


@implements("FADD DADD", "RM RP RZ FTZ SAT")
def add(i: Instruction, g: Group) -> None:
    a, b = _sources(i, g)
    _write(i, g, a + b if rounding.mode(i) == "nearest" else _fused(i, a, _ONE, b))


@implements("FMUL DMUL", "RM RP RZ FTZ SAT [DM][248]")
def multiply(i: Instruction, g: Group) -> None:
    a, b = _sources(i, g)
    if scale := i.pick(_SCALES, 0):
        a = a * scale
    _write(i, g, a * b if rounding.mode(i) == "nearest" else _fused(i, a, b, _MINUS_ZERO))


@implements("FFMA DFMA", "RM RP RZ FTZ SAT")
def multiply_and_add(i: Instruction, g: Group) -> None:
    _write(i, g, _fused(i, *_sources(i, g)))


@implements("FSETP DSETP", COMPARISONS + " MIN MAX")
def compare(i: Instruction, g: Group) -> None:
    a, b = _sources(i, g, first=0)
    if "MIN" in i or "MAX" in i:  # whether to take `a`, and whether both are NaN
        better = (a < b if "MIN" in i else a > b) | np.isnan(b)
        set_predicates(i, g, better & ~np.isnan(a), np.isnan(a) & np.isnan(b))
    else:
        set_predicates(i, g, holds(i.modifiers[0], a, b))


@implements("FSET", COMPARISONS + " BF")
def compare_to_number(i: Instruction, g: Group) -> None:
    outcome = holds(i.modifiers["BF" in i], *_sources(i, g))
    outcome = i.pick(JOINS, np.bitwise_and)(outcome, g.predicate(i.conditions[0]))
    g.write(i.values[0], outcome.astype(np.float32) if "BF" in i else -outcome.astype(np.int32))


@implements("FSEL", "FTZ")
def select(i: Instruction, g: Group) -> None:
    g.write(i.values[0], np.where(g.predicate(i.conditions[0]), *_sources(i, g)))


@implements("FMNMX", "FTZ NAN")
def minimum_or_maximum(i: Instruction, g: Group) -> None:
    _write(i, g, extreme(i, g.predicate(i.conditions[0]), *_sources(i, g)))


@implements("FCHK")
def needs_slow_division(i: Instruction, g: Group) -> None:
    a, b = ((value.view(np.int32) >> 23 & 255) - 127 for value in _sources(i, g, first=0))
    g.write(i.results[0], (a <= -103) | (a >= 128) | (b <= -126) | (b >= 125) | (a - b <= -125) | (a - b >= 127))


FUNCTIONS: dict[str, Callable[[np.ndarray], Any]] = {
    "RCP": np.reciprocal,
    "RSQ": lambda x: 1 / np.sqrt(x.astype(np.float64)),
    "SQRT": np.sqrt,
    "EX2": np.exp2,
    "LG2": np.log2,
    "TANH": np.tanh,
    "SIN": lambda turns: np.sin((turns - np.rint(turns)) * (2 * np.pi)),
    "COS": lambda turns: np.cos((turns - np.rint(turns)) * (2 * np.pi)),
}


@implements("MUFU", "RCP RSQ SQRT EX2 LG2 TANH SIN COS RCP64H RSQ64H B?F16")
def special_function(i: Instruction, g: Group) -> None:
    (d, a), name = i.values, i.modifiers[0]
    if name.endswith("64H"):
        high = g.real(a).view(np.uint32).astype(np.uint64) << np.uint64(32)
        wide = g.real(a, np.float64) if a.kind == "real" else high.view(np.float64)
        wide = FUNCTIONS[name[:3]](wide * (np.abs(wide) >= 2.0**-1022))
        g.write(d, (wide.view(np.uint64) >> np.uint64(32)).astype(np.uint32))
    elif len(i.modifiers) > 1:
        dtype = FORMATS[i.modifiers[1]]
        write_real(g, d, FUNCTIONS[name](read_real(g, a, dtype)).astype(dtype))
    else:
        _write(i, g, flush(FUNCTIONS[name](flush(g.real(a))).astype(np.float32, copy=False)))
