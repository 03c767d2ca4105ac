"""The stored form of traces: a folder of Parquet tables. docs/formats.md describes it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from jaxmodel.errors import InputError
from jaxmodel.traces import streams
from jaxmodel.traces.arrays import bounds, to_arrow, to_numpy
from jaxmodel.traces.launches import checked, warps_per_block
from jaxmodel.traces.options import Options
from jaxmodel.traces.places import Place
from jaxmodel.traces.schema import (
    ADDRESSES,
    CODE,
    DETAILS,
    NO_ADDRESSES,
    PATTERNS,
    REGISTERS,
    STEPS,
    WARPS,
    Chunk,
    Launch,
    Space,
    Trace,
)

VERSION = 2
VERSION_KEY = b"jaxmodel.traces.version"
INDEX = "launches.parquet"
TABLES = {
    "code": CODE,
    "warps": WARPS,
    "steps": STEPS,
    "addresses": ADDRESSES,
    "patterns": PATTERNS,
    "shared_addresses": ADDRESSES,
}
FILES = (INDEX, *(f"{table}.parquet" for table in TABLES))
FILES_OF = {1: FILES[:-1], 2: FILES}  # by format version
NULLABLE = {*DETAILS.names, "stream", "gpu", "memory_bytes", "host_ranges", "repeats"}  # version 1 lacks these
SMALL_ROWS = 1 << 15  # fewer than this share a row group with the next launch's

_TRIPLE = pa.list_(pa.int64())
LAUNCHES = pa.schema(
    [
        ("launch", pa.int32()),
        ("name", pa.string()),
        ("id", pa.int64()),
        ("grid", _TRIPLE),
        ("block", _TRIPLE),
        ("registers", pa.int32()),
        ("shared_bytes", pa.int64()),
        ("sm_version", pa.int64()),
        ("cluster", pa.int32()),
        ("stream", pa.int64()),
        ("gpu", pa.string()),
        ("sampled", pa.bool_()),
        ("memory_bytes", pa.int64()),
        ("application", pa.string()),
        ("copies", pa.list_(pa.list_(pa.int64()))),
        ("host_ranges", pa.list_(pa.list_(pa.int64()))),
        ("repeats", pa.int32()),  # an earlier launch whose rows in the TABLES are this one's too
        ("chunks", pa.list_(pa.list_(pa.int64()))),  # the rows that each adds to the TABLES, then its `cluster`
    ],
    {VERSION_KEY: str(VERSION)},
)


def recognises(start: bytes) -> bool:
    return start.startswith(b"PAR1")


def claims(names: list[str]) -> bool:
    return INDEX in names or "steps.parquet" in names


def open_file(place: Place, options: Options) -> list[Trace]:
    if place.path.name not in FILES:
        raise InputError(f"{place.name}: this Parquet file is no trace; name a folder that `convert` wrote")
    return open_folder(place.parent, options)


def open_folder(folder: Place, options: Options) -> list[Trace]:
    options.refuse_figures(folder.name)
    source = (folder / INDEX).name
    traces: list[Trace] = []
    with _reading(source):
        os.stat(folder.path / INDEX)  # names the file if it is missing
        with pq.ParquetFile(folder.path / INDEX, page_checksum_verification=True) as file:
            version = int((file.metadata.metadata or {})[VERSION_KEY])
            if version > VERSION:
                raise InputError(f"{source}: has format version {version}, newer than {VERSION}; upgrade jaxmodel")
            rows = _completed(file.read(use_threads=False), LAUNCHES).to_pylist()
        stats = [os.stat(folder.path / name) for name in FILES_OF[version]]
        stamp = tuple((stat.st_size, stat.st_mtime_ns) for stat in stats)
        starts = np.zeros(len(TABLES), np.int64)
        counts = [np.array(row["chunks"], np.int64).reshape(-1, len(stats)) for row in rows]
        if version == 1:
            counts = [np.insert(count, -1, 0, axis=1) for count in counts]
        bytes_a_row = sum(size for size, _ in stamp) / max(sum(int(count.sum()) for count in counts), 1)
        for number, (row, count) in enumerate(zip(rows, counts, strict=True)):
            launch = _launch(row, source)
            trace = Trace(
                launch,
                source,
                chunks=partial(_chunks, folder, stamp, launch, starts.tolist(), count.tolist()),
                digest=partial(_digest, folder, stamp, number),
                size=int(count.sum() * bytes_a_row) + 1,
                sampled=bool(row["sampled"]),
                memory_bytes=row["memory_bytes"],
                application=_application(folder, row),
                copies=tuple((int(address), int(size)) for address, size in row["copies"]),
                host_ranges=tuple(sorted((int(address), int(size)) for address, size in row["host_ranges"] or ())),
            )
            if row["repeats"] is not None:
                first = traces[row["repeats"]]
                _require((first.launch.grid, first.launch.block) == (launch.grid, launch.block))
                trace = replace(trace, chunks=first.chunks, digest=first.digest, size=first.size)
            traces.append(trace)
            starts += count.sum(axis=0)[:-1]
    return traces


def _completed(table: pa.Table, schema: pa.Schema) -> pa.RecordBatch:
    """With nulls for the columns that an earlier version lacks."""
    columns = [
        pa.nulls(len(table), field.type)
        if field.name in NULLABLE and field.name not in table.schema.names
        else _whole(table[field.name], field.type)
        for field in schema
    ]
    for name, column in zip(schema.names, columns, strict=True):
        _require(name in NULLABLE or not (column.null_count or getattr(column, "values", column).null_count))
    return pa.RecordBatch.from_arrays(columns, schema=schema)


def _whole(column: pa.ChunkedArray, kind: pa.DataType) -> pa.Array:
    whole = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()  # which would copy even one
    return whole if whole.type == kind else whole.cast(kind)


def _application(folder: Place, row: dict[str, Any]) -> str:
    """Folders never share an application. Nor do kernels that the tracer ran one by one, named after their file."""
    stored = row["application"] or ""
    alone = not stored or stored.endswith((".cu", ".cuh", ".ptx", ".cubin"))
    return f"{folder.name}: {stored}" + (f" #{row['launch'] + 1}" if alone else "")


def _launch(row: dict[str, Any], source: str) -> Launch:
    _require(len(row["grid"]) == len(row["block"]) == 3)
    row = {**row, "grid": tuple(row["grid"]), "block": tuple(row["block"])}
    return checked(Launch(**{field.name: row[field.name] for field in fields(Launch)}), source)


@contextmanager
def _reading(source: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except FileNotFoundError as error:
        raise InputError(
            f"{source}: the converted trace lacks {os.path.basename(error.filename or 'a file')}"
        ) from None
    except (pa.ArrowException, OSError, ValueError, LookupError, TypeError):
        raise InputError(f"{source}: the converted trace is cut short or damaged; convert it again") from None


def _require(condition: object) -> None:
    if not condition:
        raise ValueError


def _digest(folder: Place, stamp: tuple, number: int) -> str:
    return streams.digest((), (_folder_digest(folder, stamp), number))


@lru_cache(maxsize=256)
def _folder_digest(folder: Place, stamp: tuple) -> str:
    return streams.digest(tuple(folder / name for name in FILES[: len(stamp)]), None)


class _Table:
    """Ranges of rows from one file. Small row groups are kept, since many launches share each."""

    def __init__(self, folder: Place, name: str) -> None:
        self.path, self.schema = folder.path / f"{name}.parquet", TABLES[name]
        self.metadata = pq.read_metadata(self.path)
        self.edges = bounds(
            np.array([self.metadata.row_group(i).num_rows for i in range(self.metadata.num_row_groups)])
        )
        self.small_group = lru_cache(maxsize=16 if name == "patterns" else 128)(self.group)

    def group(self, number: int) -> pa.RecordBatch:
        with pq.ParquetFile(self.path, metadata=self.metadata, page_checksum_verification=True) as file:
            return _completed(file.read_row_group(number, self.schema.names, use_threads=False), self.schema)

    def rows(self, start: int, count: int) -> pa.RecordBatch:
        _require(0 <= start <= start + count <= self.edges[-1])
        if not count:
            return pa.RecordBatch.from_arrays([pa.nulls(0, kind) for kind in self.schema.types], schema=self.schema)
        first, last = (np.searchsorted(self.edges, (start, start + count - 1), "right") - 1).tolist()
        sizes = np.diff(self.edges[first : last + 2])
        groups = [
            (self.small_group if size < 2 * SMALL_ROWS and size > count else self.group)(first + i)
            for i, size in enumerate(sizes)
        ]
        return (groups[0] if first == last else pa.concat_batches(groups)).slice(start - self.edges[first], count)


@lru_cache(maxsize=2)
def _tables(folder: Place, stamp: tuple) -> list[_Table]:
    return [_Table(folder, name) for name in [*TABLES][: len(stamp) - 1]]


def _chunks(folder: Place, stamp: tuple, launch: Launch, starts: list[int], counts: list[list[int]]) -> Iterator[Chunk]:
    with _reading((folder / INDEX).name):
        code_table, *tables = _tables(folder, stamp)
        code = code_table.rows(starts[0], sum(count[0] for count in counts))
        _require(_within(code["space"], len(Space)))
        _require(all(_within(code[name].flatten(), REGISTERS) for name in ("destinations", "sources")))
        done = np.zeros(len(TABLES), np.int64)
        for *count, cluster in counts:
            warps, steps, addresses, patterns, *more = map(_Table.rows, tables, (starts + done)[1:], count[1:])
            addresses, shared = (shifted(rows, -done[2], -done[4]) for rows in (addresses, *(more or [NO_ADDRESSES])))
            done += count
            yield _checked(Chunk(code.slice(0, done[0]), warps, steps, addresses, patterns, cluster, shared), launch)


def shifted(addresses: pa.RecordBatch, steps: int, patterns: int) -> pa.RecordBatch:
    """Stored steps and patterns are numbered through the launch, and a chunk's through the chunk."""
    if not len(addresses) or (not steps and not patterns):
        return addresses
    step, pattern = to_numpy(addresses["step"]) + int(steps), to_numpy(addresses["pattern"]) + int(patterns)
    return pa.RecordBatch.from_arrays([to_arrow(step), addresses["base"], to_arrow(pattern)], schema=ADDRESSES)


def _within(column: pa.Array, size: int) -> bool:
    values = to_numpy(column)
    return not len(values) or bool(values.view(f"u{values.itemsize}").max() < size)


def _checked(chunk: Chunk, launch: Launch) -> Chunk:
    """Checksums catch damage. This catches tables that were edited, or mixed up between folders."""
    lengths = to_numpy(chunk.warps["steps"])
    _require(lengths.sum() == len(chunk.steps) and lengths.min(initial=1) > 0)
    _require(_within(chunk.warps["block"], launch.blocks) and _within(chunk.warps["warp"], warps_per_block(launch)))
    _require(_within(chunk.steps["code"], len(chunk.code)))
    for addresses in (chunk.addresses, chunk.shared_addresses):
        step = to_numpy(addresses["step"])
        _require((step[1:] >= step[:-1]).all() and _within(addresses["step"], len(chunk.steps)))
        _require(_within(addresses["pattern"], len(chunk.patterns)))
    return chunk
