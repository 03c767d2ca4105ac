"""Designs listed in a CSV or Parquet file, or in an Arrow table: a column for each key and a row for each design."""

import difflib
import logging
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS, Key
from jaxmodel.hardware.values import check_values, find_key, parse_amount, parse_value
from jaxmodel.study.explore.axes import Columns
from jaxmodel.study.explore.results import FORMAT, FORMAT_KEY, LABEL, RESULT_COLUMNS
from jaxmodel.study.tables.columns import Column, find_columns, one_column_each, words_of
from jaxmodel.study.tables.numbers import MISSING, UNAMBIGUOUS, Numbers, split_cell
from jaxmodel.study.tables.records import Header, find_headers, open_text, split_line, split_rows, too_many_cells
from jaxmodel.text import first_few, plain

_TITLE_ROWS = 100  # the header is looked for among this many
_BATCH = 512  # rows: few enough to be freed before Python's collector walks them
_CHUNK = 2**16  # designs that are checked at once
_KEYS_BY_WORDS = {words_of(name): name for name in KEYS}


def listed_designs(gpu: Gpu, source: Any) -> tuple[int, tuple[str, ...], Callable[[int], Iterator[Columns]]]:
    """The fields of `Designs`. Every row is checked now, so that a sweep cannot fail halfway on a bad one."""
    name = "the table of designs" if isinstance(source, pa.Table) else str(source)
    numbers = Numbers((), ",")
    if not isinstance(source, pa.Table) and not _is_parquet(source):
        source, numbers = _read_text(source)
    chunks: Callable[[int], Iterator[Columns]] = partial(_chunks, gpu, source, numbers, name)
    total, keys, held = 0, [], []
    for chunk in chunks(_CHUNK):
        keys = [key for key in chunk if key != LABEL]
        total += len(chunk[keys[0]])
        if isinstance(source, pa.Table):  # a Parquet file may not fit in memory, so that is read again
            held.append(chunk)
    if not total:
        raise InputError(f"{name}: no designs; write a header of hardware keys, then a row for each design")
    headings = source.column_names if isinstance(source, pa.Table) else pq.read_schema(source).names
    if unused := _unused(headings):
        logging.getLogger("jaxmodel").warning(plain(f"{name}: no hardware keys, so left out: {first_few(unused, 8)}"))
    return total, tuple(keys), partial(_slices, held) if held else chunks


def _slices(held: list[Columns], size: int) -> Iterator[Columns]:
    for chunk in held:
        for start in range(0, len(next(iter(chunk.values()))), size):
            yield {name: values[start : start + size] for name, values in chunk.items()}


def _is_parquet(path: Any) -> bool:
    will_read(path)
    try:
        with open(path, "rb") as file:
            return file.read(4) == b"PAR1"
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from None


def _read_text(path: Any) -> tuple[pa.Table, Numbers]:
    """The cells as text, less an earlier sweep's results, and the conventions of their numbers."""
    with open_text(path) as stream:
        top = list(islice(stream, _TITLE_ROWS))
        header = _find_header(top)
        headings, positions = header.headings, [column.position for column in _key_columns(header.headings).values()]
        wanted = [place for place, heading in enumerate(headings) if heading.lower() not in RESULT_COLUMNS]
        batches = []
        with split_rows(chain(top, stream), header, labelled=0 not in positions) as reader:
            first: list[str] = next((cells for cells in islice(reader, 1, None) if "".join(cells).strip()), [])
            with_units = _with_units(headings, [*map(str.strip, first)])
            headings, rows = with_units or headings, chain([] if with_units else [first], reader)
            while batch := list(islice(rows, _BATCH)):
                if {*map(len, batch)} != {len(headings)}:
                    batch = _evened(batch, len(headings), header.lines_above + reader.line_num)
                batches.append(pa.array(batch, pa.list_(pa.string(), len(headings))))
    cells = pa.chunked_array(batches, pa.list_(pa.string(), len(headings)))
    texts = {place: pc.list_element(cells, place) for place in wanted}
    evidence = chain.from_iterable(_telling_cells(texts[place]) for place in positions)
    return pa.table(list(texts.values()), [headings[place] for place in wanted]), Numbers(evidence, header.separator)


