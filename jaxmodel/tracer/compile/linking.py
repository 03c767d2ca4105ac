"""Joins a kernel to the functions that it calls, where they were compiled apart, as with `-rdc` or by CMake.

Each has a section of its own, with gaps for the addresses that the driver fills in. The result is the listing that
whole-program compilation gives: the kernel from address 0, then its functions, reached by relative calls.
"""

import re
from collections.abc import Callable
from itertools import accumulate

from jaxmodel.tracer.compile.cubin import Cubin, Kernel, Relocation, Symbol

FIRST_FUNCTION = 0x1000  # a pointer to a function is this, plus its offset among all the functions of its cubin
_TEXT = ".text."
_INSTRUCTION = re.compile(r"(?m)^(\s*/\*)([0-9a-f]{4,})(\*/.*)$")
_HALF = re.compile(r"32@(lo|hi)\(.*\)")
_CALL = re.compile(r"CALL\.ABS(\S*)\s+(`\(.*\)|U?R\d+)")


def functions(cubin: Cubin) -> list[str]:
    """The sections of code that are no kernel's."""
    return [name for name in cubin.sections if name.startswith(_TEXT) and name.removeprefix(_TEXT) not in cubin.kernels]


def function_pointer(cubin: Cubin, symbol: Symbol) -> int | None:
    """The same in every kernel. None for any other symbol."""
    if symbol.section not in (apart := functions(cubin)):
        return None
    return FIRST_FUNCTION + sum(map(cubin.size, apart[: apart.index(symbol.section)])) + symbol.offset


def sections(cubin: Cubin, kernel: Kernel, has_pointers: bool = False) -> list[str]:
    """The kernel's own, and then those that it can reach: all of them, if it calls through pointers."""
    reached, apart = [_TEXT + kernel.name], functions(cubin)
    if has_pointers:
        return reached + apart
    for section in reached:
        called = {relocation.symbol.section for relocation in cubin.relocations(section)}
        reached += [name for name in apart if name in called and name not in reached]
    return reached


def calls_pointers(cubin: Cubin, listing: str) -> bool:
    return bool(functions(cubin)) and any(found[2][0] != "`" for found in _CALL.finditer(listing))


def joined(cubin: Cubin, listings: dict[str, str], address_of: Callable[[Symbol], int]) -> str:
    """`listings` holds the text of each section, in order. `address_of` places variables and the driver's functions."""
    starts = dict(zip(listings, accumulate(map(cubin.size, listings), initial=0), strict=False))
    pointer_origin = (cubin.size(next(iter(listings))) - FIRST_FUNCTION) % 2**32
    has_pointers = any(calls_pointers(cubin, listing) for listing in listings.values())

    def filled(text: str, gap: Relocation) -> str:
        symbol = gap.symbol
        inside = symbol.section in starts and ("CALL" in text or "@srel" in text)  # a call, or where it returns to
        address = gap.addend + (starts[symbol.section] + symbol.offset if inside else address_of(symbol))
        text = _CALL.sub(rf"CALL.{'REL' if inside else 'ABS'}\1 {address:#x}", text)
        return _HALF.sub(lambda half: hex(address >> 32 * (half[1] == "hi") & 0xFFFFFFFF), text)

    def placed(section: str) -> str:
        start, gaps = starts[section], {gap.offset: gap for gap in cubin.relocations(section)}

        def instruction(found: re.Match) -> str:
            offset, text = int(found[2], 16), found[3].replace("RET.ABS", "RET.REL")
            if offset in gaps:
                text = filled(text, gaps[offset])
            elif has_pointers:
                text = _CALL.sub(rf"CALL.REL\1 \2 {pointer_origin:#x}", text)
            return f"{found[1]}{start + offset:04x}{text}"

        return _INSTRUCTION.sub(instruction, listings[section]) if start or gaps or has_pointers else listings[section]

    return "\n".join(map(placed, listings))
