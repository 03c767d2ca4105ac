"""An instruction's form: all but its register numbers and immediates. Instructions of one form share native code."""

from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from itertools import count

from jaxmodel.tracer.compile.sass import ZERO, Instruction, Operand

FILES = ("R", "UR", "P", "UP", "B")
VARIES = -2  # stands for a number that differs among the instructions of a form


@dataclass(frozen=True, slots=True)
class Blank(Operand):
    """An operand of a form. Its `number` tells only whether it is a zero register."""

    place: int = 0  # in `flattened`


Encoder = Callable[[Operand], int]
Slot = tuple[int, Encoder]  # the place of an operand, and which 32 bits a record holds of it


def flattened(instruction: Instruction) -> list[Operand]:
    return [part for operand in instruction.operands for part in (operand, *operand.terms)]


def _blank(operand: Operand, places: Iterator[int]) -> Blank:
    given = {field.name: getattr(operand, field.name) for field in fields(Operand)}
    number = ZERO if operand.kind in FILES and operand.number == ZERO else VARIES
    place, terms = next(places), tuple(_blank(term, places) for term in operand.terms)
    return replace(Blank(**given), number=number, real=0.0, terms=terms, place=place)


@lru_cache(maxsize=1 << 14)
def _shape(operand: Operand) -> str:
    return repr(_blank(operand, count()))


def form_key(instruction: Instruction, fixed: int) -> Hashable:
    """The last `fixed` immediates, such as a truth table, belong to the form."""
    kept = [x.number for x in instruction.operands if x.kind == "bits"][-fixed:] if fixed else ()
    return instruction.opcode, *map(_shape, instruction.operands), *kept


def form_of(instruction: Instruction, fixed: int) -> Instruction:
    places = count()
    operands: list[Operand] = [_blank(operand, places) for operand in instruction.operands]
    for n in [n for n, x in enumerate(operands) if x.kind == "bits"][::-1][:fixed]:
        operands[n] = replace(operands[n], number=instruction.operands[n].number)
    return replace(instruction, operands=operands, guard=None)