def _evened(rows: list[list[str]], width: int, last_line: int) -> list[list[str]]:
    """Each row with a cell for each heading."""
    for line, cells in enumerate(rows, last_line - len(rows) + 1):
        if "".join(cells[width:]).strip():
            raise too_many_cells(line)
    return [cells[:width] + [""] * (width - len(cells)) for cells in rows]


def _with_units(headings: list[str], cells: list[str]) -> list[str]:
    """The headings, each with its unit, if these cells are a row of units; else nothing."""
    if any(map(split_cell, cells)):
        return []
    changed = list(headings)
    for name, column in _key_columns(headings).items():
        unit = "".join(cells[column.position : column.position + 1]).strip("()[]")
        if unit.lower() not in MISSING:
            try:
                parse_amount(KEYS[name], f"1 {unit}", 1)
            except InputError:
                return []
            changed[column.position] += f" ({unit})"
    return changed if changed != headings or "-" in cells else []


def _telling_cells(texts: pa.ChunkedArray) -> list[str]:
    """Enough cells to show a column's decimal mark: one plain decimal, and each that is not plain."""
    texts = pc.utf8_trim_whitespace(texts)
    texts = texts.filter(pc.invert(pc.ascii_is_decimal(texts)))
    is_plain = pc.match_substring_regex(texts, UNAMBIGUOUS)
    decimals = texts.filter(pc.and_(is_plain, pc.match_substring(texts, ".")))
    return [*decimals[:1].to_pylist(), *texts.filter(pc.invert(is_plain)).unique().to_pylist()]


def _find_header(lines: list[str]) -> Header:
    """The line that names the most keys. An earlier sweep's rows name keys too, but hold numbers."""

    def keys_in(cells: list[str]) -> int:
        return 0 if any(map(split_cell, cells)) else len(find_columns(cells).keys() & KEYS.keys())

    found = find_headers(enumerate(lines), lambda cells: keys_in(cells) > 0)
    alone = [Header(index, "\t", split_line(line, "\t")) for index, line in enumerate(lines)]  # a single column
    best = max([*found, *alone], key=lambda header: (keys_in(header.headings), header.separator != " "), default=None)
    if best and keys_in(best.headings):
        return best
    for line in filter(str.strip, lines):
        find_key(
            min((split_line(line, separator) or [line] for separator in ",;\t|"), key=lambda c: len(c[0]))[0][:100]
        )
    raise InputError("no header; the first row must name hardware keys, as in sms,l2.size")


def _chunks(gpu: Gpu, source: Any, numbers: Numbers, name: str, size: int) -> Iterator[Columns]:
    done = 0
    try:
        for batch in _batches(source):
            for start in range(0, len(batch), size):
                columns = _columns(gpu, batch.slice(start, size), numbers, done)
                if count := len(next(iter(columns.values()))):
                    done += count
                    yield columns
    except (InputError, pa.ArrowException) as error:
        raise InputError(f"{name}: {' '.join(str(error).split())[:300]}") from None
    except OSError as error:
        raise InputError(f"{name}: {error.strerror or error}") from None


def _batches(source: Any) -> Iterator[pa.RecordBatch]:
    if isinstance(source, pa.Table):
        yield from source.combine_chunks().to_batches()
        return
    with pq.ParquetFile(source) as parquet:
        _require_known_format((parquet.schema_arrow.metadata or {}).get(FORMAT_KEY.encode(), b"1").decode())
        yield from parquet.iter_batches()


def _require_known_format(version: object) -> None:
    if str(version).strip() != str(FORMAT):
        raise InputError(f"sweep format {version} is newer than this release reads; upgrade jaxmodel")


def _key_columns(headings: list[str]) -> dict[str, Column]:
    return {field: column for field, column in one_column_each(headings).items() if field in KEYS}


