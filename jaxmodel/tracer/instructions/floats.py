"""Single and double precision."""

import operator
from functools import partial, reduce

from jaxmodel.native.values import F32, F64, I32, U32, Value, constant, intrinsic, isnan, minimum, where
from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.instructions.elementary import FUNCTIONS
from jaxmodel.tracer.instructions.formats import FORMATS, SINGLE, read_real, write_real
from jaxmodel.tracer.instructions.logic import JOINS, ORDERS, set_predicates
from jaxmodel.tracer.instructions.rounding import rounded
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine.warp import Warp, join, with_sign, words_of

COMPARISONS = "(LT|LE|GT|GE|EQ|NE)U? NAN NUM AND OR XOR FTZ"
_ROUNDING = "RN RM RP RZ FTZ SAT"
_SCALES = {"D2": 0.5, "D4": 0.25, "D8": 0.125, "M2": 2, "M4": 4, "M8": 8}
_fused = partial(intrinsic, "fma")


def flush(value: Value, smallest_normal: float = 2.0**-126) -> Value:
    """Subnormal numbers become zeros of their sign."""
    return where(abs(value) < smallest_normal, intrinsic("copysign", 0, value), value)


def saturate(value: Value) -> Value:
    return where(value > 0, minimum(value, 1), 0)


def holds(relation: str, a: Value, b: Value) -> Value:
    """A comparison. Only NAN and those that end in U are true where either side is not a number."""
    unordered = isnan(a) | isnan(b)
    if relation in ("NAN", "NUM"):
        return unordered if relation == "NAN" else ~unordered
    ordered = ORDERS[relation[:2]](a, b)
    return ordered | unordered if relation.endswith("U") else ordered & ~unordered


def extreme(i: Instruction, least: Value, a: Value, b: Value) -> Value:
    """The minimum where `least`, else the maximum. A lone NaN is ignored unless the instruction says NAN."""
    below = (a < b) | ((a == b) & (a.view(I32) < 0))  # -0 is below +0
    best = where(below == least, a, b)
    return where(isnan(a), a if "NAN" in i else b, where(isnan(b), b if "NAN" in i else a, best))


def _sources(i: Instruction, w: Warp, first: int = 1) -> list[Value]:
    values = [w.real(operand, F64 if i.name[0] == "D" else F32) for operand in i.values[first:]]
    return [flush(value) for value in values] if "FTZ" in i else values


def _write(i: Instruction, w: Warp, value: Value, index: int = 0) -> None:
    value = flush(value) if "FTZ" in i else value
    if "SAT" in i:
        value = saturate(value)
    elif value.dtype == F32:
        value = where(isnan(value), SINGLE.nan, value.view(U32))
    w.write(i.values[0], value, index)


@implements("FADD DADD", _ROUNDING)
def add(i: Instruction, w: Warp) -> None:
    _write(i, w, rounded(i, operator.add, *_sources(i, w)))


@implements("FMUL DMUL", f"{_ROUNDING} [DM][248]")
def multiply(i: Instruction, w: Warp) -> None:
    a, b = _sources(i, w)
    scale = i.pick(_SCALES, 0)
    _write(i, w, rounded(i, operator.mul, a * scale if scale else a, b))


@implements("FFMA DFMA", _ROUNDING)
def multiply_and_add(i: Instruction, w: Warp) -> None:
    _write(i, w, rounded(i, _fused, *_sources(i, w)))


@implements("FADD2 FMUL2 FFMA2", _ROUNDING)
def on_two_singles(i: Instruction, w: Warp) -> None:
    """A source is a pair of registers, in either order, or one number for both halves."""

    def half(operand: Operand, index: int) -> Value:
        is_pair, swapped = "F32x2" in operand.suffix, "LO_HI" in operand.suffix
        value = with_sign(operand, w.word(operand, index ^ swapped).view(F32)) if is_pair else w.real(operand)
        return flush(value) if "FTZ" in i else value

    operation = {"FADD2": operator.add, "FMUL2": operator.mul}.get(i.name, _fused)
    for index, value in enumerate([rounded(i, operation, *(half(x, n) for x in i.values[1:])) for n in (0, 1)]):
        _write(i, w, value, index)


@implements("FSETP DSETP", COMPARISONS + " MIN MAX")
def compare(i: Instruction, w: Warp) -> None:
    a, b = _sources(i, w, first=0)
    if "MIN" in i or "MAX" in i:  # whether to take `a`, and whether both are NaN
        better = (a < b if "MIN" in i else a > b) | isnan(b)
        set_predicates(i, w, better & ~isnan(a), isnan(a) & isnan(b))
    else:
        set_predicates(i, w, holds(i.modifiers[0], a, b))


@implements("FSET", COMPARISONS + " BF")
def compare_to_number(i: Instruction, w: Warp) -> None:
    outcome = holds(i.modifiers["BF" in i], *_sources(i, w))
    outcome = i.pick(JOINS, operator.and_)(outcome, w.predicate(i.conditions[0]))
    w.write(i.values[0], outcome.astype(F32) if "BF" in i else -outcome.astype(I32))


@implements("FSEL", "FTZ")
def select(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], where(w.predicate(i.conditions[0]), *_sources(i, w)))


@implements("FMNMX FMNMX3", "FTZ NAN")
def minimum_or_maximum(i: Instruction, w: Warp) -> None:
    _write(i, w, reduce(partial(extreme, i, w.predicate(i.conditions[0])), _sources(i, w)))


@implements("FCHK")
def needs_slow_division(i: Instruction, w: Warp) -> None:
    a, b = ((value.view(I32) >> 23 & 255) - 127 for value in _sources(i, w, first=0))
    w.write(i.results[0], (a <= -103) | (a >= 128) | (b <= -126) | (b >= 125) | (a - b <= -125) | (a - b >= 127))


@implements("MUFU", "RCP RSQ SQRT EX2 LG2 TANH SIN COS RCP64H RSQ64H B?F16")
def special_function(i: Instruction, w: Warp) -> None:
    (d, a), name = i.values, i.modifiers[0]
    if name.endswith("64H"):
        wide = w.real(a, F64) if a.kind == "real" else join(constant(0, U32), w.real(a).view(U32)).view(F64)
        w.write(d, words_of(FUNCTIONS[name[:3]](flush(wide, 2.0**-1022)))[1])
    elif len(i.modifiers) > 1:
        form = FORMATS[i.modifiers[1]]
        write_real(w, d, FUNCTIONS[name](read_real(w, a, form).astype(F64)), form)
    else:
        _write(i, w, flush(FUNCTIONS[name](flush(w.real(a)).astype(F64)).astype(F32)))
