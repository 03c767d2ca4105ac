"""The native function of each form of instruction."""

from collections.abc import Hashable
from functools import cache
from typing import NamedTuple

from jaxmodel.native.flow import Function, define, when
from jaxmodel.native.linking import address_of
from jaxmodel.native.storage import Struct
from jaxmodel.native.values import Value
from jaxmodel.tracer.compile.sass import ZERO, Instruction
from jaxmodel.tracer.instructions import definition, fixed_immediates, special
from jaxmodel.tracer.instructions.table import Definition
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.forms import Slot, flattened, form_key, form_of
from jaxmodel.tracer.machine.state import Status
from jaxmodel.tracer.machine.warp import HANDLER, Warp


class Handler(NamedTuple):
    address: int
    slots: list[Slot]


_HANDLERS: dict[Hashable, Handler] = {}


def key_of(instruction: Instruction) -> Hashable:
    return form_key(instruction, fixed_immediates(instruction))


def handler_of(instruction: Instruction) -> Handler:
    if (key := key_of(instruction)) not in _HANDLERS:
        function, slots = write_handler(instruction)
        _HANDLERS[key] = Handler(address_of(function), slots)
    return _HANDLERS[key]


def write_handler(instruction: Instruction) -> tuple[Function, list[Slot]]:
    """An instruction is refused if its definition cannot take its operands apart, or overlooks a predicate."""
    effect, refusal = definition(instruction), Unsupported(f"this form of {instruction.opcode}")
    try:
        function, slots = _write(effect, form_of(instruction, fixed_immediates(instruction)))
    except (ValueError, LookupError, TypeError) as error:
        raise refusal from error
    predicates = {n for n, x in enumerate(flattened(instruction)) if x.kind in ("P", "UP") and x.number != ZERO}
    if predicates - {place for place, _ in slots} and effect is not special.nothing:
        raise refusal
    return function, slots


@cache
def untranslated() -> int:
    """The handler that every instruction has at first. It asks Python for the real one."""
    return address_of(_write(lambda i, w: w.stop(Status.UNTRANSLATED), Instruction(0, "", None, [], "", 0))[0])


def _write(effect: Definition, form: Instruction) -> tuple[Function, list[Slot]]:
    slots: list[Slot] = []

    def write(machine: Struct, state: Struct, record: Struct, step: Struct, path: Value) -> None:
        warp = Warp(machine, state, record, step, path)
        with when(warp.mask != 0):
            effect(form, warp)
        warp.go_on()
        slots.extend(warp.slots)

    return define(write, HANDLER), slots
