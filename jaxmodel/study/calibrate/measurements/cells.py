"""Turns a table's rows of text into measurements."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from statistics import median

from jaxmodel.errors import InputError
from jaxmodel.hardware.keys import KEYS
from jaxmodel.study.calibrate.measurements.columns import UNITS, unit_key
from jaxmodel.study.calibrate.measurements.numbers import decimal_marks, split_cell, to_float
from jaxmodel.study.calibrate.measurements.record import COUNTERS, Measurement
from jaxmodel.study.calibrate.measurements.tables import Cell, Row

_YES, _NO = ("1", "true", "yes", "y", "warm"), ("0", "false", "no", "n", "cold")
_LAUNCH_NUMBER = re.compile(r" \[\d+\]$")  # nvprof appends it to a name
_WHOLE_UNITS = {"cycle", "cycles", "sector", "sectors", "byte", "ns", "nsecond", "hz", "mhz"}
_BARE_POSITIVE = re.compile(r"(?=.*[1-9])[0-9]{1,9}([.,][0-9]*)?")


class _Numbers:
    """Reads numbers by the conventions that the table as a whole shows."""

    def __init__(self, rows: Sequence[Row], separator: str) -> None:
        cells = [(field, cell) for row in rows for field, cell in row.cells.items() if field in UNITS]
        self.marks = decimal_marks(cell.text for _, cell in cells)
        self.point_is_decimal = separator != ";" and not self.marks  # locales with a decimal comma use semicolons
        bare_rates = defaultdict(list)
        for field, cell in cells:
            if field.endswith("_rate") and (match := _BARE_POSITIVE.fullmatch(cell.text)):
                bare_rates[field].append(float(match[0].replace(",", ".")))
        # A noisy hit rate can pass 1, so it is the median that tells percent from fractions.
        self.percent = {field for field, rates in bare_rates.items() if median(rates) > 2}

    def plain(self, cell: Cell, whole: bool) -> tuple[float, str]:
        parts = split_cell(cell.text)
        if parts is None:
            raise InputError(f"{cell.text[:40]!r} is not a number")
        digits, exponent, unit = parts
        unit = unit or cell.unit
        whole = unit_key(unit) in _WHOLE_UNITS if unit else whole
        marks = {"."} if self.point_is_decimal and "." in digits and not whole else self.marks
        return to_float(digits, exponent, marks, whole), unit

    def read(self, field: str, cell: Cell) -> float:
        value, unit = self.plain(cell, whole=field.endswith(("cycles", "sectors")))
        unit = unit_key(unit) or ("%" if field in self.percent else "")
        if field == "clock" and not unit:  # no GPU's clock is open to doubt by a factor of 1000
            unit = "ghz" if value < 20 else "mhz" if value < 2e4 else "khz" if value < 2e7 else "hz"
        if unit not in UNITS[field]:
            cause = f"unknown unit {unit!r}" if unit else "no unit"
            example = {"seconds": "time (us)", "clock": "clock (MHz)"}.get(field, field)
            raise InputError(f"{cause}; head the column as in `{example}`")
        value *= UNITS[field][unit]
        if not (0 <= value < 1e18 if field in COUNTERS else 1e-12 < value < 1e18):
            raise InputError(f"{cell.text!r} is out of range: it must be a positive number")
        return value

    def setting(self, key: str, cell: Cell) -> str:
        """Text for `Gpu.set`, without separators or a decimal comma."""
        if split_cell(cell.text) is None:
            return cell.text
        value, unit = self.plain(cell, whole=KEYS[key].unit in ("count", "bytes", "cycles"))
        return f"{value:.15g}{'' if key == 'sms' else unit}"


def _card_figures(cells: dict[str, Cell], numbers: _Numbers) -> dict[str, float]:
    """DRAM moves the width of its bus twice a cycle. A figure that is absent or makes no sense is left out."""
    stated: dict[str, float] = defaultdict(float)
    for field in cells.keys() & {"l2_bytes", "memory_khz", "bus_bits"}:
        with suppress(InputError):
            stated[field] = numbers.plain(cells[field], whole=True)[0]
    figures = {"l2.size": stated["l2_bytes"], "dram.bandwidth": 2e3 * stated["memory_khz"] * stated["bus_bits"] / 8}
    return {key: value for key, value in figures.items() if KEYS[key].low <= value <= KEYS[key].high}


def _measurement(row: Row, numbers: _Numbers, file: str) -> Measurement:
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
                    values[field] = numbers.read(field, cell)
            elif field in KEYS:
                settings[field] = numbers.setting(field, cell)
            elif field == "set":
                settings |= {key: value for key, _, value in (item.partition("=") for item in cell.text.split())}
            elif field == "warm":
                if cell.text.lower() not in _YES + _NO:
                    raise InputError(f"{cell.text[:40]!r} is neither yes nor no")
                warm = cell.text.lower() in _YES
        except InputError as error:
            raise InputError(f"line {row.line}, {cell.heading}: {error}") from None
    name, workload, grid = (cells[field].text if field in cells else "" for field in ("name", "workload", "grid"))
    sizes = re.findall(r"\d{1,12}", grid) if grid.startswith("(") else re.findall(r"^\d{1,12}$", grid)
    return Measurement(
        name=_LAUNCH_NUMBER.sub("", name),
        workload=workload,
        cycles=values.get("cycles"),
        seconds=values.get("seconds"),
        sm_cycles=values.get("sm_cycles"),
        clock=values.get("clock"),
        settings=settings,
        counters={counter: values[counter] for counter in COUNTERS if counter in values},
        warm=warm,
        profiled=bool(row.tool),
        blocks=math.prod(map(int, sizes[:3])) if sizes else None,
        card=re.sub(r"^\d+$| \(\d+\)$", "", cells["card"].text) if "card" in cells else "",  # less its index
        card_figures=_card_figures(cells, numbers),
        file=file,
        line=row.line,
    )


def to_measurements(rows: Sequence[Row], separator: str, file: str) -> list[Measurement]:
    numbers = _Numbers(rows, separator)
    return [_measurement(row, numbers, file) for row in rows]
