"""Machine code as `nvdisasm` prints it, parsed."""

import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import isnan
from pathlib import Path
from typing import NamedTuple, TypeVar

from jaxmodel.errors import InputError
from jaxmodel.tracer.compile import linking, source_text, toolkit
from jaxmodel.tracer.compile.assembler import Module, has_source_lines
from jaxmodel.tracer.compile.cubin import Kernel, Symbol, read

T = TypeVar("T")

INSTRUCTION_BYTES = 16
ZERO = -1  # the number of RZ, URZ, PT and UPT
WHOLE_BYTES = 1 << 20  # of a cubin, which take nvdisasm as long as it takes to start

_requests: Counter[int] = Counter()  # by cubin

_LINE = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+(?:@(\S+)\s+)?([\w.]+)\s*(.*?)\s*(?:\(\*.*\*\))?\s*;")
_PLACE = re.compile(r'\s*//## File "(.*?)", line (\d+)')
_LIBRARY = re.compile(
    r"__nv_nvrtc_|^/usr/(local/)?include/|^/usr/lib/gcc/|/(cu13|cuda[\w.-]*|[\w-]+-linux)/(bin/+\.\./+)?include/"
)
_LABEL = re.compile(r"`\((.*?)\)")
_REGISTER = re.compile(r"([-~!]?)(\|?)(U?[RP]|B)(\d+|Z|T)\|?((?:\.\w+)*)\|?")
_BRACKETS = re.compile(r"([-~]?)(\|?)(?:c\[(\w+)\]\s*|desc\[\w+\]|(gdesc))?\[(.*)\]\|?((?:\.\w+)*)")
_REAL = re.compile(r"[-+]?(?:\d[\d.]*(?:e[-+]\d+)?|INF|[QS]NAN)")


@dataclass(frozen=True, slots=True)
class Operand:
    kind: str  # R, UR, P, UP, B, bits, real, constant, address, gdesc, or name
    number: int = 0  # a register's number; the bits, also of a NaN; an offset in memory
    negated: bool = False  # written -x
    inverted: bool = False  # written ~x or !x
    absolute: bool = False
    suffix: str = ""  # H0_H0, 64, tnspB; all of a name
    real: float = 0.0
    bank: int = 0
    terms: tuple["Operand", ...] = ()  # the registers that an address adds


class Control(NamedTuple):
    """What the compiler tells the scheduler, in bits 105 to 125 of each instruction."""

    stall: int = 0  # cycles before the warp's next instruction may issue
    yields: bool = False  # the scheduler should turn to another warp
    write_scoreboard: int = -1  # held until the result is written; -1 for none
    read_scoreboard: int = -1  # held until the sources have been read
    wait_mask: int = 0  # the scoreboards that must be free before it issues
    reuse: int = 0  # the source slots whose registers stay in the operand cache

    @staticmethod
    def of(code: bytes, pc: int) -> "Control":
        bits = int.from_bytes(code[pc + 13 : pc + INSTRUCTION_BYTES], "little") >> 1
        written, read = (-1 if board == 7 else board for board in (bits >> 5 & 7, bits >> 8 & 7))
        return Control(bits & 15, not bits & 16, written, read, bits >> 11 & 63, bits >> 17 & 15)


@dataclass(slots=True)
class Instruction:
    pc: int
    opcode: str
    guard: Operand | None
    operands: list[Operand]
    file: str
    line: int
    control: Control = field(default_factory=Control)
    text: str = ""  # of its source line
    name: str = field(init=False)
    modifiers: list[str] = field(init=False)
    values: list[Operand] = field(init=False)  # all but the predicates: the destination, then the sources
    results: list[Operand] = field(init=False)  # predicates that come before the sources
    conditions: list[Operand] = field(init=False)  # and those that come after

    def __post_init__(self) -> None:
        self.name, *self.modifiers = self.opcode.split(".")
        places = [place for place, operand in enumerate(self.operands) if operand.kind not in ("P", "UP")]
        end = places[-1] + 1 if places else 0
        self.values = [self.operands[place] for place in places]
        self.results = [operand for operand in self.operands[:end] if operand.kind in ("P", "UP")]
        self.conditions = self.operands[end:]

    def __contains__(self, modifier: str) -> bool:
        return modifier in self.modifiers

    def pick(self, choices: dict[str, T], default: T) -> T:
        """What `choices` gives for the first modifier that it knows."""
        return next((choices[modifier] for modifier in self.modifiers if modifier in choices), default)


def disassemble(module: Module, kernel: Kernel, address_of: Callable[[Symbol], int]) -> list[Instruction]:
    """The kernel, and then the functions that it calls. `address_of` is the loader's."""
    binary = read(module.cubin, module.source)
    listings = _sections(module, linking.sections(binary, kernel))
    if any(linking.calls_pointers(binary, listing) for listing in listings.values()):
        listings = _sections(module, linking.sections(binary, kernel, has_pointers=True))
    if any("SR_LMEMHIOFF" in listing for listing in listings.values()) or ".debug_info" in binary.sections:
        raise InputError(f"{module.source}: is a debug build, whose time says little; compile it without -G")
    code = b"".join(map(binary.data, listings))
    instructions = parse(linking.joined(binary, listings, address_of), module.source, code)
    own = module.text or ("" if has_source_lines(module.ptx) else module.ptx)
    texts = source_text.texts({(i.file, i.line) for i in instructions}, {module.source: own})
    for instruction in instructions:
        instruction.text = texts[instruction.file, instruction.line]
    return instructions


