"""A trace held in memory, compressed, so that it is cheap to keep and to send to another process."""

from collections.abc import Iterable, Iterator
from dataclasses import astuple
from functools import partial

import pyarrow as pa
import xxhash

from jaxmodel.traces.schema import Chunk, Launch, Trace

Packed = tuple[tuple[bytes, ...], ...]


def pack(chunks: Iterable[Chunk]) -> Packed:
    return tuple(
        tuple(map(_compress, (chunk.code, chunk.warps, chunk.steps, chunk.addresses, chunk.patterns)))
        for chunk in chunks
    )


def to_trace(packed: Packed, launch: Launch, source: str, sampled: bool) -> Trace:
    size = sum(len(table) for chunk in packed for table in chunk)
    digest = partial(_digest, packed, repr((astuple(launch), sampled)))
    return Trace(launch, source, partial(_chunks, packed), digest, size, sampled, application=source)


def _compress(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    options = pa.ipc.IpcWriteOptions(compression="zstd", use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def _chunks(packed: Packed) -> Iterator[Chunk]:
    for tables in packed:
        code, warps, steps, addresses, patterns = (pa.ipc.open_stream(table).read_next_batch() for table in tables)
        yield Chunk(code, warps, steps, addresses, patterns)


def _digest(packed: Packed, header: str) -> str:
    digest = xxhash.xxh3_128(header.encode())
    for chunk in packed:
        for table in chunk:
            digest.update(table)
    return digest.hexdigest()
