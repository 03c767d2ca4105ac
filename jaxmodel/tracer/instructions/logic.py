"""Moves, bits, shifts, predicates and integer comparisons."""

import operator
from collections.abc import Callable

from jaxmodel.native.values import I32, U32, Value, constant, intrinsic, minimum, where
from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.instructions.formats import packed, selected
from jaxmodel.tracer.instructions.integers import as_typed, whole
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.lanes import first_lane, to_lanes
from jaxmodel.tracer.machine.state import ALL_LANES, ALWAYS
from jaxmodel.tracer.machine.warp import Warp

Operation = Callable[[Value, Value], Value]

ORDERS: dict[str, Operation] = {name: getattr(operator, name.lower()) for name in ("LT", "LE", "GT", "GE", "EQ", "NE")}
JOINS: dict[str, Operation] = {"AND": operator.and_, "OR": operator.or_, "XOR": operator.xor}


def set_predicates(i: Instruction, w: Warp, first: Value, second: Value | None = None) -> None:
    """Write a comparison's two results, each joined with its condition. The second defaults to `~first`."""
    join, condition = i.pick(JOINS, operator.and_), w.predicate(i.conditions[0])
    w.write(i.results[1], join(~first if second is None else second, condition))
    w.write(i.results[0], join(first, condition))


@implements("MOV BMOV", "32 64 CLEAR")
def move(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], whole(i, w, i.values[1]))
    if "CLEAR" in i:
        w.write(i.values[1], constant(0, U32))


@implements("RPCMOV", "32")
def move_return_address(i: Instruction, w: Warp) -> None:
    """The compiler uses the two words of the return address as spare registers."""
    (d, source), spare = i.values, w.state.array("return_address")
    if d.kind == "name":
        half = int(d.suffix.endswith("HI"))
        spare[half] = where(w.on, w.word(source), spare[half])
    else:
        w.write(d, spare[int(source.suffix.endswith("HI"))])


@implements("R2UR", "OR")
def make_uniform(i: Instruction, w: Warp) -> None:
    """The first lane's value. A predicate tells which lanes hold another, for a loop to serve them in their turn."""
    value = w.word(i.values[1])
    for result in i.results:
        differs = value != value[first_lane(w.mask)]
        w.write(result, differs | w.predicate(result) if "OR" in i else differs)
    w.write(i.values[0], value)


@implements("SEL", "64")
def select(i: Instruction, w: Warp) -> None:
    d, a, b = i.values
    w.write(d, where(w.predicate(i.conditions[0]), whole(i, w, a), whole(i, w, b)))


@implements("ISETP", "LT LE GT GE EQ NE U32 [SU]64 AND OR XOR EX")
def compare(i: Instruction, w: Warp) -> None:
    a, b = (as_typed(i, whole(i, w, x)) for x in i.values)
    outcome = ORDERS[i.modifiers[0]](a, b)
    set_predicates(i, w, where(a == b, w.predicate(i.conditions[1]), outcome) if "EX" in i else outcome)


def _look_up(table: int, inputs: list[Value]) -> Value:
    """A truth table applied to bits, by expansion on its first input. LLVM removes what is constant."""
    x, *rest = inputs
    half = 1 << len(rest)
    low, high = (
        _look_up(part, rest) if rest else constant(-part, x.dtype) for part in (table % (1 << half), table >> half)
    )
    return x & high | ~x & low


@implements("LOP3", "LUT", fixed=1)
def three_input_logic(i: Instruction, w: Warp) -> None:
    d, *inputs, table = i.values
    value = _look_up(table.number, [w.integer(x) for x in inputs])
    for result in i.results:
        w.write(result, (value != 0) | w.predicate(i.conditions[0]))
    w.write(d, value)


@implements("PLOP3", "LUT", fixed=2)
def predicate_logic(i: Instruction, w: Warp) -> None:
    inputs = [w.word(x).view(I32) < 0 if x.suffix == "SIGN" else w.predicate(x) for x in i.operands[2:5]]
    for result, table in zip(i.operands, i.operands[5:], strict=False):
        w.write(result, _look_up(table.number, inputs))


