"""Designs listed in a CSV or Parquet file, or in an Arrow table: a column for each key and a row for each design."""

import csv
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS, Key
from jaxmodel.hardware.values import check_values, find_key, parse_value
from jaxmodel.study.explore.axes import Columns
from jaxmodel.study.explore.results import FORMAT, FORMAT_KEY, LABEL, RESULT_COLUMNS

_TITLE_ROWS = 20  # the header is looked for among this many
_LONGEST_HEADER = 2**16


def listed_designs(gpu: Gpu, source: Any) -> tuple[int, tuple[str, ...], Callable[[int], Iterator[Columns]]]:
    """The fields of `Designs`. Every row is checked now, so that a sweep cannot fail halfway on a bad one."""
    chunks = partial(_chunks, gpu, source)
    total, keys = 0, []
    for chunk in chunks(2**16):
        keys = [name for name in chunk if name != LABEL]
        total += len(chunk[keys[0]])
    if not total:
        raise InputError(f"{_name(source)}: no designs; write a header of hardware keys, then a row for each design")
    return total, tuple(keys), chunks


def _name(source: Any) -> str:
    return "the table of designs" if isinstance(source, pa.Table) else str(source)


def _chunks(gpu: Gpu, source: Any, size: int) -> Iterator[Columns]:
    done = 0
    try:
        for batch in _batches(source):
            for start in range(0, len(batch), size):
                columns = _columns(gpu, batch.slice(start, size), done)
                if count := len(next(iter(columns.values()))):
                    done += count
                    yield columns
    except (InputError, pa.ArrowException, csv.Error) as error:
        raise InputError(f"{_name(source)}: {' '.join(str(error).split())[:300]}") from None
    except UnicodeDecodeError:
        raise InputError(f"{source}: not UTF-8 text; save it as CSV UTF-8") from None
    except OSError as error:
        raise InputError(f"{source}: {error.strerror or error}") from None


def _batches(source: Any) -> Iterator[pa.RecordBatch]:
    if isinstance(source, pa.Table):
        yield from source.combine_chunks().to_batches()
        return
    will_read(source)
    with open(source, "rb") as file:
        is_parquet = file.read(4) == b"PAR1"
    if is_parquet:
        with pq.ParquetFile(source) as parquet:
            _require_known_format((parquet.schema_arrow.metadata or {}).get(FORMAT_KEY.encode(), b"1").decode())
            yield from parquet.iter_batches()
        return
    skipped, delimiter, names = _header(Path(source))
    yield from pyarrow.csv.open_csv(
        source,
        pyarrow.csv.ReadOptions(skip_rows=skipped + 1, column_names=names, use_threads=False),
        pyarrow.csv.ParseOptions(delimiter=delimiter, invalid_row_handler=_skip_if_blank),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )


def _skip_if_blank(row: Any) -> str:
    return "error" if row.text.strip(" \t,;|") else "skip"


def _header(path: Path) -> tuple[int, str, list[str]]:
    """The first line that names a key: its index, its separator and its names."""
    with path.open(encoding="utf-8-sig") as file:
        lines = list(islice(iter(partial(file.readline, _LONGEST_HEADER), ""), _TITLE_ROWS))
    for index, line in enumerate(lines):
        delimiter = max(",;\t|", key=line.count)
        names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if any(name.strip().lower() in KEYS for name in names):
            return index, delimiter, names
    for line in filter(str.strip, lines):
        find_key(re.split("[,;\t|]", line)[0].strip('" \n'))
    raise InputError("no header; the first row must name hardware keys, as in sms,l2.size")


def _require_known_format(version: object) -> None:
    if str(version).strip() != str(FORMAT):
        raise InputError(f"sweep format {version} is newer than this release reads; upgrade jaxmodel")


def _columns(gpu: Gpu, batch: pa.RecordBatch, done: int) -> Columns:
    """An earlier sweep's results are left out, so that its file serves as a list of designs."""
    names = [name.strip().lower() for name in batch.schema.names]
    arrays = [_trimmed(array) for array in batch.columns]
    filled = np.any([array.is_valid().to_numpy(zero_copy_only=False) for array in arrays], axis=0)
    columns: Columns = {}
    for name, whole in zip(names, arrays, strict=True):
        array = whole.filter(filled)
        if name in columns:
            raise InputError(f"two columns are named {name}; keep one")
        if name == LABEL:
            columns[name] = np.array(array.cast(pa.string()).fill_null("").to_pylist(), object)
        elif name == FORMAT_KEY:
            for version in array.unique().drop_null().to_pylist():
                _require_known_format(version)
        elif name and name not in RESULT_COLUMNS:
            key = find_key(name)
            columns[key.name] = _values(key, array, float(gpu[key.name]), done)
    if not columns.keys() - {LABEL}:
        raise InputError("no column is a hardware key; name them as in sms,l2.size")
    return columns


def _trimmed(array: pa.Array) -> pa.Array:
    """Numbers as they are; anything else as text without outer spaces, and null if empty."""
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return array
    text = pc.utf8_trim_whitespace(array.cast(pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _values(key: Key, array: pa.Array, own: float, done: int) -> np.ndarray:
    if array.null_count:
        row = done + 1 + pc.index(array.is_null(), True).as_py()
        raise InputError(f"design {row:,} has no {key.name}; give a value, or x1 for the GPU's own")
    try:
        return check_values(key, array.cast(pa.float64()).to_numpy())
    except (pa.ArrowInvalid, InputError):  # values with units, or a bad one whose row is to be found
        encoded = array.dictionary_encode()
    indices, values = encoded.indices.to_numpy(), []
    for index, value in enumerate(encoded.dictionary.to_pylist()):
        try:
            values.append(parse_value(key, value, own))
        except InputError as error:
            raise InputError(f"design {done + 1 + int(np.argmax(indices == index)):,}: {error}") from None
    return np.array(values)[indices]
