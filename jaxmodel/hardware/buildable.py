"""The values that hardware can be built with, and the rules that tie one key to another."""

import math
from collections.abc import Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

import numpy as np

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KIB, Key
from jaxmodel.hardware.values import find_key, is_whole

DIGITS = 4  # significant ones, of a key that takes any value

# Buildable values are the multiples of a unit and, below it, its halves: 1, 2, 4, 8, 16, 32, 64, 96...
_POWERS_OF_TWO = 2**40
_UNITS = {
    "pipes.tensor.lanes": 256,
    "pipes.*.lanes": 32,
    "sm.max_warps": 4,
    "sm.registers": 8192,
    "l1.size": 8 * KIB,
    "l1.bandwidth": 32,
    "l2.size": 256 * KIB,
    **dict.fromkeys(("sm.subcores", "shared.banks", "l?.ways", "l?.line", "l2.partitions"), _POWERS_OF_TWO),
}
# In order: the first key is at most the second; and then a whole multiple of the second.
AT_MOST = (
    ("shared.max_size", "l1.size"),
    ("shared.carveout", "shared.max_size"),
    ("sm.max_blocks", "sm.max_warps"),
)
MULTIPLE_OF = (("sm.max_warps", "sm.subcores"), ("l2.slices", "l2.partitions"))


class Ladder(NamedTuple):
    """A key's buildable values, numbered by whole rungs."""

    unit: float
    halves: bool = False

    def rung(self, value: Any) -> Any:
        """Fractional between two rungs. Zero stands one below 1."""
        if not self.halves:
            return value / self.unit
        return np.where(value < self.unit, 1 + np.log2(np.maximum(value, 0.5) / self.unit), value / self.unit)

    def value(self, rung: Any) -> Any:
        if not self.halves:
            return rung * self.unit
        return np.floor(self.unit * np.where(rung < 1, 2.0 ** (np.minimum(rung, 1) - 1), rung))

    def within(self, low: float, high: float) -> tuple[int, int]:
        """The first and the last rung of a range."""
        return math.ceil(self.rung(low) - 1e-9), math.floor(self.rung(high) + 1e-9)


def ladder(key: Key) -> Ladder | None:
    """None for a key that takes any value."""
    if unit := next((unit for pattern, unit in _UNITS.items() if fnmatchcase(key.name, pattern)), None):
        return Ladder(unit, halves=True)
    return Ladder(key.step or 1) if key.step or is_whole(key) else None


def rounded(key: Key, values: Any) -> np.ndarray:
    """Down to the key's ladder, or to DIGITS digits; and within its bounds."""
    values = np.clip(np.asarray(values, float), key.low, key.high)
    if rungs := ladder(key):
        return np.maximum(rungs.value(np.floor(rungs.rung(values) + 1e-9)), key.low)
    exponent = np.floor(np.log10(np.where(values > 0, values, 1))) + 1 - DIGITS
    up, down = 10.0 ** np.maximum(exponent, 0), 10.0 ** np.maximum(-exponent, 0)
    return np.clip(np.round(values / up * down) * up / down, key.low, key.high)


def corrections(gpu: Gpu, changed: Collection[str]) -> dict[str, np.ndarray]:
    """The values that the rules give to keys, for each rule that one of the `changed` keys is part of."""
    values: dict[str, np.ndarray] = {}
    for name, other in (*MULTIPLE_OF, *AT_MOST):
        if {name, other} & {*changed, *values}:
            own, bound = (np.asarray(values.get(key, gpu[key])) for key in (name, other))
            is_bound = (name, other) in AT_MOST
            values[name] = np.minimum(own, bound) if is_bound else np.maximum(own // bound, 1) * bound
    return values


def buildable(gpu: Gpu, design: Mapping[str, Any]) -> Gpu:
    """As `gpu.set(design)`, with the rounding of `optimize`: each value goes down to a buildable one, and keys that
    depend on it follow, as shared memory does when L1 shrinks. A value may be an array, of many designs."""
    given = gpu.set({name: np.asarray(v, float) if not isinstance(v, str) else v for name, v in design.items()})
    values = {(key := find_key(name)).name: rounded(key, given[name]) for name in design}
    values |= corrections(gpu.set(values), values)
    changes = {name: v for name, v in values.items() if name in map(str.lower, design) or np.any(v != gpu[name])}
    return gpu.set({name: v if v.ndim else float(v) for name, v in changes.items()})
