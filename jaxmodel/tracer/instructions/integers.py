"""Integer arithmetic."""

import numpy as np

from jaxmodel.tracer.compile.sass import ZERO, Instruction, Operand
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.warps import Group

_WORD = np.uint64(32)


def signed_unless_u32(i: Instruction, value: np.ndarray) -> np.ndarray:
    return value if "U32" in i else value.view(np.int32)


def _term(g: Group, operand: Operand) -> np.ndarray:
    """In 64 bits, where -x is ~x + 1 without wrapping: so x - 0 carries."""
    value = g.word(operand)
    return (~value if operand.negated or operand.inverted else value).astype(np.uint64) + operand.negated


def _add(i: Instruction, g: Group, operands: list[Operand], first: np.ndarray | None = None) -> None:
    """Write the sum of `first`, the operands and the carries in; and the carries out."""
    carrying = any(result.number != ZERO for result in i.results)
    terms = [] if first is None else [first.astype(np.uint64) if carrying else first]
    for place, operand in enumerate(operands):
        if place == 0 or operand.kind != "R" or operand.number != ZERO or operand.negated or operand.inverted:
            terms.append(_term(g, operand) if carrying else g.integer(operand))
    terms += [g.predicate(carry) for carry in i.conditions if carry.number != ZERO or not carry.inverted]
    total = sum(terms[1:], terms[0])
    g.write(i.values[0], total.astype(np.uint32, copy=False))
    for place, result in enumerate(i.results, 1):
        g.write(result, total >= place << 32)


@implements("IADD3 UIADD3", "X")
def add(i: Instruction, g: Group) -> None:
    _add(i, g, i.values[1:])


@implements("LEA ULEA", "HI X SX32")
def shift_and_add(i: Instruction, g: Group) -> None:
    _, a, b, *high, shift = i.values
    if "HI" not in i:
        shifted = g.integer(a) << g.word(shift)
    else:
        low = g.word(a)
        wide = low.view(np.int32).astype(np.uint64) if "SX32" in i else g.word(high[0]).astype(np.uint64) << _WORD | low
        wide = -wide if a.negated else ~wide if a.inverted else wide
        shifted = (wide << g.word(shift) >> _WORD).astype(np.uint32)
    if a.negated and i.results and "HI" not in i:
        shifted = (~(g.word(a) << g.word(shift))).astype(np.uint64) + 1
    _add(i, g, [b], shifted)


@implements("IMAD UIMAD", "MOV IADD SHL U32 WIDE HI X")
def multiply_and_add(i: Instruction, g: Group) -> None:
    d, a, b, c = i.values
    if "WIDE" not in i and "HI" not in i:
        _add(i, g, [c], None if a.number == ZERO else g.integer(a) * g.integer(b))
        return
    x, y = (signed_unless_u32(i, g.integer(operand)).astype(np.uint64) for operand in (a, b))
    product, addend = x * y, g.pair(c)
    total = product + (~addend if c.negated or c.inverted else addend)
    carry = total < product if i.results else None
    for extra in [np.True_] * c.negated + [g.predicate(condition) for condition in i.conditions]:
        total = total + extra
        carry = None if carry is None else carry | ((total == 0) & extra)
    g.write(d, total if "WIDE" in i else (total >> _WORD).astype(np.uint32))
    if carry is not None:
        g.write(i.results[0], carry)


_PARTS = {"U32": np.uint32, "16x2": np.int16, "S16x2": np.int16, "U16x2": np.uint16}


def _parts(g: Group, operands: list[Operand], dtype: type) -> list[np.ndarray]:
    """Each operand's packed numbers, on a new last axis."""
    return [g.integer(operand)[..., None].view(dtype) for operand in operands]


@implements("VIADD", "16x2")
def add_two(i: Instruction, g: Group) -> None:
    a, b = _parts(g, i.values[1:], i.pick(_PARTS, np.int32))
    g.write(i.values[0], (a + b).view(np.uint32)[..., 0])


@implements("IMNMX UIMNMX VIMNMX VIMNMX3 VIADDMNMX", "U32 [SU]16x2 RELU")
def minimum_or_maximum(i: Instruction, g: Group) -> None:
    best, *others = _parts(g, i.values[1:], i.pick(_PARTS, np.int32))
    if i.name == "VIADDMNMX":
        best = best + others.pop(0)
    least = g.predicate(i.conditions[0])[..., None]
    for other in others:
        best = np.where(least, np.minimum(best, other), np.maximum(best, other))
    g.write(i.values[0], (np.maximum(best, 0) if "RELU" in i else best).view(np.uint32)[..., 0])


@implements("IABS UIABS")
def absolute(i: Instruction, g: Group) -> None:
    g.write(i.values[0], np.abs(g.integer(i.values[1]).view(np.int32)))


@implements("VABSDIFF", "U32")
def absolute_difference(i: Instruction, g: Group) -> None:
    a, b = (signed_unless_u32(i, g.word(operand)) for operand in i.values[1:3])
    g.write(i.values[0], (np.maximum(a, b) - np.minimum(a, b)).view(np.uint32) + g.word(i.values[3]))


@implements("VABSDIFF4", "U8 ACC")
def byte_differences(i: Instruction, g: Group) -> None:
    a, b = _parts(g, i.values[1:3], np.uint8 if "U8" in i else np.int8)
    gaps = (np.maximum(a, b) - np.minimum(a, b)).view(np.uint8)
    summed = gaps.sum(-1, np.uint32) + g.word(i.values[3]) if "ACC" in i else gaps.view(np.uint32)[..., 0]
    g.write(i.values[0], summed)


@implements("IDP", "[24]A LO HI [SU](8|16)")
def dot_product(i: Instruction, g: Group) -> None:
    a, b = (
        _parts(g, [operand], np.dtype(f"{'u' if kind[0] == 'U' else 'i'}{int(kind[1:]) // 8}").type)[0].astype(np.int32)
        for operand, kind in zip(i.values[1:3], i.modifiers[-2:], strict=True)
    )
    if "2A" in i:
        b = b[..., 2:] if "HI" in i else b[..., :2]
    g.write(i.values[0], (a * b).sum(-1, np.int32).view(np.uint32) + g.integer(i.values[3]))
