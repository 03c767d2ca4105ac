"""What a cubin says of a kernel beside its instructions: parameters, resources, constants and variables."""

import io
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.traces.architectures import ARCHITECTURES

# Attributes in the .nv.info sections, which `nvdisasm` prints as EIATTR_...
_MAX_THREADS, _REQNTID, _FRAME_SIZE, _MIN_STACK_SIZE, _REGCOUNT = 0x05, 0x10, 0x11, 0x12, 0x2F
_PARAM_CBANK, _KPARAM_INFO, _KPARAM_INFO_V2, _CTA_PER_CLUSTER = 0x0A, 0x17, 0x45, 0x3D
_ENTRY = 0x10  # in a symbol's st_other
_VIRTUAL_VERSION = 26  # its byte in .note.nv.cuinfo
_SYMBOL = struct.Struct("<IBBHQQ")


class Symbol(NamedTuple):
    name: str
    section: str  # empty if the driver supplies it, as `vprintf`
    offset: int
    size: int
    entry: bool


class Relocation(NamedTuple):
    """The 64 bits at `offset` in `section` are the address of `symbol`, plus `addend`."""

    section: str
    offset: int
    symbol: Symbol
    addend: int


@dataclass(frozen=True)
class Kernel:
    name: str
    symbol: int
    version: int  # 86 for sm_86
    registers: int
    shared_bytes: int  # static, without the reserve
    stack_bytes: int
    parameters_start: int  # in constant bank 0; the first lies further on if it is aligned widely
    parameters: tuple[tuple[int, int], ...]  # offset in constant bank 0, and size
    exact_block: tuple[int, ...] | None
    largest_block: tuple[int, ...] | None
    cluster: tuple[int, ...] | None  # its blocks along x, y and z, if the code fixes them


class Cubin:
    def __init__(self, content: bytes) -> None:
        from elftools.elf.elffile import ELFFile

        elf = ELFFile(io.BytesIO(content))
        if elf["e_machine"] != "EM_CUDA":
            raise ValueError("it is a program for the host; use `jaxmodel run`, or give the kernel's source")
        # The SM version moved up a byte with ABI version 8.
        self.version = elf["e_flags"] >> (8 if elf["e_ident"]["EI_ABIVERSION"] >= 8 else 0) & 0xFF
        if self.version not in ARCHITECTURES:
            known = f"sm_{min(ARCHITECTURES)} to sm_{max(ARCHITECTURES)}"
            raise ValueError(f"it is for sm_{self.version}; compile for one of {known}, or give the source or PTX")
        if elf["e_type"] != "ET_EXEC":
            raise ValueError("it is relocatable code; link it with nvcc -dlink, or compile without -rdc")
        sections: list[Any] = list(elf.iter_sections())
        self.sections = {section.name: section for section in sections}
        table = self.sections[".symtab"]
        self.symbols = [
            Symbol(table.stringtable.get_string(name), sections[home].name, offset, size, bool(other & _ENTRY))
            for name, _, other, home, offset, size in _SYMBOL.iter_unpack(table.data())
        ]
        self.kernels = {symbol.name: index for index, symbol in enumerate(self.symbols) if symbol.entry}
        # What the source was compiled for: in a note since ABI version 8, and before that among the flags.
        note = self.data(".note.nv.cuinfo")
        self.virtual_version = (note[_VIRTUAL_VERSION] if note else elf["e_flags"] >> 16 & 0xFF) or self.version

    def size(self, section: str) -> int:
        return self.sections[section]["sh_size"] if section in self.sections else 0

    def data(self, section: str) -> bytes:
        """Empty for a section that is absent, or holds only zeros."""
        found = self.sections.get(section)
        return found.data() if found and found["sh_type"] != "SHT_NOBITS" else b""

    def relocations(self, section: str) -> Iterator[Relocation]:
        content = self.data(section)
        for table in filter(None, (self.sections.get(".rela" + section), self.sections.get(".rel" + section))):
            for entry in table.iter_relocations():
                offset = entry["r_offset"]
                in_place = 0 if section.startswith(".text.") else struct.unpack_from("<q", content, offset)[0]
                addend = entry["r_addend"] if entry.is_RELA() else in_place
                yield Relocation(section, offset, self.symbols[entry["r_info_sym"]], addend)

    def kernel(self, name: str) -> Kernel:
        index, module, own = self.kernels[name], self._attributes(".nv.info"), self._attributes(f".nv.info.{name}")

        def figure(attribute: int) -> int:
            values = dict(struct.unpack("<Ii", value) for value in module[attribute])
            return values.get(index, 0)

        def shape(attribute: int) -> tuple[int, ...] | None:
            return struct.unpack("<3I", own[attribute][0]) if own[attribute] else None

        start = struct.unpack("<IHH", own[_PARAM_CBANK][0])[1] if own[_PARAM_CBANK] else 0
        parameters = sorted(
            (ordinal, start + offset, packed >> 18 if attribute == _KPARAM_INFO else packed & 0xFFFF)
            for attribute in (_KPARAM_INFO, _KPARAM_INFO_V2)
            for _, ordinal, offset, packed in (struct.unpack("<IHHI", value) for value in own[attribute])
        )
        return Kernel(
            name=name,
            symbol=index,
            version=self.version,
            registers=figure(_REGCOUNT),
            shared_bytes=max(self.size(f".nv.shared.{name}") - ARCHITECTURES[self.version].first_shared, 0),
            stack_bytes=max(figure(_MIN_STACK_SIZE), figure(_FRAME_SIZE)),
            parameters_start=start,
            parameters=tuple((offset, size) for _, offset, size in parameters),
            exact_block=shape(_REQNTID),
            largest_block=shape(_MAX_THREADS),
            cluster=shape(_CTA_PER_CLUSTER),
        )

    def _attributes(self, section: str) -> dict[int, list[bytes]]:
        """Records are a format, an attribute and 16 bits: in format 4, the length of a value that follows."""
        data, position, found = self.data(section), 0, defaultdict(list)
        while position < len(data):
            form, attribute, length = struct.unpack_from("<BBH", data, position)
            position += 4
            if form == 4:
                found[attribute].append(data[position : position + length])
                position += length
        return found


@lru_cache(maxsize=2)
def read(content: bytes, source: str) -> Cubin:
    from elftools.common.exceptions import ELFError

    try:
        return Cubin(content)
    except (ELFError, KeyError, IndexError, OverflowError, struct.error):
        raise InputError(f"{source}: is a damaged cubin; compile it again") from None
    except ValueError as error:
        raise InputError(f"{source}: is no cubin that the tracer runs: {error}") from None
