"""Integer arithmetic."""

import operator
from functools import reduce

from jaxmodel.native.values import I32, I64, U32, U64, Value, constant, maximum, minimum, where
from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.instructions.formats import packed, parts
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine.warp import Warp, join, words_of

_PACKINGS = "[SU]?16x2 [SU]?8x4"


def as_typed(i: Instruction, value: Value) -> Value:
    """Signed, unless the instruction says otherwise."""
    return value if "U32" in i or "U64" in i else value.view(I32 if value.bits == 32 else I64)


def whole(i: Instruction, w: Warp, operand: Operand) -> Value:
    """An operand's bits: 64 of them, from sm_120 on, if the instruction says so."""
    return w.pair(operand) if "64" in i or "S64" in i or "U64" in i else w.word(operand)


def _terms(operand: Operand, value: Value) -> list[Value]:
    """-x is ~x + 1 without wrapping: so x - 0 carries."""
    return [~value if operand.negated or operand.inverted else value, *[constant(1, value.dtype)] * operand.negated]


def _sum(i: Instruction, w: Warp, terms: list[Value]) -> Value:
    """The sum of the terms and the carries in. Writes the carries out."""
    total, carries = terms[0], constant(0, U32)
    for term in [*terms[1:], *(w.predicate(carry).astype(total.dtype) for carry in i.conditions)]:
        total += term
        carries += (total < term).astype(U32)
    for place, result in enumerate(i.results):
        w.write(result, carries > place)
    return total


def _add(i: Instruction, w: Warp, operands: list[Operand], *first: Value) -> None:
    w.write(i.values[0], _sum(i, w, [*first, *(term for x in operands for term in _terms(x, whole(i, w, x)))]))


@implements("IADD IADD3", "X 64")
def add(i: Instruction, w: Warp) -> None:
    _add(i, w, i.values[1:])


@implements("LEA", "HI X SX32")
def shift_and_add(i: Instruction, w: Warp) -> None:
    _, a, b, *high, shift = i.values
    low, count = w.word(a), w.word(shift)
    if "HI" not in i:
        _add(i, w, [b], *_terms(a, low << count))
        return
    top = (low.view(I32) >> 31).view(U32) if "SX32" in i else w.word(high[0])
    if a.negated or a.inverted:
        low, top = words_of(-join(low, top) if a.negated else ~join(low, top))
    _add(i, w, [b], top << count | low >> 32 - count)


@implements("IMAD", "MOV IADD SHL U32 WIDE HI X")
def multiply_and_add(i: Instruction, w: Warp) -> None:
    d, a, b, c = i.values
    if "WIDE" not in i and "HI" not in i:
        _add(i, w, [c], w.integer(a) * w.integer(b))
        return
    x, y = (as_typed(i, w.integer(operand)).astype(U64) for operand in (a, b))
    total = _sum(i, w, [x * y, *_terms(c, w.pair(c))])
    w.write(d, total if "WIDE" in i else words_of(total)[1])


def _numbers(i: Instruction, w: Warp, operand: Operand) -> list[Value]:
    """The one, two or four numbers in an operand."""
    kind = next((modifier for modifier in i.modifiers if "x" in modifier), "")
    value = ~whole(i, w, operand) if operand.inverted else whole(i, w, operand)
    numbers = parts(value, 32 // int(kind[-1]), signed=kind[0] != "U") if kind else [as_typed(i, value)]
    return [-number for number in numbers] if operand.negated else numbers


def _write_numbers(w: Warp, operand: Operand, numbers: list[Value]) -> None:
    w.write(operand, packed(numbers, 32 // len(numbers)) if len(numbers) > 1 else numbers[0])


@implements("VIADD", _PACKINGS)
def add_packed(i: Instruction, w: Warp) -> None:
    d, a, b = i.values
    _write_numbers(w, d, list(map(operator.add, _numbers(i, w, a), _numbers(i, w, b))))


@implements("IMNMX VIMNMX VIMNMX3 VIADDMNMX", f"{_PACKINGS} [SU](32|64) RELU")
def minimum_or_maximum(i: Instruction, w: Warp) -> None:
    """A predicate result says, for one of the packed numbers, whether the first source's was as good as any."""
    (d, *sources), least, results, firsts = i.values, w.predicate(i.conditions[0]), [], []
    lists = [_numbers(i, w, x) for x in sources]
    for first, *others in zip(*lists, strict=True):
        if i.name.endswith("ADDMNMX"):
            spare = first.bits - first.bits // len(lists[0])
            first = first + others.pop(0) << spare
            first = (first.view(U32) >> spare).view(I32) if "U16x2" in i else first >> spare
        best = reduce(lambda x, y: where(least, minimum(x, y), maximum(x, y)), others, first)
        results.append(maximum(best, 0) if "RELU" in i else best)
        firsts.append(best == first)
    for result, is_first in zip(i.results, firsts, strict=False):
        w.write(result, is_first)
    _write_numbers(w, d, results)


@implements("IABS")
def absolute(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], abs(w.integer(i.values[1]).view(I32)))


@implements("VABSDIFF", "U32")
def absolute_difference(i: Instruction, w: Warp) -> None:
    a, b = (as_typed(i, w.word(operand)) for operand in i.values[1:3])
    w.write(i.values[0], (maximum(a, b) - minimum(a, b)).view(U32) + w.word(i.values[3]))


@implements("VABSDIFF4", "U8 ACC")
def byte_differences(i: Instruction, w: Warp) -> None:
    a, b = (parts(w.word(operand), 8, signed="U8" not in i) for operand in i.values[1:3])
    gaps = [abs(x - y) for x, y in zip(a, b, strict=True)]
    w.write(i.values[0], sum(gaps, w.word(i.values[3]).view(I32)) if "ACC" in i else packed(gaps, 8))


@implements("IDP", "[24]A LO HI [SU](8|16)")
def dot_product(i: Instruction, w: Warp) -> None:
    a, b = (
        parts(w.integer(operand), int(kind[1:]), signed=kind[0] == "S")
        for operand, kind in zip(i.values[1:3], i.modifiers[-2:], strict=True)
    )
    products = (x * y for x, y in zip(a, b[2:] if "HI" in i else b, strict=False))
    w.write(i.values[0], sum(products, w.integer(i.values[3]).view(I32)))
