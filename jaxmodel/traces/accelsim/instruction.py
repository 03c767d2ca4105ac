"""One instruction line, field by field. This runs once for each distinct instruction, not for each step."""

import re
from functools import lru_cache

from jaxmodel.traces import limits, opcodes
from jaxmodel.traces.rows import Instruction
from jaxmodel.traces.schema import Space

# How a line gives its addresses. The first three are the trace's own numbers.
LISTED, STRIDED, DELTAS, BULK, NO_ADDRESSES = range(5)

MARKER = Instruction(0, "REPLAY")  # brackets a spin loop, and is no instruction

_HEX = re.compile(r"[0-9a-fA-F]{1,8}")
_DECIMAL = re.compile(r"-?\d{1,20}", re.ASCII)


@lru_cache(maxsize=1 << 16)  # an application launches the same kernels again and again
def parse_head(head: bytes, lineinfo: bool) -> tuple[Instruction, int, int]:
    """The instruction, its address mode and its width's place, from a line up to its first address or value."""
    rest = head.decode("latin-1").split(maxsplit=4 * limits.OPERANDS)[::-1]
    if "REPLAY_START" in rest or "REPLAY_END" in rest:
        return MARKER, NO_ADDRESSES, 0
    fields = len(rest)

    def count(what: str, most: int) -> int:
        field = rest.pop()
        if not _DECIMAL.fullmatch(field) or not 0 <= int(field) <= most:
            raise ValueError(f"{what} cannot be {field[:20]!a}")
        return int(field)

    def registers() -> tuple[int, ...]:
        names = [rest.pop() for _ in range(count("the number of registers", limits.OPERANDS))]
        return tuple(number for number in map(opcodes.register, names) if number is not None)

    try:
        line = count("the source line", 2**32 - 1) if lineinfo else 0
        pc, _ = rest.pop(), rest.pop()
        if not _HEX.fullmatch(pc):
            raise ValueError("this is no instruction")
        destinations, opcode = registers(), rest.pop()
        if not opcodes.NAME.fullmatch(opcode):
            raise ValueError(f"{opcode[:20]!a} is no opcode")
        sources = registers()
        commit = count("the commit flag", 1) if "GMMA" in opcode else None
        place = fields - len(rest)
        addressed = count("the width", limits.TRANSFER_BYTES) > 0
        if opcodes.mnemonic(opcode) in opcodes.BULK:
            mode, addressed = BULK, True
        else:
            mode = count("the address mode", DELTAS) if addressed else NO_ADDRESSES
    except IndexError:
        raise ValueError("the line has too few fields") from None

    immediate = 0
    if mode == NO_ADDRESSES and rest and _DECIMAL.fullmatch(rest[-1]):
        immediate = (int(rest[-1]) + 2**63) % 2**64 - 2**63
    space = opcodes.space(opcode, addressed)
    width = opcodes.width(opcode) if addressed and space != Space.NONE else 0
    if opcodes.mnemonic(opcode) == "BAR" and len(rest) > 1 and _DECIMAL.fullmatch(rest[-2]):
        immediate = max(immediate, min(int(rest[-2]), limits.BLOCK_THREADS))  # of its number and its count of threads
    immediate = immediate if commit is None else commit
    return Instruction(int(pc, 16), opcode, destinations, sources, space, width, immediate, line), mode, place


def is_tcgen05_product(opcode: str) -> bool:
    return bool(re.fullmatch(r"UTC.MMA(\.2CTA|\.[A-Z]\w*)*", opcode))


def with_shape(product: Instruction, values: bytes) -> Instruction:
    """`values` is a line's text from `Val` on. The last that can be an instruction descriptor is taken for one.

    A descriptor has the columns over 8 at bit 17, and the rows over 16 at bit 24.
    """
    for word in values.split()[:1:-1]:
        if re.fullmatch(rb"(0x)?[0-9a-fA-F]{7,8}", word):
            rows, columns = (int(word, 16) >> 24 & 31) * 16, (int(word, 16) >> 17 & 63) * 8
            if rows in (32, 64, 128, 256) and 0 < columns <= 256:
                return product._replace(opcode=f"{product.opcode}.{rows}x{columns}")
    return product