def _sections(module: Module, names: list[str]) -> dict[str, str]:
    """Kernels are disassembled one by one until that has cost as much as the whole cubin would have."""
    only: tuple[str, ...] = ()
    _requests[hash(module.cubin)] += 1
    if len(module.cubin) > WHOLE_BYTES * _requests[hash(module.cubin)]:
        symbols = enumerate(read(module.cubin, module.source).symbols)
        only = "-fun", ",".join(str(index) for index, symbol in symbols if f".text.{symbol.name}" in names)
    ptx_lines = module.ptx and not has_source_lines(module.ptx)
    listing = _listing(module.cubin, ("-gp" if ptx_lines else "-gi", *only))
    found = {name: listing.partition(f".section\t{name},")[2].partition(".section\t")[0] for name in names}
    if not all(found.values()):
        raise InputError(f"{module.source}: nvdisasm cannot read the kernel's code; compile it again")
    return found


@lru_cache(maxsize=2)
def _listing(cubin: bytes, options: tuple[str, ...]) -> str:
    def run() -> bytes:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "program.cubin").write_bytes(cubin)
            result = toolkit.run("nvdisasm", "-c", "--no-dataflow", *options, "program.cubin", folder=folder)
            return b"" if result.returncode else result.stdout.encode()

    return toolkit.remembered(run, "nvdisasm", cubin, options).decode()


def parse(listing: str, source: str, code: bytes = b"") -> list[Instruction]:
    """`code` holds the instructions' bytes. Inlined code is placed at its innermost line outside CUDA's own headers."""
    labels: dict[str, int] = {}
    rows: list[tuple[re.Match, tuple[str, int]]] = []
    chain: list[tuple[str, int]] = []
    own, place = "", ("", 0)  # the kernel's file, which may be such a header itself
    for text in listing.splitlines():
        if found := _LINE.match(text):
            own = own or (chain[-1][0] if chain else "")
            place = next((outer for outer in chain if outer[0] == own or not _LIBRARY.search(outer[0])), place)
            rows.append((found, place))
            chain = []
        elif found := _PLACE.match(text):
            chain.append((found[1], int(found[2])))
        elif text.endswith(":"):
            labels[text[:-1]] = len(rows) * INSTRUCTION_BYTES
    names = {file: source if _is_source(file, source) else file for file in {file for _, (file, _) in rows}}

    def operands(text: str) -> list[Operand]:
        text = _LABEL.sub(lambda label: hex(labels[label[1]]) if label[1] in labels else "external", text)
        return [operand(item) for item in text.replace(".reuse", "").replace("] [", "][").replace(",", " ").split()]

    def instruction(found: re.Match, file: str, line: int) -> Instruction:
        pc, guard = int(found[1], 16), operand(found[2]) if found[2] else None
        listed = operands(found[4])
        if "NAN" in found[4]:  # its bits may be half of a double, or an integer, and the text does not give them
            bits = int.from_bytes(code[pc + 4 : pc + 8], "little")
            listed = [replace(x, number=bits) if isnan(x.real) else x for x in listed]
        return Instruction(pc, found[3], guard, listed, names[file], line, Control.of(code, pc))

    return [instruction(found, *place) for found, place in rows]


def _is_source(file: str, source: str) -> bool:
    """A compiler names the source by a folder of its own, but another file may have the same name too."""
    if Path(file).name != Path(source).name:
        return Path(file).name in ("", ".nv_debug_ptx_txt")
    return not (os.path.isfile(file) and os.path.isfile(source)) or os.path.samefile(file, source)


@lru_cache(maxsize=4096)
def operand(text: str) -> Operand:
    if found := _REGISTER.fullmatch(text):
        sign, bar, kind, number, suffix = found.groups()
        index = int(number) if number.isdigit() else ZERO
        return Operand(kind, index, sign == "-", sign in ("~", "!"), bool(bar), suffix[1:])
    if re.fullmatch(r"-?0x[0-9a-f]+", text):
        return Operand("bits", int(text, 16))
    if _REAL.fullmatch(text):
        return Operand("real", real=float(text.replace("Q", "").replace("S", "")))
    if found := _BRACKETS.fullmatch(text):
        sign, bar, bank, descriptor, inside, suffix = found.groups()
        parts = [operand(part) for part in inside.split("+")]
        return Operand(
            descriptor or ("constant" if bank else "address"),
            sum(part.number for part in parts if part.kind == "bits"),
            negated=sign == "-",
            inverted=sign == "~",
            absolute=bool(bar),
            suffix=suffix[1:],
            bank=int(bank or "0", 16),
            terms=tuple(part for part in parts if part.kind != "bits" and part.number != ZERO),
        )
    return Operand("name", suffix=text)
