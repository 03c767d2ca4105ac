"""From a text file to rows of cells, whatever its encoding, separator, titles and empty lines."""

import csv
import io
import json
import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from typing import Any, NamedTuple, TextIO

from jaxmodel.errors import InputError
from jaxmodel.files import will_read

_SEPARATORS = ",;\t|"
# What a profiler says of itself, a comment, a fence, or the rule under a header.
_REMARK = re.compile(r'==(PROF|WARNING|ERROR|\d+)==|"?#|```|[-|:+= ]+$')
_LINE_OF_REMARK = re.compile(rf"\n(?:{_REMARK.pattern})", re.MULTILINE)
_BATCH = 512  # lines that are searched at once
_BINARY = {
    b"PK\x03\x04": "a workbook or an archive; save the sheet as CSV",
    b"\xd0\xcf\x11\xe0": "a workbook; save the sheet as CSV",
    b"NVR\x00": "an Nsight Compute report; export it with `ncu --import FILE --csv --page raw`",
    b"\x1f\x8b": "compressed; unpack it first",
    b"\xfd7zXZ": "compressed; unpack it first",
}

Record = tuple[int, list[str]]  # a line's number, and its cells


class Header(NamedTuple):
    lines_above: int
    separator: str
    headings: list[str]


@contextmanager
def open_text(path: str | os.PathLike[str]) -> Iterator[TextIO]:
    """Any InputError that is raised meanwhile gets the file's name."""
    file = os.fspath(path)
    will_read(file)
    try:
        with open(file, "rb") as stream:
            start = stream.peek(8)
            for magic, what in _BINARY.items():
                if start.startswith(magic):
                    raise InputError(f"this is {what}")
            with io.TextIOWrapper(stream, json.detect_encoding(start), errors="replace") as text:
                yield text
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
    except InputError as error:
        raise InputError(f"{file}{', ' if str(error).startswith('line ') else ': '}{error}") from None


def find_headers(lines: Iterable[tuple[int, str]], is_header: Callable[[list[str]], bool]) -> list[Header]:
    """Which of some lines, each with its index, could head the table. Titles and a program's output may come first."""
    short = [(index, line) for index, line in lines if len(line) < csv.field_size_limit() * 8]
    for separators in (_SEPARATORS, " "):  # a title can pass for headings between spaces, so those come last
        splits = (
            Header(index, separator, split_line(line, separator))
            for index, line in short
            for separator in separators
            if separator in line.strip(" ")
        )
        if found := [header for header in splits if is_header(header.headings)]:
            return found
    return []


def split_line(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])]
    except csv.Error:
        return []


@contextmanager
def split_rows(lines: Iterable[str], header: Header, *, labelled: bool = False) -> Iterator[Any]:
    """The header and its rows, untrimmed. A remark is an empty row, but a `labelled` row may start with `#`."""
    separator, remaining = header.separator, islice(lines, header.lines_above, None)

    def tidied(line: str) -> str:
        is_label = labelled and "#" in line[:2] and separator in line
        return "\n" if _REMARK.match(line) and not is_label else _tight_quotes(line)

    def tidied_batch(batch: list[str]) -> Iterable[str]:
        text = "".join(["\n", *batch])
        return map(tidied, batch) if '" ' in text or _LINE_OF_REMARK.search(text) else batch

    batches = map(tidied_batch, iter(lambda: list(islice(remaining, _BATCH)), []))
    kept = chain(map(_tight_quotes, islice(remaining, 1)), chain.from_iterable(batches))
    reader = csv.reader(kept, delimiter=separator, skipinitialspace=True, strict=True)
    try:
        yield reader
    except csv.Error as error:
        line = header.lines_above + reader.line_num
        raise InputError(f"line {line}: {error}; is the file cut short, or a quote unclosed?") from None


def _tight_quotes(line: str) -> str:
    return re.sub(r'" +(?=[,;\t]|$)', '"', line)


def records(lines: Iterable[str], header: Header) -> Iterator[Record]:
    """The header, then each row that holds anything."""
    with split_rows(lines, header) as rows:
        line = header.lines_above + 1
        for cells in rows:
            if any(cells := [*map(str.strip, cells)]):
                yield line, cells
            line = header.lines_above + rows.line_num + 1


def too_many_cells(line: int) -> InputError:
    return InputError(f"line {line}: more cells than headings; put quotes around a name or number with commas")
