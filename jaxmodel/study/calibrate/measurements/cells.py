"""Turns a table's rows of text into measurements."""

import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import median

from jaxmodel.errors import InputError
from jaxmodel.hardware.keys import KEYS
from jaxmodel.study.calibrate.measurements.record import COUNTERS, Measurement
from jaxmodel.study.calibrate.measurements.rows import Cell, Row
from jaxmodel.study.tables.columns import UNITS, unit_key
from jaxmodel.study.tables.numbers import Numbers, clock_unit, split_cell

ALIKE = 1.25  # a summary's mean stands for each of its launches if the longest is at most this many times the shortest

_CARD_FIELDS = "l2_bytes", "memory_khz", "bus_bits"
_YES, _NO = ("1", "true", "yes", "y", "warm"), ("0", "false", "no", "n", "cold")
_LAUNCH_NUMBER = re.compile(r" \[\d+\]$")  # nvprof appends it to a name
_BARE_POSITIVE = re.compile(r"(?=.*[1-9])[0-9]{1,9}([.,][0-9]*)?")
_AXES = re.compile(r"[(\[{].*|\d+ *(x *\d+ *){1,2}|\d+(, *\d{1,2}){1,2}|\d+, *\d+, *\d{1,2}", re.IGNORECASE)


class _Quantities(Numbers):
    """Reads each field in its own unit."""

    def __init__(self, rows: Sequence[Row], separator: str) -> None:
        numeric = {*UNITS, *KEYS, *_CARD_FIELDS, "instructions"}
        cells = [(field, cell) for row in rows for field, cell in row.cells.items() if field in numeric]
        super().__init__((cell.text for _, cell in cells), separator)
        bare_rates = defaultdict(list)
        for field, cell in cells:
            if field in COUNTERS and field.endswith("_rate") and (match := _BARE_POSITIVE.fullmatch(cell.text)):
                bare_rates[field].append(float(match[0].replace(",", ".")))
        # A noisy hit rate can pass 1, so it is the median that tells percent from fractions.
        self.percent = {field for field, rates in bare_rates.items() if median(rates) > 2}

    def quantity(self, field: str, cell: Cell) -> float:
        value, unit = self.read(cell.text, cell.unit, whole=field.endswith(("cycles", "sectors")))
        unit = unit_key(unit) or ("%" if field in self.percent else clock_unit(value) if field == "clock" else "")
        if unit not in UNITS[field]:
            cause = f"unknown unit {unit!r}" if unit else "no unit"
            example = {"seconds": "time (us)", "clock": "clock (MHz)"}.get(field, field)
            raise InputError(f"{cause}; head the column as in `{example}`")
        value *= UNITS[field][unit]
        if not (0 <= value < 1e18 if field in COUNTERS else 1e-12 < value < 1e18):
            raise InputError(f"{cell.text!r} is out of range: it must be a positive number")
        return value

    def count(self, cell: Cell | None) -> int | None:
        """None for a cell that is absent or makes no sense: these only describe a launch, or a card."""
        with suppress(InputError, OverflowError):
            return round(self.read(cell.text, "", whole=True)[0]) if cell else None
        return None


def _shape(cells: dict[str, Cell], field: str, numbers: _Quantities) -> tuple[int, ...]:
    """From `(8, 2, 1)`, `8x2`, a total, or a column for each axis."""
    if field in cells and _AXES.fullmatch(cells[field].text):
        return (*map(int, re.findall("[0-9]{1,12}", cells[field].text)), 1, 1, 1)[:3]
    if f"{field}_x" in cells:
        return tuple(numbers.count(cells.get(f"{field}_{axis}")) or 1 for axis in "xyz")
    return (total,) if (total := numbers.count(cells.get(field))) else ()


