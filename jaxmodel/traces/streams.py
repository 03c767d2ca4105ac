"""Files as streams of whole lines, whatever their compression."""

import gzip
import io
import lzma
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import xxhash

from jaxmodel.errors import InputError
from jaxmodel.traces import limits
from jaxmodel.traces.places import Place

BUFFER_BYTES = 4 << 20
PART_BYTES = 1 << 18
TOO_LONG = f"the line is over {limits.LINE_BYTES:,} bytes long, which is the limit; is this a trace?"

_COMPRESSIONS: dict[bytes, Callable] = {b"\xfd7zXZ": lzma.open, b"\x1f\x8b": gzip.open}


class CutShort(InputError):
    """The file ends early. `partial` reads what came before."""

    def __init__(self, source: str, where: str) -> None:
        super().__init__(source, where)

    def __str__(self) -> str:
        return "{}: the trace is cut short {}; copy or trace it again, or pass --partial".format(*self.args)


@contextmanager
def opened(place: Place) -> Iterator[io.BufferedIOBase]:
    """The decompressed bytes of a file. Faults in reading them become InputError."""
    source = place.name
    try:
        with open(place.path, "rb") as file:
            if not file.seekable():
                raise InputError(f"{source}: a trace is read more than once, so cannot be a pipe; save it to a file")
            magic = file.peek(6)
            unpack = next((unpack for start, unpack in _COMPRESSIONS.items() if magic.startswith(start)), nullcontext)
            with unpack(file) as stream:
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


def first_bytes(place: Place) -> bytes:
    """Enough to tell the format by."""
    with opened(place) as stream:
        return stream.read1(4096).removeprefix(BOM_UTF8).lstrip()


def text_lines(place: Place) -> Iterator[str]:
    with opened(place) as stream:
        for line in short_lines(stream, place.name):
            yield line.decode(errors="replace").strip()


def whole_text(place: Place, most: int) -> str:
    with opened(place) as stream:
        data = stream.read(most + 1)
    if len(data) > most:
        raise InputError(f"{place.name}: the file is over {most >> 20} MiB, which is the limit")
    return data.decode("utf-8-sig", errors="replace")


def parts(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """The bytes as they come, so that none is lost where a compressed stream breaks off."""
    return iter(partial(stream.read1, PART_BYTES), b"")


def buffers(pieces: Iterable[bytes]) -> Iterator[memoryview]:
    """A few megabytes of whole lines at a time. A last or overlong line that lacks its newline comes on its own.

    Each is overwritten by the next: fresh memory would cost as much as decompressing does.
    """
    held, size, whole = memoryview(bytearray()), 0, 0
    try:
        for piece in pieces:
            if size + len(piece) > len(held):
                held, earlier = memoryview(bytearray(max(2 * size, size + len(piece)))), held
                held[:size] = earlier[:size]
            held[size : size + len(piece)] = piece
            whole = size + end if (end := piece.rfind(b"\n") + 1) else whole
            size += len(piece)
            if size >= BUFFER_BYTES and (end := whole or size * (size > limits.LINE_BYTES)):
                yield held[:end]
                held[: size - end], size, whole = held[end:size], size - end, 0
    except EOFError:
        yield from filter(len, [held[:whole]])
        raise
    yield from filter(len, [held[:whole], held[whole:size]])


def digest(places: tuple[Place, ...], options: object) -> str:
    """A hash of some files' bytes, and of the options with which they are read."""
    state = xxhash.xxh3_128(ascii(options).encode())
    for place in places:
        try:
            with open(place.path, "rb") as file:
                while data := file.read(PART_BYTES):
                    state.update(data)
                state.update(str(file.tell()).encode())
        except OSError as error:
            raise InputError(f"{place.name}: cannot be read: {error.strerror}") from None
    return state.hexdigest()
