"""A trace held in memory, compressed, so that it is cheap to keep and to send to another process."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import astuple
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash

from jaxmodel.traces.arrays import to_batch, to_numpy
from jaxmodel.traces.meetings import MEETING, moved_to_shared
from jaxmodel.traces.schema import ADDRESSES, PATTERNS, Chunk, Launch, Trace

Packed = tuple[tuple[bytes, ...], ...]


def pack(chunks: Iterable[Chunk]) -> Packed:
    return tuple(tuple(map(_compress, _tables(chunk))) for chunk in map(_with_copies_apart, chunks))


def _tables(chunk: Chunk) -> tuple[pa.RecordBatch, ...]:
    """Steps and bases never repeat, but their differences do, and those compress several times as fast."""
    addresses = _mapped(chunk.addresses, lambda column: np.ediff1d(column, to_begin=column[:1]))
    return chunk.code, chunk.warps, chunk.steps, addresses, chunk.patterns, chunk.shared_addresses


def _mapped(addresses: pa.RecordBatch, function: Callable[[np.ndarray], np.ndarray]) -> pa.RecordBatch:
    step, base, pattern = map(to_numpy, addresses.columns)
    return to_batch(ADDRESSES, function(step), function(base), pattern)


def _with_copies_apart(chunk: Chunk) -> Chunk:
    """The engine's further rows of addresses: the offsets in shared memory that an async copy writes, and barriers."""
    is_copy = np.array([opcode.startswith("LDGSTS") for opcode in chunk.code["opcode"].to_pylist()])
    step, base, _ = map(to_numpy, chunk.addresses.columns)
    shared = base >= MEETING
    if is_copy.any():
        shared |= is_copy[to_numpy(chunk.steps["code"])[step]] & (base >> 32 == 0)
    return moved_to_shared(chunk, shared)


def to_trace(packed: Packed, launch: Launch, source: str, sampled: bool) -> Trace:
    size = sum(len(table) for chunk in packed for table in chunk)
    digest = partial(_digest, packed, repr((astuple(launch), sampled)))
    return Trace(launch, source, partial(_chunks, packed), digest, size, sampled=sampled)


def _compress(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    codec = "zstd" if batch.schema == PATTERNS else "lz4"  # which is quicker, but finds only repeats
    options = pa.ipc.IpcWriteOptions(compression=codec, use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def _chunks(packed: Packed) -> Iterator[Chunk]:
    for tables in packed:
        code, warps, steps, addresses, patterns, shared = (
            pa.ipc.open_stream(table).read_next_batch() for table in tables
        )
        yield Chunk(code, warps, steps, _mapped(addresses, np.cumsum), patterns, shared_addresses=shared)


def _digest(packed: Packed, header: str) -> str:
    digest = xxhash.xxh3_128(header.encode())
    for chunk in packed:
        for table in chunk:
            digest.update(table)
    return digest.hexdigest()
