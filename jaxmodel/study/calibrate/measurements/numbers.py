"""Numbers as profilers and spreadsheets write them, in any locale."""

import re
from collections.abc import Iterable

from jaxmodel.errors import InputError

MISSING = {"", "-", "--", "n/a", "na", "#n/a", "nan", "null", "none", "\u2013", "\u2014"}

_CELL = re.compile(r"([-+]?[\d.,]*\d[.]?)([eE][-+]?\d{1,3})?\s*([^\d\s.,].{0,20})?", re.ASCII)
_SPACED = re.compile(r"(?<=\d)[ '_\u00a0\u202f\u2009\u2019](?=\d{3}(?!\d))")
_WITH_MARK = {
    mark: re.compile(rf"[-+]?(\d*|[1-9]\d{{0,2}}(\{group}\d{{2,3}})*\{group}\d{{3}})(\{mark}\d*)?")
    for mark, group in (".,", ",.")
}
LONGEST = 60


def split_cell(cell: str) -> tuple[str, str, str] | None:
    """The digits, exponent and unit of a number, or None if it is no number."""
    match = len(cell) <= LONGEST and _CELL.fullmatch(_SPACED.sub("", cell).replace("\u00a0", " "))
    return (match[1], match[2] or "", match[3] or "") if match else None


def _readings(digits: str) -> list[str]:
    """The decimal marks with which `digits` is a number."""
    return [mark for mark, pattern in _WITH_MARK.items() if pattern.fullmatch(digits)]


def decimal_marks(cells: Iterable[str]) -> set[str]:
    """The decimal marks that some cell proves: 1.5 and 1,234,567 prove the point, and 1,234 proves nothing."""
    readings = (_readings(parts[0]) for cell in set(cells) if (parts := split_cell(cell)))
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
