"""Accel-Sim 2.0's `.tracez`: each warp's lines in zstd frames, and an index of blocks at the end."""

import io
import shutil
import struct
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from typing import IO

import zstandard

from jaxmodel.errors import InputError
from jaxmodel.traces import limits, streams
from jaxmodel.traces.accelsim.header import Header

_DICTIONARY_BYTES = 64 << 20


class _Cursor:
    """A position in a file that others read too."""

    def __init__(self, file: IO[bytes], position: int, end: int) -> None:
        self.file, self.position, self.end = file, position, end

    def read(self, size: int, most: int = limits.BLOCK_BYTES) -> bytes:
        if size > most or not 0 <= self.position <= self.end - size:
            raise struct.error
        self.file.seek(self.position)
        self.position += size
        return self.file.read(size)

    def unpack(self, layout: str) -> tuple[int, ...]:
        return struct.unpack(layout, self.read(struct.calcsize(layout)))


def grouped_text(stream: io.BufferedIOBase, header: Header, source: str) -> Iterator[bytes]:
    """The same trace as the text of a grouped one, in pieces."""
    with ExitStack() as stack:
        if isinstance(stream, io.BufferedReader):
            file: IO[bytes] = stream
        else:  # compressed once more, so that seeking would be slow
            file = stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(stream, file)
        try:
            yield from _blocks(file, header)
        except (struct.error, zstandard.ZstdError):
            raise InputError(f"{source}: the .tracez file is cut short or damaged; copy or trace it again") from None


def _blocks(file: IO[bytes], header: Header) -> Iterator[bytes]:
    size = file.seek(0, io.SEEK_END)
    index = _Cursor(file, _Cursor(file, size - 8, size).unpack("<Q")[0], size - 8)
    data = _Cursor(file, header.size + 1, min(index.position, size))
    dictionary = data.read(data.unpack("<II")[0], _DICTIONARY_BYTES)
    zstd = zstandard.ZstdDecompressor(zstandard.ZstdCompressionDict(dictionary) if dictionary else None)
    for _ in range(index.unpack("<I")[0]):
        x, y, z, *_, rank, warps = index.unpack("<11I")
        yield b"#BEGIN_TB\nthread block = %d,%d,%d\ncluster rank = %d\n" % (x, y, z, rank)
        for warp in range(warps):
            instructions, frames, data.position = index.unpack("<IIQ")
            index.position += 4 * frames
            yield b"warp = %d\ninsts = %d\n" % (warp, instructions)
            if frames and data.unpack("<II") != (instructions, frames):
                raise struct.error
            for _ in range(frames):
                reader = zstd.stream_reader(data.read(*data.unpack("<I")))
                while text := reader.read(streams.PART_BYTES):
                    yield text
                yield b"\n"
        yield b"#END_TB\n"
    if index.position != index.end:
        raise struct.error
