"""Values as users type them (`25MiB`, `x2`, `lrr`), to numbers in a key's own unit and back."""

import difflib
import math
import numbers
import re
from typing import TYPE_CHECKING

from jaxmodel.errors import InputError
from jaxmodel.hardware.keys import KEYS, Key

if TYPE_CHECKING:
    import numpy as np

_BINARY = {"": 1, "K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}
_DECIMAL = {"": 1, "k": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}

# The suffixes that values are written with, smallest first.
_WRITTEN: dict[str, dict[str, float]] = {
    "bytes": {f"{prefix}iB" if prefix else "B": factor for prefix, factor in _BINARY.items()},
    "Hz": {f"{prefix}Hz": _DECIMAL[prefix] for prefix in ("", "k", "M", "G")},
    "B/s": {f"{prefix}B/s": factor for prefix, factor in _DECIMAL.items()},
}
# Those that are only read. Data sheets give on-chip sizes in KB and MB, and mean powers of 1024.
_ALSO_READ: dict[str, dict[str, float]] = {
    "bytes": {prefix + end: factor for prefix, factor in _BINARY.items() for end in ("B", "")},
    "B/s": {f"{prefix}iB/s": factor for prefix, factor in _BINARY.items() if prefix},
    "B/cycle": {"B/clk": 1, "KiB/cycle": 2**10},
    "count": {"K": 2**10},
    "cycles": {"cycle": 1},
    "fraction": {"%": 0.01},
}
_NUMBER = r"[-+]?(?:\d[\d_]*(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_QUANTITY = re.compile(rf"({_NUMBER})\s*(\S*)", re.IGNORECASE)
_SCALE = re.compile(rf"x\s*({_NUMBER})|({_NUMBER})\s*x", re.IGNORECASE)
_LONGEST_VALUE = 100


def find_key(name: str) -> Key:
    """The key of this name, in any letter case."""
    wanted = str(name).strip().lower()
    if wanted in KEYS:
        return KEYS[wanted]
    (nearest,) = difflib.get_close_matches(wanted[:_LONGEST_VALUE], KEYS, n=1, cutoff=0)
    raise InputError(f"unknown hardware key {name!r}; the nearest is {nearest!r} (`jaxmodel gpus h200` lists all)")


def is_whole(key: Key) -> bool:
    return key.unit in ("count", "bytes", "choice")


def parse_value(key: Key, value: object, current: float) -> float:
    """A checked value of `key`, from a number or text. `x2` scales `current`."""
    return check_value(key, parse_amount(key, value, current))


def parse_amount(key: Key, value: object, current: float) -> float:
    """As `parse_value`, without the check of bounds: for the step of a range."""
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return math.inf if isinstance(value, int) and abs(value) > 1e300 else float(value)
    if not isinstance(value, str) or len(value) > _LONGEST_VALUE:
        raise InputError(f"{key.name}: expected {_expected(key)}, not {value!r:.40}")
    text = value.strip().lower()
    if text in key.choices:
        return float(key.choices.index(text))
    if not key.choices and (factor := parse_factor(text)) is not None:
        scaled = current * factor
        return float(math.floor(scaled + 0.5)) if is_whole(key) and math.isfinite(scaled) else scaled
    suffixes = {"": 1, key.unit: 1} | _ALSO_READ.get(key.unit, {}) | _WRITTEN.get(key.unit, {})
    factors = {suffix.lower(): factor for suffix, factor in suffixes.items()}
    quantity = _QUANTITY.fullmatch(text)
    if not quantity or quantity[2] not in factors:
        raise InputError(f"{key.name}: expected {_expected(key)}, not {value!r}")
    return float(f"{_number(quantity[1]) * factors[quantity[2]]:.15g}")


def parse_factor(text: str) -> float | None:
    """2 for `x2`; None for anything but a factor."""
    scale = _SCALE.fullmatch(text.strip()[: _LONGEST_VALUE + 1])
    return _number(scale[1] or scale[2]) if scale else None


def check_values(key: Key, values: "np.ndarray") -> "np.ndarray":
    """`check_value` for an array of floats."""
    if len(values):
        for value in values.min(), values.max(), values[(values != values.round()).argmax()]:
            check_value(key, float(value))
    return values.round() if is_whole(key) else values


def check_value(key: Key, value: float) -> float:
    if not key.low <= value <= key.high:
        bounds = " or ".join(key.choices) or f"from {format_value(key, key.low)} to {format_value(key, key.high)}"
        raise InputError(f"{key.name} = {format_value(key, value)} is out of bounds: it must be {bounds}")
    if key.unit == "bytes":
        return float(round(value))
    if is_whole(key) and value != round(value):
        raise InputError(f"{key.name} = {value:g} must be a whole number")
    return value


def format_value(key: Key, value: float, digits: int = 6) -> str:
    """Text that `parse_value` reads back: `25MiB`, `1.98GHz`, `lrr`, `132`."""
    value = float(value)
    if key.choices and value in range(len(key.choices)):
        return key.choices[int(value)]
    for suffix, factor in reversed(_WRITTEN.get(key.unit, {}).items()):
        short = f"{value / factor:.{digits}g}"
        exact = key.unit != "bytes" or factor == 1 or (value / factor * 4).is_integer()
        if abs(value) >= factor and exact:
            return (f"{value / factor:.15g}" if key.unit == "bytes" else short) + suffix
    return f"{value:.{15 if is_whole(key) else digits}g}"


def _number(text: str) -> float:
    return float(text.replace("_", ""))


def _expected(key: Key) -> str:
    return " or ".join(key.choices) or f"a value such as {format_value(key, key.default)}, or a factor such as x2"