def _unused(headings: list[str]) -> list[str]:
    """The columns that are the user's own. An earlier sweep's results are expected, since its file serves as a list."""
    used = {column.position for column in _key_columns(headings).values()}
    expected = {"", LABEL, FORMAT_KEY, *RESULT_COLUMNS}
    return [name for place, name in enumerate(headings) if place not in used and name.strip().lower() not in expected]


def _refuse_misspelt_key(heading: str, cells: pa.Array) -> None:
    """To leave out a column that was meant as a key would sweep other designs than were asked for."""
    words = words_of(heading[:100].partition("(")[0].partition("[")[0])
    first = cells.drop_null()[:1].cast(pa.string()).to_pylist()
    has_values = any(split_cell(cell.lstrip("xX")) for cell in first)
    is_part = any(set(words.split("_")) <= set(key.split("_")) for key in _KEYS_BY_WORDS)
    if difflib.get_close_matches(words, _KEYS_BY_WORDS, 1, 0.8) or (
        has_values and (is_part or "." in heading.strip("."))
    ):
        find_key(heading)
        raise InputError(f"two columns give {heading}; keep one")


def _columns(gpu: Gpu, batch: pa.RecordBatch, numbers: Numbers, done: int) -> Columns:
    headings = batch.schema.names
    keys = {column.position: (KEYS[name], column.unit) for name, column in _key_columns(headings).items()}
    arrays = [_trimmed(array) for array in batch.columns]
    filled = np.any([array.is_valid().to_numpy(zero_copy_only=False) for array in arrays], axis=0)
    unused = _unused(headings)
    columns: Columns = {}
    for place, (heading, whole) in enumerate(zip(headings, arrays, strict=True)):
        name, array = heading.strip().lower(), whole.filter(filled)
        if place in keys:
            key, unit = keys[place]
            columns[key.name] = _values(key, unit, array, numbers, float(gpu[key.name]), done)
        elif name == LABEL:
            columns[name] = np.array(array.cast(pa.string()).fill_null("").to_pylist(), object)
        elif name == FORMAT_KEY:
            for version in array.unique().drop_null().to_pylist():
                _require_known_format(version)
        elif heading in unused:
            _refuse_misspelt_key(heading, array)
    if not keys:
        raise InputError("no column is a hardware key; name them as in sms,l2.size")
    return columns


def _trimmed(array: pa.Array) -> pa.Array:
    """Numbers as they are; anything else as text without outer spaces, and null if empty."""
    if pa.types.is_integer(array.type) or pa.types.is_floating(array.type):
        return array
    text = pc.utf8_trim_whitespace(array.cast(pa.string()))
    return pc.if_else(pc.equal(text, ""), None, text)


def _values(key: Key, unit: str, array: pa.Array, numbers: Numbers, own: float, done: int) -> np.ndarray:
    if array.null_count:
        row = done + 1 + pc.index(array.is_null(), True).as_py()
        raise InputError(f"design {row:,} has no {key.name}; give a value, or x1 for the GPU's own")
    values = np.zeros(len(array))
    is_plain = np.ones(len(array), bool)
    if pa.types.is_string(array.type) and not pc.all(pc.ascii_is_decimal(array)).as_py():
        is_plain = pc.match_substring_regex(array, UNAMBIGUOUS).to_numpy(zero_copy_only=False)
    try:
        scale = parse_amount(key, f"1{unit}", own)
        values[is_plain] = check_values(key, scale * array.filter(is_plain).cast(pa.float64()).to_numpy())
    except InputError:  # the row is to be found
        is_plain = np.zeros(len(array), bool)
    encoded = array.filter(~is_plain).cast(pa.string()).dictionary_encode()
    indices, distinct = encoded.indices.to_numpy(), []
    for index, text in enumerate(encoded.dictionary.to_pylist()):
        try:
            distinct.append(parse_value(key, numbers.setting(key, text, unit), own))
        except InputError as error:
            row = np.flatnonzero(~is_plain)[np.argmax(indices == index)]
            raise InputError(f"design {done + 1 + row:,}: {error}") from None
    values[~is_plain] = np.array(distinct)[indices]
    return values
