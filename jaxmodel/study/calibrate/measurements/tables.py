"""Finds the table in a file from Nsight Compute, nvprof, Nsight Systems or a spreadsheet, and yields its launches."""

import csv
import re
from collections.abc import Iterator
from typing import NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.study.calibrate.measurements.columns import Column, find_columns, meaning
from jaxmodel.study.calibrate.measurements.numbers import MISSING

SEPARATORS = ",;\t| "
_MAYBE_HEADER = re.compile("kernel|name|function|workload|benchmark|app|trace|folder", re.IGNORECASE)
_REMARK = re.compile(r'==(PROF|WARNING|ERROR|\d+)==|"?#|[-|:+= ]+$')
_NOT_A_KERNEL = re.compile(r"\[CUDA |\[(Unified Memory|Range|Marker)")
_TIMES = {"cycles", "sm_cycles", "seconds"}


class Cell(NamedTuple):
    text: str
    unit: str
    heading: str


class Row(NamedTuple):
    line: int
    cells: dict[str, Cell]  # by field
    tool: str  # "ncu", "timeline" (nvprof, Nsight Systems), or "" for a plain table


def _is_header(cells: list[str]) -> bool:
    fields = find_columns(cells).keys()
    return bool(fields & {"name", "workload"}) and bool(fields & _TIMES or fields >= {"metric", "metric_value"})


def find_header(lines: list[str]) -> tuple[int, str]:
    """The header's index, and its separator. Titles and a program's own output may come first."""
    candidates = [(index, line) for index, line in enumerate(lines) if _MAYBE_HEADER.search(line)]
    for separators in (SEPARATORS[:-1], " "):  # a title can pass for headings between spaces, so those come last
        found = [
            (index, separator)
            for index, line in candidates
            for separator in separators
            if separator in line and len(line) < csv.field_size_limit() * 8 and _is_header(_split(line, separator))
        ]
        if found:  # a program may print a table of its own above the profiler's
            return next((place for place in found if lines[place[0]].startswith('"ID"')), found[0])
    if any(line.startswith('"ID",') for line in lines):
        raise InputError("no cycles or time were collected; run ncu with --metrics gpc__cycles_elapsed.max")
    raise InputError(
        "no table of measurements found; it needs a header with a `kernel` or `workload` column, and one for `cycles` "
        "or a time such as `time (us)`. Give ncu and nvprof their --csv option"
    )


def _split(line: str, separator: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:
        return []


def _records(lines: list[str], start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    kept = (
        "\n" if index > start and _REMARK.match(lines[index]) else lines[index] for index in range(start, len(lines))
    )
    trimmed = (re.sub(r'" +(?=[,;\t]|$)', '"', line) if '" ' in line else line for line in kept)
    reader = csv.reader(trimmed, delimiter=separator, skipinitialspace=True, strict=True)
    line = start + 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = start + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line}: {error}; is the file cut short, or a quote unclosed?") from None


def _tables(records: Iterator[tuple[int, list[str]]]) -> list[list[tuple[int, list[str]]]]:
    """Files that were joined hold several tables, each with its own header and units."""
    tables = [[next(records)]]
    first = tables[0][0][1][0]
    for line, cells in records:
        if cells[0].lstrip("\ufeff").strip('"') == first and _is_header(cells):
            tables.append([])
        tables[-1].append((line, cells))
    return tables


def _tool(headings: list[str]) -> str:
    if {"ID", "Kernel Name"} <= set(headings):
        return "ncu"
    timeline = {"Context", "Stream"}, {"Ctx", "Strm"}, {"Calls", "Avg"}, {"Instances", "Avg (ns)"}, {"Invocations"}
    return "timeline" if any(marks <= set(headings) for marks in timeline) else ""


def read_rows(lines: list[str], start: int, separator: str) -> Iterator[Row]:
    for (line, headings), *body in _tables(_records(lines, start, separator)):
        found, tool = find_columns(headings), _tool(headings)
        for first, *others in found.values():
            if any(other.unit == first.unit for other in others):
                raise InputError(f"line {line}: two columns are headed {first.heading!r}; rename one")
        columns = {field: columns[0] for field, columns in found.items()}
        rows = _launch_rows(body, headings, columns, tool)
        yield from _join_metrics(rows) if {"metric", "metric_value"} <= columns.keys() else rows


def _launch_rows(
    body: list[tuple[int, list[str]]], headings: list[str], columns: dict[str, Column], tool: str
) -> Iterator[Row]:
    units = {field: column.unit for field, column in columns.items()}
    for index, (line, texts) in enumerate(body):
        cells = {
            field: Cell(texts[column.position], units[field], column.heading)
            for field, column in columns.items()
            if column.position < len(texts) and texts[column.position].lower() not in MISSING
        }
        named = "name" in cells or "workload" in cells
        numbered = "id" in cells and cells["id"].text[0].isdigit()
        if tool == "ncu" and not numbered and ("id" in cells or len(texts) < len(headings)):
            continue  # the program's own output
        if any(texts[len(headings) :]):
            raise InputError(f"line {line}: more cells than headings; put quotes around a name or number with commas")
        if tool and len(texts) < len(headings) and "metric" not in columns and (named or tool == "ncu"):
            raise InputError(f"line {line}: fewer cells than headings; is the file cut short?")
        if index == 0 and not named and not any(cell.text[0].isdigit() for cell in cells.values()):
            units |= {field: cell.text.strip("()[]") for field, cell in cells.items()}
        elif not named:
            if not tool and cells.keys() & _TIMES and index < len(body) - 1:  # the last row may be a total
                raise InputError(f"line {line}: a measurement without a kernel's name; fill the name in")
        elif not ("name" in cells and _NOT_A_KERNEL.match(cells["name"].text)) and texts[0] != "API calls":
            yield Row(line, cells, tool)


def _join_metrics(rows: Iterator[Row]) -> Iterator[Row]:
    """Nsight Compute's details page has a row for each metric: make one for each launch."""
    launches: list[Row] = []
    ranks: dict[str, int] = {}
    identity = None
    for row in rows:
        if identity != (identity := (row.cells.get("id"), row.cells.get("name"))):
            launches.append(row)
            ranks = {}
        metric, value, unit = (row.cells.get(field) for field in ("metric", "metric_value", "metric_unit"))
        if metric and value and (found := meaning(metric.text)) and found[1] < ranks.get(found[0], 100):
            field, ranks[field], stated = found
            launches[-1].cells[field] = Cell(value.text, unit.text if unit else stated, metric.text)
    yield from launches
