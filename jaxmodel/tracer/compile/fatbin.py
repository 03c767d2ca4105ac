"""The code that a program carries for several GPUs, and the part of it that one GPU runs."""

import struct
from collections.abc import Iterator
from typing import NamedTuple

import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.tracer.compile import cubin
from jaxmodel.tracer.compile.assembler import Module, assemble
from jaxmodel.traces.architectures import ARCHITECTURES, Architecture

MAGIC = b"\x50\xed\x55\xba"
HEADER = struct.Struct("<4s2xHQ")  # the magic, this header's size, and the bytes that follow it
LARGEST_ENTRY = 1 << 30

# Kind; bytes of the header, of the body, and of compressed data in the body; version; flags; bytes when unpacked.
_ENTRY = struct.Struct("<H2xIQI8xI8xQ8xQ")
_PTX, _CUBIN = 1, 2
_CODECS = {0x2000: "lz4_raw", 0x8000: "zstd"}
_ONE_ARCHITECTURE = 0x100000  # as sm_90a


class Entry(NamedTuple):
    kind: int
    version: int  # 86 for sm_86 or compute_86
    flags: int
    body: memoryview
    size: int

    def content(self) -> bytes:
        codec = next((name for flag, name in _CODECS.items() if self.flags & flag), None)
        if codec and self.size > LARGEST_ENTRY:
            raise ValueError
        return pa.decompress(self.body, self.size, codec, asbytes=True) if codec else bytes(self.body)


def module(content: bytes, architecture: Architecture, source: str) -> Module | None:
    """As the driver chooses: the latest machine code that the GPU runs, or else the latest PTX, assembled for it.

    PTX for a later GPU is the last resort. None if there is no code at all.
    """
    try:
        entries = sorted(_entries(content), key=lambda entry: entry.version, reverse=True)
        if not entries:
            return None
        if native := next((entry for entry in entries if _runs(entry, architecture)), None):
            binary = native.content()
            return Module(source, binary, ptx_version=cubin.read(binary, source).virtual_version)
        texts = [entry for entry in entries if entry.kind == _PTX]
        chosen = next((entry for entry in texts if entry.version <= architecture.version), texts[-1] if texts else None)
        ptx = chosen.content().rstrip(b"\0").decode(errors="replace") if chosen else ""
    except InputError:
        raise
    except (struct.error, OSError, ValueError):
        raise InputError(f"{source}: its device code is damaged; build it again") from None
    if not chosen:
        built = ", ".join(f"sm_{version}" for version in sorted({entry.version for entry in entries}))
        raise InputError(
            f"{source}: has machine code for {built} and no PTX; "
            f"build it with -arch=sm_{architecture.version}, or choose another --gpu"
        )
    return Module(source, assemble(ptx, architecture, source, ptx_lines=False), ptx, ptx_version=chosen.version)


def _runs(entry: Entry, architecture: Architecture) -> bool:
    if entry.kind != _CUBIN or entry.version not in ARCHITECTURES:
        return False
    return (
        entry.version == architecture.version if entry.flags & _ONE_ARCHITECTURE else architecture.runs(entry.version)
    )


def _entries(content: bytes) -> Iterator[Entry]:
    magic, position, size = HEADER.unpack_from(content)
    end = position + size
    if magic != MAGIC or end > len(content):
        raise ValueError
    while position < end:
        kind, header, body, compressed, version, flags, unpacked = _ENTRY.unpack_from(content, position)
        if header < _ENTRY.size:
            raise ValueError
        position += header
        if kind in (_PTX, _CUBIN):
            yield Entry(kind, version, flags, memoryview(content)[position:][: compressed or body], unpacked)
        position += body
