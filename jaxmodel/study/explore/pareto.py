"""The designs that no other beats in each of two or three figures."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from jaxmodel.errors import InputError

# The column of each figure: the first of these that a table has.
FIGURES = {
    "area": ("area",),
    "power": ("watts",),
    "energy": ("geomean_joules", "weighted_joules", "joules"),
    "time": ("geomean_seconds", "weighted_seconds", "seconds"),
}
TIME_AND_AREA = ("area", "time")
_BLOCK = 512  # rows that are compared pair by pair

Front = bool | str | Sequence[str]


def column_of(table: pa.Table, figure: str = "time") -> str:
    if not (names := [name for name in FIGURES[figure] if name in table.column_names]):
        raise InputError(f"the table has no column of {figure}; run the sweep again")
    return names[0]


def front_figures(chosen: Front) -> tuple[str, ...]:
    """In the order of FIGURES. True stands for time and area, and False for no front."""
    if isinstance(chosen, bool):
        return TIME_AND_AREA if chosen else ()
    names = [name.lower() for name in (re.findall(r"\w+", chosen) if isinstance(chosen, str) else chosen)]
    figures = tuple(figure for figure in FIGURES if figure in names)
    if len(figures) != len(names) or len(figures) not in (2, 3):
        raise InputError(f"--pareto takes two or three of time, area, energy and power; not {','.join(names)!r}")
    return figures


def pareto_front(table: pa.Table, figures: Sequence[str] = TIME_AND_AREA) -> pa.Table:
    """Sorted by the first figure. Of equal rows the first is kept, and one that cannot launch never is."""
    points = np.stack([table[column_of(table, figure)].to_numpy() for figure in figures], axis=1)
    order = np.flatnonzero(np.isfinite(points).all(axis=1))
    if len(figures) == 2 and len(order) > _BLOCK:  # the front of a sample beats nearly all, and spares sorting them
        sample = np.random.default_rng(0).choice(order, _BLOCK)  # evenly spaced rows of a sweep would be alike
        sample = sample[np.argsort(points[sample, 0])]
        x, y = np.concatenate([[[-np.inf, np.inf]], points[sample[_improving(points[sample, 1])]]]).T
        order = order[points[order, 1] <= y[np.searchsorted(x, points[order, 0], "right") - 1]]
    order = order[np.argsort(points[order, 0], kind="stable")]
    # Ties in the first figure could let a worse row in, so a second pass sorts the few that are left by all.
    for _ in range(2):
        order = order[_improving(points[order, 1]) if len(figures) == 2 else _unbeaten(points[order, 1:])]
        order = order[np.lexsort(points[order].T[::-1])]
    return table.take(order)


def _improving(values: np.ndarray) -> np.ndarray:
    """Whether each is below all before it."""
    return values < np.minimum.accumulate(np.concatenate([[np.inf], values]))[:-1]


def _unbeaten(pairs: np.ndarray) -> np.ndarray:
    """Whether no earlier row is as low in both columns. The earlier blocks' best form a falling staircase."""
    kept, stairs = np.zeros(len(pairs), bool), np.array([[-np.inf, np.inf]])
    for start in range(0, len(pairs), _BLOCK):
        block = pairs[start : start + _BLOCK]
        below = np.flatnonzero(block[:, 1] < stairs[np.searchsorted(stairs[:, 0], block[:, 0], "right") - 1, 1])
        x, y = block[below].T
        below = below[~np.tril((x <= x[:, None]) & (y <= y[:, None]), -1).any(axis=1)]
        kept[start + below] = True
        steps = np.concatenate([stairs[1:], block[below]])
        steps = steps[np.argsort(steps[:, 0], kind="stable")]
        stairs = np.concatenate([stairs[:1], steps[_improving(steps[:, 1])]])
    return kept
