"""Numbers as profilers and spreadsheets write them, in any locale."""

import re
from collections.abc import Iterable
from functools import cached_property

from jaxmodel.errors import InputError
from jaxmodel.hardware.keys import Key
from jaxmodel.hardware.values import is_whole
from jaxmodel.study.tables.columns import unit_key

MISSING = {"", "-", "--", "n/a", "na", "#n/a", "nan", "null", "none", "\u2013", "\u2014"}

_CELL = re.compile(r"([-+]?[\d.,]*\d[.]?)([eE][-+]?\d{1,3})?\s*([^\d\s.,].{0,20})?", re.ASCII)
_SPACED = re.compile(r"(?<=\d)[ '_\u00a0\u202f\u2009\u2019](?=\d{3}(?!\d))")
_WITH_MARK = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?")
    for mark, group in (".,", ",.")
}
_WHOLE_UNITS = {"cycle", "cycles", "sector", "sectors", "byte", "ns", "nsecond", "hz", "mhz"}
LONGEST = 60

# A bare number that reads alike by every convention, as 1.234 does not. Arrow matches it against whole columns.
UNAMBIGUOUS = r"^(\d+|0\.\d+|\d+\.(\d{1,2}|\d{4,})|\d{4,}\.\d+|\d(\.\d+)?[eE][-+]?\d{1,3})$"


class Numbers:
    """Reads numbers by the conventions that a table as a whole shows."""

    def __init__(self, cells: Iterable[str], separator: str) -> None:
        self._cells, self._separator = cells, separator

    @cached_property
    def _marks(self) -> set[str]:
        return decimal_marks(cell.strip("xX") for cell in self._cells)

    def read(self, text: str, unit: str, whole: bool) -> tuple[float, str]:
        """The number and its unit. `unit` is the column's, and `whole` says whether a bare number counts things."""
        if _is_whole_number(text):
            return float(text), unit
        parts = split_cell(text)
        if parts is None:
            raise InputError(f"{text[:40]!r} is not a number")
        digits, exponent, unit = parts[0], parts[1], parts[2] or unit
        whole = unit_key(unit) in _WHOLE_UNITS if unit else whole
        # Locales with a decimal comma use semicolons.
        point_is_decimal = self._separator != ";" and not self._marks and "." in digits and not whole
        return to_float(digits, exponent, {"."} if point_is_decimal else self._marks, whole), unit

    def setting(self, key: Key, text: str, unit: str) -> str:
        """Text for `Gpu.set`, without separators or a decimal comma."""
        if text[:1] in "xX" and split_cell(text[1:]):
            return f"x{self.read(text[1:], '', whole=False)[0]:.15g}"
        if split_cell(text) is None:
            return text
        if key.unit == "cycles" and unit_key(unit) in _WHOLE_UNITS:
            unit = ""  # a latency need not be whole
        thousands = key.unit in ("cycles", "B/cycle") and "," in text and self._separator != ";"
        value, unit = self.read(text, unit, whole=is_whole(key) or thousands)
        if key.unit == "Hz" and not unit:
            unit = clock_unit(value)
        return f"{value:.15g}{'' if unit_key(unit) in ('sm', 'sms') else unit}"


def clock_unit(value: float) -> str:
    """No GPU's clock is open to doubt by a factor of 1000."""
    return "ghz" if value < 20 else "mhz" if value < 2e4 else "khz" if value < 1e7 else "hz"


def split_cell(cell: str) -> tuple[str, str, str] | None:
    """The digits, exponent and unit of a number, or None if it is no number."""
    match = len(cell) <= LONGEST and _CELL.fullmatch(_SPACED.sub("", cell).replace("\u00a0", " "))
    return (match[1], match[2] or "", match[3] or "") if match else None


def _is_whole_number(cell: str) -> bool:
    return len(cell) <= LONGEST and cell.isascii() and cell.isdecimal()


def _readings(digits: str) -> list[str]:
    """The decimal marks with which `digits` is a number."""
    return [mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(digits)]


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves: 1.5 and 1,234,567 prove the point, and 1,234 proves nothing."""
    marked = (cell for cell in set(cells) if not _is_whole_number(cell))
    readings = (_readings(parts[0]) for cell in marked if (parts := split_cell(cell)))
    return {marks[0] for marks in readings if len(marks) == 1}


def to_float(digits: str, exponent: str, marks: set[str], whole: bool) -> float:
    """Where 1,234 or 1.234 could be either, `marks` decides; failing that, a `whole` quantity is in the thousands."""
    readings = _readings(digits)
    if not readings:
        raise InputError(f"{digits!r} is not a number")
    if len(readings) == 2 and not digits.lstrip("+-").isdigit():
        written = "." if "." in digits else ","
        if exponent:
            readings = [written]
        elif len(marks) == 1:
            readings = list(marks)
        elif whole:
            readings.remove(written)
        else:
            raise InputError(
                f"{digits!r} may have a decimal mark or a thousands separator; write it as "
                f"{digits.replace(written, '')} or {digits.replace(written, '.')}0"
            )
    group = "," if readings[0] == "." else "."
    return float(digits.replace(group, "").replace(",", ".") + exponent)