@implements("SHF", "L R W HI [SU](32|64)")
def funnel_shift(i: Instruction, w: Warp) -> None:
    """A count that has wrapped below zero is huge, and so shifts everything out: each `|` has a spare side."""
    low, count, high = map(w.word, i.values[1:])
    bits = 64 if "U64" in i or "S64" in i else 32
    n = count & bits - 1 if "W" in i else minimum(count, bits)
    top = high.view(I32) if "S32" in i or "S64" in i else high
    if "L" in i:
        value = high << n | low >> 32 - n | low << n - 32 if "HI" in i else low << n
    else:
        value = top >> n if "HI" in i else where(n < 32, low >> n | high << 32 - n, (top >> n - 32).view(U32))
    w.write(i.values[0], value)


# Each mode's selectors, for the four values of the operand's low bits.
_BYTE_MODES = {
    "F4E": (0x3210, 0x4321, 0x5432, 0x6543),
    "B4E": (0x5670, 0x6701, 0x7012, 0x0123),
    "RC8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ECL": (0x3210, 0x3211, 0x3222, 0x3333),
    "ECR": (0x0000, 0x1110, 0x2210, 0x3210),
    "RC16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@implements("PRMT", " ".join(_BYTE_MODES))
def permute_bytes(i: Instruction, w: Warp) -> None:
    a, selector, b = map(w.word, i.values[1:])
    if i.modifiers:
        choice = selector & 3
        for case, nibbles in enumerate(_BYTE_MODES[i.modifiers[0]]):
            selector = where(choice == case, nibbles, selector)
    octets = []
    for nibble in (selector >> shift for shift in range(0, 16, 4)):
        octet = where(nibble & 4 != 0, b, a) >> 8 * (nibble & 3)
        octets.append(where(nibble & 8 != 0, -(octet >> 7 & 1), octet))
    w.write(i.values[0], packed(octets, 8))


@implements("POPC")
def count_bits(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], intrinsic("ctpop", w.integer(i.values[1])))


@implements("FLO", "U32 SH")
def find_leading_one(i: Instruction, w: Warp) -> None:
    value = w.integer(i.values[1])
    if "U32" not in i:
        value = where(value.view(I32) < 0, ~value, value)
    zeros = intrinsic("ctlz", value)
    w.write(i.values[0], where(value == 0, -1, zeros) if "SH" in i else 31 - zeros)
    for result in i.results:
        w.write(result, value != 0)


@implements("BREV")
def reverse_bits(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], intrinsic("bitreverse", w.word(i.values[1])))


def _count(i: Instruction, value: Value) -> Value:
    return value & 31 if "W" in i else minimum(value, 32)


@implements("BMSK", "W")
def bit_mask(i: Instruction, w: Warp) -> None:
    start, width = (_count(i, w.word(x)) for x in i.values[1:])
    w.write(i.values[0], ~(constant(ALL_LANES, U32) << width) << start)


@implements("SGXT", "U32 W")
def extend(i: Instruction, w: Warp) -> None:
    spare = 32 - _count(i, w.word(i.values[2]))
    w.write(i.values[0], as_typed(i, w.word(i.values[1]) << spare) >> spare)


@implements("R2P UR2UP", fixed=1)
def register_to_predicates(i: Instruction, w: Warp) -> None:
    file, source, *chosen = i.values
    if chosen and chosen[0].kind != "bits":
        raise Unsupported("R2P with a mask in a register")
    name, word = file.suffix[:-1], selected(w, source)
    for bit in range(ALWAYS):
        if not chosen or chosen[0].number >> bit & 1:
            w.write_predicate(w.state.array(name).at(bit), word & 1 << bit != 0, uniform=name == "UP")


@implements("P2R UP2UR", "B[0-3]")
def predicates_to_register(i: Instruction, w: Warp) -> None:
    d, file, rest, chosen = i.values
    predicates = w.state.array(file.suffix[:-1])
    shift = i.pick({"B1": 8, "B2": 16, "B3": 24}, 0)
    flags = packed([to_lanes(predicates[bit]).astype(U32) for bit in range(ALWAYS)], 1)
    mask = (w.word(chosen) & 255) << shift
    w.write(d, w.word(rest) & ~mask | flags << shift & mask)
