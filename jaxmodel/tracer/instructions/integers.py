"""Integer arithmetic."""

from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.instructions.formats import packed, parts
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine.warp import Warp, join, words_of
from jaxmodel.tracer.native.values import I32, U32, U64, Value, constant, maximum, minimum, where


def signed_unless_u32(i: Instruction, value: Value) -> Value:
    return value if "U32" in i else value.view(I32)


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
    w.write(i.values[0], _sum(i, w, [*first, *(term for x in operands for term in _terms(x, w.word(x)))]))


@implements("IADD3 UIADD3", "X")
def add(i: Instruction, w: Warp) -> None:
    _add(i, w, i.values[1:])


@implements("LEA ULEA", "HI X SX32")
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


@implements("IMAD UIMAD", "MOV IADD SHL U32 WIDE HI X")
def multiply_and_add(i: Instruction, w: Warp) -> None:
    d, a, b, c = i.values
    if "WIDE" not in i and "HI" not in i:
        _add(i, w, [c], w.integer(a) * w.integer(b))
        return
    x, y = (signed_unless_u32(i, w.integer(operand)).astype(U64) for operand in (a, b))
    total = _sum(i, w, [x * y, *_terms(c, w.pair(c))])
    w.write(d, total if "WIDE" in i else words_of(total)[1])


def _numbers(i: Instruction, word: Value) -> list[Value]:
    """The one or two numbers in a word."""
    if any(modifier.endswith("16x2") for modifier in i.modifiers):
        return parts(word, 16, signed="U16x2" not in i)
    return [signed_unless_u32(i, word)]


def _packed_sum(i: Instruction, w: Warp, a: Operand, b: Operand) -> Value:
    sums = [x + y for x, y in zip(_numbers(i, w.integer(a)), _numbers(i, w.integer(b)), strict=True)]
    return packed(sums, 32 // len(sums))


@implements("VIADD", "16x2")
def add_two(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], _packed_sum(i, w, *i.values[1:]))


@implements("IMNMX UIMNMX VIMNMX VIMNMX3 VIADDMNMX", "[SU]32 [SU]16x2 RELU")
def minimum_or_maximum(i: Instruction, w: Warp) -> None:
    d, *sources = i.values
    words = [w.integer(x) for x in sources]
    if i.name == "VIADDMNMX":
        words = [_packed_sum(i, w, *sources[:2]), words[2]]
    least, results = w.predicate(i.conditions[0]), []
    for best, *others in zip(*(_numbers(i, word) for word in words), strict=True):
        for other in others:
            best = where(least, minimum(best, other), maximum(best, other))
        results.append(maximum(best, 0) if "RELU" in i else best)
    w.write(d, packed(results, 32 // len(results)))


@implements("IABS UIABS")
def absolute(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], abs(w.integer(i.values[1]).view(I32)))


@implements("VABSDIFF", "U32")
def absolute_difference(i: Instruction, w: Warp) -> None:
    a, b = (signed_unless_u32(i, w.word(operand)) for operand in i.values[1:3])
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