def _summary(row: Row, numbers: _Quantities) -> tuple[int, str]:
    """How many launches a profiler's row is the mean of, and its flaw if they differ."""
    launches = (numbers.count(row.cells.get("launches")) if row.tool else None) or 1
    extremes = []
    for cell in filter(None, map(row.cells.get, ("shortest", "longest"))) if launches > 1 else ():
        with suppress(InputError):
            value, unit = numbers.read(cell.text, cell.unit, whole=not cell.unit)
            extremes.append(value * UNITS["seconds"].get(unit_key(unit), 1))
    if len(extremes) < 2 or extremes[1] <= ALIKE * extremes[0]:
        return launches, ""
    remedy = "drop --print-summary" if row.tool == "ncu" else "export each launch (nvprof --print-gpu-trace)"
    return launches, f"a summary of {launches:,} launches that differ in time; {remedy}"


def _card_figures(cells: dict[str, Cell], numbers: _Quantities) -> dict[str, float]:
    """DRAM moves the width of its bus twice a cycle."""
    l2_bytes, khz, bits = (numbers.count(cells.get(field)) or 0 for field in _CARD_FIELDS)
    figures = {"l2.size": l2_bytes, "dram.bandwidth": 2e3 * khz * bits / 8}
    return {key: value for key, value in figures.items() if KEYS[key].low <= value <= KEYS[key].high}


def _measurement(row: Row, numbers: _Quantities, file: str) -> Measurement:
    cells, values = row.cells, {}
    settings: dict[str, str | float] = {}
    warm = row.tool == "timeline"
    for field, cell in cells.items():
        try:
            if field == "seconds" and "unit" in cells:
                cell = cell._replace(unit=cells["unit"].text)
            if field in UNITS:
                has_unit = cell.unit or (split_cell(cell.text) or "   ")[2].strip()
                if field != "seconds" or has_unit or "cycles" not in cells:  # cycles suffice
                    values[field] = numbers.quantity(field, cell)
            elif field in KEYS:
                settings[field] = numbers.setting(KEYS[field], cell.text, cell.unit)
            elif field == "set":
                settings |= {key: value for key, _, value in (item.partition("=") for item in cell.text.split())}
            elif field == "warm":
                if cell.text.lower() not in _YES + _NO:
                    raise InputError(f"{cell.text[:40]!r} is neither yes nor no")
                warm = cell.text.lower() in _YES
        except InputError as error:
            raise InputError(f"line {row.line}, {cell.heading}: {error}") from None
    name, workload, card, capability = (
        cells[field].text if field in cells else "" for field in ("name", "workload", "card", "compute_capability")
    )
    version = re.fullmatch("([0-9]{1,2})(?:[.,]([0-9])0*)?", capability)
    mean_of, flaw = _summary(row, numbers)
    return Measurement(
        name=_LAUNCH_NUMBER.sub("", name),
        workload=workload,
        cycles=values.get("cycles"),
        seconds=values.get("seconds"),
        sm_cycles=values.get("sm_cycles"),
        clock=values.get("clock"),
        watts=values.get("watts"),
        settings=settings,
        counters={counter: values[counter] for counter in COUNTERS if counter in values},
        warm=warm,
        profiled=bool(row.tool),
        grid=_shape(cells, "grid", numbers),
        block=_shape(cells, "block", numbers),
        launch=numbers.count(cells.get("launch")),
        number=numbers.count(cells.get("id")) if row.tool == "ncu" else None,
        instructions=numbers.count(cells.get("instructions")),
        mean_of=mean_of,
        flaw=flaw,
        card=re.sub(r"^[\d.,]+$| \(\d+\)$", "", card),  # less its index
        capability=10 * int(version[1]) + int(version[2] or 0) if version else None,
        card_figures=_card_figures(cells, numbers),
        file=file,
        line=row.line,
    )


def to_measurements(rows: Sequence[Row], separator: str, file: str) -> list[Measurement]:
    numbers = _Quantities(rows, separator)
    measurements = [_measurement(row, numbers, file) for row in rows]
    if any(row.launch == 0 for row in measurements):  # traces count from 1
        return [row if row.launch is None else replace(row, launch=row.launch + 1) for row in measurements]
    return measurements
