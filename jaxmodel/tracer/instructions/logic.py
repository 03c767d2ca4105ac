"""Moves, bits, shifts, predicates and integer comparisons."""

import numpy as np

from jaxmodel.tracer.compile.sass import ZERO, Instruction, operand
from jaxmodel.tracer.faults import Unsupported
from jaxmodel.tracer.instructions.integers import signed_unless_u32
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.warps import ALL, NOUGHT, TRUE, Group

ORDERS = {
    "LT": np.less,
    "LE": np.less_equal,
    "GT": np.greater,
    "GE": np.greater_equal,
    "EQ": np.equal,
    "NE": np.not_equal,
}
JOINS = {"AND": np.bitwise_and, "OR": np.bitwise_or, "XOR": np.bitwise_xor}


def set_predicates(i: Instruction, g: Group, first: np.ndarray, second: np.ndarray | None = None) -> None:
    """Write a comparison's two results, each joined with its condition. The second defaults to `~first`."""
    join, condition = i.pick(JOINS, np.bitwise_and), g.predicate(i.conditions[0])
    outcome = first if join is np.bitwise_and and condition is TRUE else join(first, condition)
    if i.results[1].number != ZERO:
        g.write(i.results[1], join(~first if second is None else second, condition))
    g.write(i.results[0], outcome)


@implements("MOV UMOV R2UR BMOV", "32 CLEAR")
def move(i: Instruction, g: Group) -> None:
    if i.results:
        raise Unsupported(f"{i.name} with a predicate result")
    g.write(i.values[0], g.word(i.values[1]))
    if "CLEAR" in i:
        g.write(i.values[1], NOUGHT)


@implements("SEL USEL")
def select(i: Instruction, g: Group) -> None:
    d, a, b = i.values
    g.write(d, np.where(g.predicate(i.conditions[0]), g.word(a), g.word(b)))


@implements("ISETP UISETP", "LT LE GT GE EQ NE U32 AND OR XOR EX")
def compare(i: Instruction, g: Group) -> None:
    a, b = (signed_unless_u32(i, g.integer(x)) for x in i.values)
    outcome = ORDERS[i.modifiers[0]](a, b)
    set_predicates(i, g, np.where(a == b, g.predicate(i.conditions[1]), outcome) if "EX" in i else outcome)


def _look_up(table: int, inputs: list[np.ndarray]) -> np.ndarray | bool:
    """A truth table applied to bits, by expansion on its first input. A constant result is a Python bool."""
    half = 1 << len(inputs) >> 1
    if not inputs:
        return bool(table)
    x, when_clear, when_set = inputs[0], table & (1 << half) - 1, table >> half
    low = _look_up(when_clear, inputs[1:])
    if when_clear == when_set:
        return low
    if when_clear ^ when_set == (1 << half) - 1:
        return x if low is False else ~x if low is True else x ^ low
    high = _look_up(when_set, inputs[1:])
    if isinstance(low, bool):
        return ~x | high if low else x & high
    if isinstance(high, bool):
        return x | low if high else ~x & low
    return low ^ (x & (low ^ high))


def _truth(table: int, inputs: list[np.ndarray]) -> np.ndarray:
    value, nought = _look_up(table, inputs), np.zeros((1, 1), inputs[0].dtype)
    return ~nought if value is True else nought if value is False else value  # type: ignore[return-value]


@implements("LOP3 ULOP3", "LUT")
def three_input_logic(i: Instruction, g: Group) -> None:
    d, *inputs, table = i.values
    value = _truth(table.number, [g.integer(x) for x in inputs])
    for result in i.results:
        g.write(result, (value != 0) | g.predicate(i.conditions[0]))
    g.write(d, value)


@implements("PLOP3 UPLOP3", "LUT")
def predicate_logic(i: Instruction, g: Group) -> None:
    inputs = [g.word(x).view(np.int32) < 0 if x.suffix == "SIGN" else g.predicate(x) for x in i.operands[2:5]]
    outcomes = [_truth(table.number, inputs).copy() for table in i.operands[5:]]
    for result, outcome in zip(i.operands, outcomes, strict=False):
        g.write(result, outcome)


