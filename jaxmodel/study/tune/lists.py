"""A list of variants in a file, as a tuner or a spreadsheet saves it."""

import re
import unicodedata
from collections.abc import Collection
from itertools import chain, islice
from pathlib import Path
from typing import Any

import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.study.tables.records import Header, find_headers, open_text, split_rows

NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
_TITLE_LINES = 100
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")  # a thousand and more, or a fraction


def read_list(path: str | Path, most: int, ignored: Collection[str]) -> pa.Table | list[dict[str, Any]]:
    """A row for each variant, of which there may be `most`. The cells of `ignored` columns may hold anything."""
    import pyarrow.parquet

    will_read(path)
    if Path(path).suffix.lower() in (".parquet", ".pq"):
        try:
            return pyarrow.parquet.read_table(path)
        except (OSError, pa.ArrowInvalid):
            raise InputError(f"{path}: is missing, or no Parquet file") from None
    with open_text(path) as stream:
        top = list(islice(stream, _TITLE_LINES))
        header = _header(top)
        with split_rows(chain(top, stream), header, labelled=True) as reader:
            numbered = ((header.lines_above + reader.line_num, [*map(str.strip, cells)]) for cells in reader)
            lines = list(islice((line for line in numbered if any(line[1])), 1, most + 2))
        if len(lines) > most:
            raise InputError(f"has over {most:,} rows, which is the limit")
        rows = {line: _row(header, cells, line, ignored) for line, cells in lines}
        _require_numbers(rows)
        return list(rows.values())


def value_of(text: str, name: str) -> int | float | str:
    """A number, or else the text that a macro gets: `float`, `true`."""
    text = unicodedata.normalize("NFKC", text)
    if not text or not text.isprintable():
        raise InputError(f"{name} has a value that {'holds a line break or the like' if text else 'is empty'}")
    if re.fullmatch(r"[-+]?\d{1,18}", text, re.ASCII):
        return int(text)
    return float(text) if re.fullmatch(r"[-+]?(\d+\.\d*|\.\d+|\d+(?=e))(e[-+]?\d+)?", text, re.I | re.A) else text


def _header(top: list[str]) -> Header:
    """The first of the lines that hold the most names, and nothing else. A title has fewer, or spaces between them."""
    found = find_headers(enumerate(top), lambda headings: all(map(NAME.fullmatch, filter(None, headings))))
    found = [h for h in found if h.separator != " " or re.match(r"\s*-?\d", "".join(top[h.lines_above + 1 :][:1]))]
    found += [
        Header(index, ",", [name]) for index, line in enumerate(top) if NAME.fullmatch(name := line.strip().strip('"'))
    ]
    if not found:
        raise InputError("no line names the parameters; write a header, and then a row for each variant")
    return max(found, key=lambda header: sum(map(bool, header.headings)))


def _row(header: Header, cells: list[str], line: int, ignored: Collection[str]) -> dict[str, Any]:
    if any(cells[len(header.headings) :]):
        raise InputError(f"line {line}: more cells than headings")

    def value(cell: str, name: str) -> int | float | str:
        cell = re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)  # as a spreadsheet may show a whole number
        if header.separator != "," and re.fullmatch(r"-?\d+,\d+", cell) and not _AMBIGUOUS.fullmatch(cell):
            cell = cell.replace(",", ".")
        if re.fullmatch(r"-?\d+(,\d+)+", cell):  # in C, a comma is an operator
            raise InputError(f"line {line}: {name} is {cell!r}; write plain digits, with a point before any fraction")
        return value_of(cell, f"line {line}: {name}")

    pairs = zip(header.headings, chain(cells, [""] * len(header.headings)), strict=False)
    return {name: value(cell, name) for name, cell in pairs if name and name not in ignored}


def _require_numbers(rows: dict[int, dict[str, Any]]) -> None:
    """Among numbers `n/a` is a spreadsheet's doing, and no value for a macro; so is `1.024` among whole ones."""
    kinds = {(name, type(value)) for row in rows.values() for name, value in row.items()}
    for line, row in rows.items():
        for name, value in row.items():
            if isinstance(value, str):
                is_spoilt = (name, int) in kinds or (name, float) in kinds
            else:
                is_spoilt = (name, int) in kinds and bool(_AMBIGUOUS.fullmatch(str(value)))
            if is_spoilt:
                raise InputError(f"line {line}: {name} is {value!r}, among numbers; write plain digits")
