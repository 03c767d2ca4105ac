"""Writing traces in their stored form."""

import os
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmodel.errors import InputError
from jaxmodel.files import atomic, job, will_write
from jaxmodel.traces.arrays import to_arrow
from jaxmodel.traces.discover import Source, open_traces
from jaxmodel.traces.parquet import FILES_OF, INDEX, LAUNCHES, NULLABLE, SMALL_ROWS, TABLES, shifted
from jaxmodel.traces.places import note
from jaxmodel.traces.schema import ADDRESSES, STEPS, Trace

# The column that numbers a table's rows through each launch, where other tables refer to them.
_NUMBERED = {"code": STEPS.field("code"), "steps": ADDRESSES.field("step"), "patterns": ADDRESSES.field("pattern")}
_ENCODINGS = {**dict.fromkeys(("launch", "step", "block"), "DELTA_BINARY_PACKED"), "base": "BYTE_STREAM_SPLIT"}
_SETTINGS = {"compression": "zstd", "write_page_checksum": True, "store_schema": False, "write_statistics": False}


@job()
def convert(
    traces: Source | Iterable[Source],
    folder: str | os.PathLike,
    *,
    progress: Callable[[int, int], object] | None = None,
    **options: Any,
) -> Path:
    """Write traces as a folder of Parquet tables, which load faster and which DuckDB or pandas can query.

    `options` are those of `open_traces`, and `progress(done, total)` counts launches. The folder appears only once it
    is whole. It may replace an earlier conversion that is not its own input, and nothing else.
    """
    will_convert_to(folder)
    opened = open_traces(traces, **options)
    try:
        with atomic(folder, folder=True) as scratch:
            scratch.mkdir()
            _write(opened, scratch, progress or (lambda done, total: None))
            will_convert_to(folder)  # it may have gained a file meanwhile
    except OSError as error:
        raise InputError(f"{folder}: cannot be written: {error.strerror or error}") from None
    if skipped := sum(len(trace.skipped) for trace in opened):
        note(f"{folder} lacks {skipped:,} earlier launches, so with --warm it finds nothing that they left in L2")
    return Path(folder).expanduser()


def will_convert_to(folder: str | os.PathLike) -> None:
    """Refuse, before the long work, a folder that holds an input or anything but an earlier conversion."""
    will_write(folder, folder=True)
    target = Path(folder).expanduser()
    if target.exists() and not (target.is_dir() and {*os.listdir(target)} in (set(), *map(set, FILES_OF.values()))):
        raise InputError(f"{folder}: exists, and is not what `convert` wrote; name a new or empty folder")


def _write(traces: list[Trace], folder: Path, progress: Callable[[int, int], object]) -> None:
    rows = []
    firsts: dict[tuple, int] = {}  # a program's equal launches share one stream of chunks, which is stored once
    with ExitStack() as stack:
        writers = [stack.enter_context(closing(_Writer(folder, name))) for name in TABLES]
        for number, trace in enumerate(traces):
            progress(number, len(traces))
            done, counts = np.zeros(len(TABLES), np.int64), []
            first_equal = firsts.setdefault((id(trace.chunks), trace.launch.grid, trace.launch.block), number)
            for chunk in trace.chunks() if first_equal == number else ():
                addresses, shared = (
                    shifted(rows, done[2], done[4]) for rows in (chunk.addresses, chunk.shared_addresses)
                )
                batches = (chunk.code.slice(done[0]), chunk.warps, chunk.steps, addresses, chunk.patterns, shared)
                for writer, batch, first in zip(writers, batches, done.tolist(), strict=True):
                    writer.add(batch, number, first)
                counts.append([*map(len, batches), chunk.cluster])
                done += counts[-1][:-1]
            if not number or not trace.follows(traces[number - 1]):
                application = trace.application or f"{trace.source} #{number + 1}"
            copies = [copy for each in (*trace.skipped, trace) for copy in each.copies]
            extras = {
                "sampled": trace.sampled,
                "memory_bytes": trace.memory_bytes,
                "application": application,
                "copies": copies,
                "host_ranges": trace.host_ranges,
                "repeats": None if first_equal == number else first_equal,
            }
            rows.append({"launch": number, **asdict(trace.launch), **extras, "chunks": counts})
    with pq.ParquetWriter(folder / INDEX, LAUNCHES, **_SETTINGS) as writer:
        writer.write_table(pa.Table.from_pylist(rows, LAUNCHES))
        writer.add_key_value_metadata(LAUNCHES.metadata)
    progress(len(traces), len(traces))


class _Writer:
    """One table. A large chunk is a row group of its own, and small ones share."""

    def __init__(self, folder: Path, name: str) -> None:
        self.numbered = [_NUMBERED[name]] if name in _NUMBERED else []
        keys = [pa.field("launch", pa.int32()), *self.numbered]
        self.schema = pa.schema([field.with_nullable(field.name in NULLABLE) for field in [*keys, *TABLES[name]]])
        self.held: list[pa.RecordBatch] = []
        self.rows = 0
        self.small = SMALL_ROWS // (8 if name in ("code", "patterns") else 1)
        self.file = pq.ParquetWriter(
            folder / f"{name}.parquet",
            self.schema,
            use_dictionary=False,
            column_encoding={key: _ENCODINGS[key] for key in self.schema.names if key in _ENCODINGS},
            compression_level=9,
            data_page_size=8 << 20,
            max_rows_per_page=1 << 20,
            **_SETTINGS,
        )

    def add(self, batch: pa.RecordBatch, launch: int, first: int) -> None:
        if len(batch) >= self.small:
            self._flush()
        keys = [
            np.full(len(batch), launch, np.int32),
            *(np.arange(first, first + len(batch), dtype=str(key.type)) for key in self.numbered),
        ]
        self.held.append(pa.RecordBatch.from_arrays([*map(to_arrow, keys), *batch.columns], schema=self.schema))
        self.rows += len(batch)
        if self.rows >= self.small:
            self._flush()

    def _flush(self) -> None:
        if self.rows:
            self.file.write_table(pa.Table.from_batches(self.held).combine_chunks(), row_group_size=self.rows)
        self.held, self.rows = [], 0

    def close(self) -> None:
        try:
            self._flush()
        finally:
            self.file.close()
