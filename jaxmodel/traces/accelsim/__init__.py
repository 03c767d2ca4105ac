"""Traces from Accel-Sim's tracer, in all its versions."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

from ...errors import InputError
from .. import streams
from ..options import Options
from ..rows import chunked
from ..schema import Chunk, Trace
from .decoder import Decoder
from .grouped import GroupedReader
from .header import Header, read_header


def recognises(start: bytes) -> bool:
    return start.startswith((b"-kernel", b"-grid", b"-block"))


def open_file(path: Path, source: str, options: Options) -> list[Trace]:
    with streams.opened(path, source) as stream:
        header, _ = read_header(streams.short_lines(stream, source), source)
    chunks = partial(_chunks, path, source, header, options.partial)
    digest = partial(streams.digest, (path,), options.partial)
    return [Trace(header.launch, source, chunks, digest, path.stat().st_size, sampled=options.partial)]


def _chunks(path: Path, source: str, header: Header, partial: bool) -> Iterator[Chunk]:
    decoder = Decoder(header)
    with streams.opened(path, source) as stream:
        for _ in islice(streams.short_lines(stream, source), header.lines):
            pass
        reader = GroupedReader(decoder, source, prefix=4 if header.version < 3 else 0)
        chunks = chunked(reader.read(streams.buffers(stream), partial), decoder.code, source)
        if (first := next(chunks, None)) is None:
            raise InputError(f"{source}: the trace holds no whole block with an instruction; trace the kernel again")
        yield from chain([first], chunks)
