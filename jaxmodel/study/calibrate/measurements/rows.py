"""Finds the table in a file from Nsight Compute, nvprof, Nsight Systems or a spreadsheet, and yields its launches."""

import re
import unicodedata
from collections.abc import Iterator
from typing import NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.study.tables.columns import Column, find_columns, meaning, one_column_each
from jaxmodel.study.tables.numbers import MISSING
from jaxmodel.study.tables.records import Header, Record, find_headers, records, too_many_cells

_MAYBE_HEADER = re.compile("kernel|name|function|workload|benchmark|app|trace|folder", re.IGNORECASE)
_NOT_A_KERNEL = re.compile(r"\[CUDA |\[(Unified Memory|Range|Marker)")
_TIMES = {"cycles", "sm_cycles", "seconds"}
_EXTREMES = {"shortest", "longest"}
_SHAPES = {"grid", "block"}  # a column gives each axis, and a metric only the total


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
    return bool(fields & {"name", "workload"}) and bool(
        fields & {*_TIMES, "watts"} or fields >= {"metric", "metric_value"}
    )


def find_header(lines: list[str]) -> Header:
    candidates = ((index, line) for index, line in enumerate(lines) if _MAYBE_HEADER.search(line))
    if found := find_headers(candidates, _is_header):  # a program may print a table of its own above the profiler's
        return next((header for header in found if _tool(header.headings) == "ncu"), found[0])
    if any(line.startswith('"ID",') for line in lines):
        raise InputError("no cycles or time were collected; run ncu with --metrics gpc__cycles_elapsed.max")
    raise InputError(
        "no table of measurements found; it needs a header with a `kernel` or `workload` column, and one for `cycles`, "
        "`watts` or a time such as `time (us)`. Give ncu and nvprof their --csv option"
    )


def _tables(rows: Iterator[Record]) -> list[list[Record]]:
    """Files that were joined hold several tables, each with its own header and units."""
    tables = [[next(rows)]]
    first = tables[0][0][1][0]
    for line, cells in rows:
        if cells[0].lstrip("\ufeff").strip('"') == first and _is_header(cells):
            tables.append([])
        tables[-1].append((line, cells))
    return tables


def _tool(headings: list[str]) -> str:
    named = {heading.casefold() for heading in headings}
    if "kernel name" in named and ("id" in named or {"invocations", "average"} <= named):
        return "ncu"
    timeline = {"Context", "Stream"}, {"Ctx", "Strm"}, {"Calls", "Avg"}, {"Instances", "Avg (ns)"}, {"Invocations"}
    return "timeline" if any({mark.casefold() for mark in marks} <= named for marks in timeline) else ""


def read_rows(lines: list[str], header: Header) -> Iterator[Row]:
    for (line, headings), *body in _tables(records(lines, header)):
        try:
            columns = one_column_each(headings)
        except InputError as error:
            raise InputError(f"line {line}: {error}") from None
        if "metric" in columns and "metric_value" not in columns and "launches" in columns and "seconds" in columns:
            columns["metric_value"] = columns.pop("seconds")  # a summary's mean, of whatever metric its row names
        rows = _launch_rows(body, headings, columns, _tool(headings))
        yield from _in_launch_order(list(_join_metrics(rows) if {"metric", "metric_value"} <= columns.keys() else rows))


def _in_launch_order(rows: list[Row]) -> list[Row]:
    """A table that numbers its rows may have been sorted by something else."""
    ids = [row.cells["id"].text if "id" in row.cells else "" for row in rows]
    if all(re.fullmatch("[0-9]{1,18}", text) for text in ids) and len(set(ids)) == len(ids):
        return sorted(rows, key=lambda row: int(row.cells["id"].text))
    return rows


def _launch_rows(body: list[Record], headings: list[str], columns: dict[str, Column], tool: str) -> Iterator[Row]:
    units = {field: column.unit for field, column in columns.items()}
    has_begun = False
    for index, (line, texts) in enumerate(body):
        cells = {
            field: Cell(_plain_form(field, texts[column.position]), units[field], column.heading)
            for field, column in columns.items()
            if column.position < len(texts) and texts[column.position].lower() not in MISSING
        }
        named = "name" in cells or "workload" in cells
        numbered = "id" in cells and cells["id"].text[0].isdigit()
        short = len(texts) < len(headings) and ("id" in columns or "metric" not in cells)
        if tool == "ncu" and not numbered and ("id" in cells or short):
            continue  # the program's own output
        if any(texts[len(headings) :]):
            raise too_many_cells(line)
        if tool and len(texts) < len(headings) and "metric" not in columns and (named or tool == "ncu"):
            raise InputError(f"line {line}: fewer cells than headings; is the file cut short?")
        has_begun |= named
        if not has_begun and not any(cell.text[0].isdigit() for cell in cells.values()):
            units |= {field: cell.text.strip("()[]") for field, cell in cells.items()}
        elif not named:
            if not tool and cells.keys() & _TIMES and index < len(body) - 1:  # the last row may be a total
                raise InputError(f"line {line}: a measurement without a kernel's name; fill the name in")
        elif not ("name" in cells and _NOT_A_KERNEL.match(cells["name"].text)) and texts[0] != "API calls":
            yield Row(line, cells, tool)


def _plain_form(field: str, text: str) -> str:
    """Without the no-break spaces and wide digits that a paste brings. A folder's name must stay as it is."""
    return text if field == "workload" else unicodedata.normalize("NFKC", text)


def _join_metrics(rows: Iterator[Row]) -> Iterator[Row]:
    """A details page or a summary has a row for each metric: make one for each launch. Its rows may lie apart."""
    launches: list[Row] = []
    latest: dict[tuple, tuple[Row, dict[str, int], set[tuple]]] = {}
    for row in rows:
        identity = tuple(map(row.cells.get, ("id", "name", "grid", "block", "card", "launches")))
        metric, value, unit = (row.cells.get(field) for field in ("metric", "metric_value", "metric_unit"))
        found = meaning(metric.text) if metric else None
        statement = row.cells.get("section"), metric
        # A launch states its time once in a section, so a second time is another run's, under the same ID.
        if identity not in latest or (found and found[0] in _TIMES and statement in latest[identity][2]):
            launches.append(row._replace(cells={f: cell for f, cell in row.cells.items() if f not in _EXTREMES}))
            latest[identity] = launches[-1], {}, set()
        launch, ranks, statements = latest[identity]
        if metric and value and found and found[1] < ranks.get(found[0], 100):
            field, ranks[field], stated = found
            if field in _SHAPES and field in row.cells:
                continue
            launch.cells[field] = Cell(value.text, unit.text if unit else stated, metric.text)
            if field in _TIMES:
                statements.add(statement)
                launch.cells.update({extreme: row.cells[extreme] for extreme in _EXTREMES & row.cells.keys()})
    yield from launches
