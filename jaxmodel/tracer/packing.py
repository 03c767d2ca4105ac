"""A recorded trace, compressed, so that it is cheap to keep and to send to another process."""

import os
import tempfile
import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import xxhash
from loky.backend import reduction

from jaxmodel.disk_cache import key_of
from jaxmodel.traces.arrays import to_batch, to_numpy
from jaxmodel.traces.meetings import MEETING, moved_to_shared
from jaxmodel.traces.schema import ADDRESSES, PATTERNS, Chunk, Launch, Trace

BYTES_IN_MEMORY = 64 << 20
_FEW_ROWS = 256  # are not worth compressing, which takes time for each column
_READING = pa.ipc.IpcReadOptions(use_threads=False)


class Store:
    """Compressed tables, with equal ones as one. They move to a temporary file once they outgrow BYTES_IN_MEMORY."""

    def __init__(self) -> None:
        self.size = 0
        self.small_grids: dict[Hashable, Packed] = {}  # by their code, and a digest of what they recorded
        self._file, self._lock = tempfile.SpooledTemporaryFile(BYTES_IN_MEMORY), threading.Lock()  # noqa: SIM115
        self._starts: dict[bytes, int] = {}  # by digest
        weakref.finalize(self, self._file.close)

    def keep(self, content: bytes) -> "Table":
        if (digest := xxhash.xxh3_128_digest(content)) not in self._starts:
            with self._lock:
                self._file.seek(self.size)
                self._file.write(content)
            self._starts[digest], self.size = self.size, self.size + len(content)
        return Table(digest, len(content), self._starts[digest], self)

    def read(self, start: int, size: int) -> bytes:
        with self._lock:
            self._file.seek(start)
            return self._file.read(size)

    def path(self) -> str | None:
        """By which other processes can read the file, once there is one."""
        if self.size <= BYTES_IN_MEMORY:
            return None
        self._file.flush()
        return f"/proc/{os.getpid()}/fd/{self._file.fileno()}"


@dataclass(frozen=True, slots=True)
class Table:
    """One table of a chunk. `home` is its store, the path of that store's file, or its content."""

    digest: bytes
    size: int
    start: int
    home: Store | str | bytes

    def content(self) -> bytes:
        if isinstance(self.home, str):
            with open(self.home, "rb") as file:
                return os.pread(file.fileno(), self.size, self.start)
        return self.home if isinstance(self.home, bytes) else self.home.read(self.start, self.size)

    def __reduce__(self) -> tuple:
        return Table, (self.digest, self.size, 0, self.content())


def _for_a_local_worker(table: Table) -> tuple:
    """It reads a large trace from the file, chunk by chunk. Any other process gets the content."""
    path = table.home.path() if isinstance(table.home, Store) else None
    return (Table, (table.digest, table.size, table.start, path)) if path else table.__reduce__()


reduction.register(Table, _for_a_local_worker)

Packed = tuple[tuple[Table, ...], ...]


def pack(chunks: Iterable[Chunk], store: Store) -> Packed:
    return tuple(tuple(store.keep(_compress(table)) for table in _tables(_with_copies_apart(c))) for c in chunks)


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
    tables = [table for chunk in packed for table in chunk]
    digest = partial(str, key_of(launch, sampled, b"".join(table.digest for table in tables)))
    return Trace(launch, source, partial(_chunks, packed), digest, sum(t.size for t in tables), sampled=sampled)


def _compress(batch: pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    codec = "zstd" if batch.schema == PATTERNS else "lz4"  # which is quicker, but finds only repeats
    options = pa.ipc.IpcWriteOptions(compression=codec if batch.num_rows > _FEW_ROWS else None, use_threads=False)
    with pa.ipc.new_stream(sink, batch.schema, options=options) as writer:
        writer.write_batch(batch)
    return sink.getvalue().to_pybytes()


def _chunks(packed: Packed) -> Iterator[Chunk]:
    for tables in packed:
        code, warps, steps, addresses, patterns, shared = (
            pa.ipc.open_stream(table.content(), options=_READING).read_next_batch() for table in tables
        )
        yield Chunk(code, warps, steps, _mapped(addresses, np.cumsum), patterns, shared_addresses=shared)
