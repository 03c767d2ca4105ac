"""What `--vary KEY=VALUES` means: keys that move together, and the values that they take."""

import math
from collections.abc import Callable, Iterable, Mapping, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.buildable import ladder, rounded
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS, Key
from jaxmodel.hardware.values import check_values, find_key, is_whole, parse_amount, parse_factor, parse_value

Columns = dict[str, np.ndarray]  # designs: an array of values for each key
Derive = Mapping[str, Callable[[Gpu], Any]]  # keys that follow from the others

MOST_VALUES = 10**7  # on one axis


@dataclass(frozen=True)
class Axis:
    """A list of values, or, if `is_range`, the two ends of a range."""

    values: Columns
    is_range: bool

    @property
    def name(self) -> str:
        return "+".join(self.values)

    def __len__(self) -> int:
        return len(next(iter(self.values.values())))

    def at(self, position: np.ndarray) -> Columns:
        """Buildable values at positions in [0, 1], each as likely as any other."""
        if not self.is_range:
            index = np.minimum(position * len(self), len(self) - 1).astype(np.int64)
            return {name: values[index] for name, values in self.values.items()}
        return {name: _within(KEYS[name], low, high, position) for name, (low, high) in self.values.items()}

    def sorted(self) -> "Axis":
        order = np.argsort(next(iter(self.values.values())), kind="stable")
        return Axis({name: values[order] for name, values in self.values.items()}, self.is_range)


def _within(key: Key, low: float, high: float, position: np.ndarray) -> np.ndarray:
    if not (rungs := ladder(key)):
        return low + position * (high - low)
    first, last = rungs.within(low, high)
    if first > last:  # the range is narrower than a rung
        return np.round(low + position * (high - low))
    return rungs.value(np.minimum(first + np.floor(position * (last - first + 1)), last)).astype(float)


def with_derived(gpu: Gpu, designs: Columns, derive: Derive | None) -> Columns:
    """The designs, and then each derived key in turn, rounded to a buildable value."""
    count = len(next(iter(designs.values())))
    for name, function in (derive or {}).items():
        key = find_key(name)
        if key.name in designs:
            raise InputError(f"{key.name} is both varied and derived; keep one")
        values = np.asarray(function(gpu.set({k: v for k, v in designs.items() if k in KEYS})), float)
        if values.shape not in ((), (count,)) or not np.isfinite(values).all():
            raise InputError(f"the function that derives {key.name} must give a finite number for each design")
        designs = designs | {key.name: np.broadcast_to(rounded(key, values), count)}
    return designs


def parse_axes(gpu: Gpu, vary: Mapping[str, Any], ranges: bool) -> list[Axis]:
    """An axis for each entry. `low:high` and `(low, high)` are ranges where `ranges` allows them."""
    axes, seen = [], set()
    for names, given in vary.items():
        keys = [find_key(name) for name in str(names).split("+")]
        for key in keys:
            if key.name in seen:
                raise InputError(f"{key.name} is varied twice; give it once")
            seen.add(key.name)
        ends = _ends(given, ranges)
        if ends and not ranges:
            raise InputError(f"{names}={given} has no step; write low:high:step, or add --samples N")
        if not isinstance(given, str | Sized) and isinstance(given, Iterable):
            given = list(given)
        values = {key.name: (_range if ends else _list)(key, ends or given, float(gpu[key.name])) for key in keys}
        if len({len(column) for column in values.values()}) > 1:
            raise InputError(f"{names}: the keys get different numbers of values; use factors, as in x0.5,x1,x2")
        axes.append(Axis(values, bool(ends)))
    if not axes:
        raise InputError("nothing to vary; give a key and its values, as in --vary sms=32,64,128")
    return axes


def _ends(given: Any, ranges: bool) -> tuple[Any, ...]:
    if isinstance(given, str):
        return tuple(given.split(":")) if given.count(":") == 1 and "," not in given else ()
    return given if ranges and isinstance(given, tuple) and len(given) == 2 else ()


def _range(key: Key, ends: Iterable[Any], own: float) -> np.ndarray:
    low, high = (parse_value(key, end, own) for end in ends)
    if low > high:
        raise InputError(f"{key.name}: the range runs backwards; write low:high")
    return np.array([low, high])


def _list(key: Key, given: Any, own: float) -> np.ndarray:
    if isinstance(given, str):
        given = [item for item in given.split(",") if item.strip()]
    if isinstance(given, range) or getattr(given, "ndim", 0) > 0:
        _require_few(key, len(given))
    if isinstance(given, range):
        given = np.arange(given.start, given.stop, given.step)
    items = given if isinstance(given, Iterable) else [given]
    if hasattr(items, "dtype") and np.asarray(items).dtype.kind in "iuf":
        values = np.asarray(items, np.float64).ravel()
    else:
        values = np.concatenate([np.zeros(0), *(_item(key, item, own) for item in items)])
    if not len(values):
        raise InputError(f"{key.name} has no values; give at least one")
    return check_values(key, values)


def _item(key: Key, item: Any, own: float) -> np.ndarray:
    """One value, or `low:high:step`. Between plain ends, a step such as `x2` multiplies."""
    if not isinstance(item, str) or ":" not in item:
        return np.array([parse_amount(key, item, own)])
    parts = item.split(":")
    if len(parts) != 3:
        raise InputError(f"{key.name}: {item!r} is not of the form low:high:step")
    factors = [parse_factor(part) for part in parts]
    low, high, step = (
        parse_amount(key, part, own) if factor is None else own * factor
        for part, factor in zip(parts, factors, strict=True)
    )
    ratio = factors[2] if factors[0] is None and factors[1] is None else None
    if not (low <= high < math.inf and (0 < step < math.inf if ratio is None else 1 < ratio < math.inf and low > 0)):
        raise InputError(f"{key.name}: {item!r} never ends or has no values; write low:high:step, with low first")
    steps = (high - low) / step if ratio is None else (math.log(high) - math.log(low)) / math.log(ratio)
    _require_few(key, steps + 1)
    index = np.arange(math.floor(steps + 1e-9) + 1)
    values = low + step * index if ratio is None else low * ratio**index
    scaled = any(factor is not None for factor in factors)
    return np.floor(values + 0.5) if scaled and is_whole(key) else np.minimum(values.round(12), high)


def _require_few(key: Key, count: float) -> None:
    if count > MOST_VALUES:
        raise InputError(f"{key.name} takes {count:,.0f} values, too many for a grid; use low:high with --samples N")