@implements("SHF USHF", "L R W HI [SU](32|64)")
def funnel_shift(i: Instruction, g: Group) -> None:
    d, low, count, high = i.values
    bits = 64 if "U64" in i or "S64" in i else 32
    n = g.word(count) & bits - 1 if "W" in i else np.minimum(g.word(count), bits)
    signed = "S32" in i or "S64" in i
    # NumPy shifts everything out once the count reaches the width, as the hardware does.
    if "L" in i and "HI" not in i:
        value = g.word(low) << n
    elif "R" in i and "HI" in i:
        value = g.word(high).view(np.int32) >> n.view(np.int32) if signed else g.word(high) >> n
    else:
        wide = g.word(high).astype(np.uint64) << np.uint64(32) | g.word(low)
        wide = wide << n >> np.uint64(32) if "L" in i else wide.view(np.int64) >> n if signed else wide >> n
        value = wide.astype(np.uint32)
    g.write(d, value)


@implements("PRMT UPRMT")
def permute_bytes(i: Instruction, g: Group) -> None:
    a, selector, b = map(g.word, i.values[1:])
    value = NOUGHT
    for place in range(4):
        nibble = selector >> 4 * place
        if selector.size == 1:
            byte = (b if nibble[0, 0] & 4 else a) >> 8 * (nibble & 3) & 255
        else:
            byte = np.where(nibble & 4, b, a) >> 8 * (nibble & 3) & 255
        if (nibble & 8).any():
            byte = np.where(nibble & 8, (byte >> 7) * 255, byte)
        value = value | byte << 8 * place
    g.write(i.values[0], value)


@implements("POPC UPOPC")
def count_bits(i: Instruction, g: Group) -> None:
    g.write(i.values[0], np.bitwise_count(g.integer(i.values[1])).astype(np.uint32))


@implements("FLO UFLO", "U32 SH")
def find_leading_one(i: Instruction, g: Group) -> None:
    value = g.integer(i.values[1])
    if "U32" not in i:
        value = np.where(value >> 31, ~value, value)
    place = np.frexp(value.astype(np.float64))[1] - 1
    g.write(i.values[0], np.where(place < 0, place, 31 - place) if "SH" in i else place)
    for result in i.results:
        g.write(result, place >= 0)


@implements("BREV UBREV")
def reverse_bits(i: Instruction, g: Group) -> None:
    value = g.word(i.values[1]).byteswap()
    for shift, mask in ((4, 0x0F0F0F0F), (2, 0x33333333), (1, 0x55555555)):
        value = (value & mask) << shift | value >> shift & mask
    g.write(i.values[0], value)


def _count(i: Instruction, value: np.ndarray) -> np.ndarray:
    return value & 31 if "W" in i else np.minimum(value, 32)


@implements("BMSK UBMSK", "W")
def bit_mask(i: Instruction, g: Group) -> None:
    start, width = (_count(i, g.word(x)) for x in i.values[1:])
    g.write(i.values[0], ~(ALL << width) << start)


@implements("SGXT USGXT", "U32 W")
def extend(i: Instruction, g: Group) -> None:
    spare = 32 - _count(i, g.word(i.values[2]))
    g.write(i.values[0], signed_unless_u32(i, g.word(i.values[1]) << spare) >> signed_unless_u32(i, spare))


_BYTES = {"B0": 0, "B1": 8, "B2": 16, "B3": 24}


@implements("R2P UR2UP")
def register_to_predicates(i: Instruction, g: Group) -> None:
    file, source, chosen = i.values
    if chosen.kind != "bits":
        raise Unsupported("R2P with a mask in a register")
    for bit in range(7):
        if chosen.number >> bit & 1:
            value = g.word(source) >> _BYTES.get(source.suffix, 0) + bit & 1
            g.write(operand(f"{file.suffix[:-1]}{bit}"), value != 0)


@implements("P2R UP2UR", "B[0-3]")
def predicates_to_register(i: Instruction, g: Group) -> None:
    d, file, rest, chosen = i.values
    packed = sum((g.word(operand(f"{file.suffix[:-1]}{bit}")).astype(np.uint32) << bit for bit in range(7)), NOUGHT)
    shift = i.pick(_BYTES, 0)
    mask = (g.word(chosen) & 255) << shift
    g.write(d, g.word(rest) & ~mask | packed << shift & mask)
