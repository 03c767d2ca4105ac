"""Files as streams of whole lines, whatever their compression."""

import gzip
import io
import lzma
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import xxhash

from ..errors import InputError
from . import limits

BUFFER_BYTES = 4 << 20
COMPRESSED = (".xz", ".gz")


class CutShort(InputError):
    """The file ends early. `partial` reads what came before."""

    def __init__(self, source: str, where: str) -> None:
        super().__init__(source, where)

    def __str__(self) -> str:
        return "{}: the trace is cut short {}; copy or trace it again, or pass --partial".format(*self.args)


@contextmanager
def opened(path: Path, source: str) -> Iterator[io.BufferedIOBase]:
    """The decompressed bytes of a file. Faults in reading them become InputError."""
    try:
        with open(path, "rb") as file:
            magic = file.peek(6)
            if magic.startswith(b"\xfd7zXZ"):
                stream: io.BufferedIOBase = lzma.LZMAFile(file)
            else:
                stream = gzip.GzipFile(fileobj=file) if magic.startswith(b"\x1f\x8b") else file
            with stream:
                yield stream
    except EOFError:
        raise CutShort(source, "inside its compressed stream") from None
    except (lzma.LZMAError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{source}: the compressed stream is damaged ({error}); copy it again") from None
    except OSError as error:
        raise InputError(f"{source}: cannot be read: {error.strerror}") from None


def short_lines(stream: io.BufferedIOBase, source: str) -> Iterator[bytes]:
    """Line by line, for headers and lists."""
    for number, line in enumerate(iter(lambda: stream.readline(limits.LINE_BYTES + 1), b""), 1):
        if len(line) > limits.LINE_BYTES:
            raise InputError(f"{source}:{number}: {TOO_LONG}")
        yield line.removeprefix(BOM_UTF8) if number == 1 else line


TOO_LONG = f"the line is over {limits.LINE_BYTES:,} bytes long, which is the limit; is this a trace?"


def buffers(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """A few megabytes at a time, each ending with a line. Only a last or overlong line lacks its newline."""
    parts: list[bytes | memoryview] = []
    size = 0
    try:
        while part := stream.read1(BUFFER_BYTES):
            size += len(part)
            if size >= BUFFER_BYTES:
                end = part.rfind(b"\n") + 1
                if end or size > BUFFER_BYTES + limits.LINE_BYTES:
                    end = end or len(part)
                    yield b"".join([*parts, memoryview(part)[:end]])
                    parts, part, size = [], part[end:], len(part) - end
            parts.append(part)
    except EOFError:
        rest = b"".join(parts)
        if end := rest.rfind(b"\n") + 1:
            yield rest[:end]
        raise
    if size:
        yield b"".join(parts)


def digest(paths: tuple[Path, ...], options: object) -> str:
    """A hash of some files' bytes, and of the options with which they are read."""
    state = xxhash.xxh3_128(repr(options).encode())
    for path in paths:
        try:
            with open(path, "rb") as file:
                while data := file.read(1 << 20):
                    state.update(data)
                state.update(str(file.tell()).encode())
        except OSError as error:
            raise InputError(f"{path}: cannot be read: {error.strerror}") from None
    return state.hexdigest()
