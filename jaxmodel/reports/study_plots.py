"""Plots of sweeps and of sensitivity."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import format_value
from jaxmodel.names import short_name
from jaxmodel.reports.figures import BLUE, GREY, ORANGE, figure
from jaxmodel.reports.study_tables import telling_keys
from jaxmodel.study.explore.results import cost_column, design_columns, pareto_front
from jaxmodel.text import plain, quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_CURVES = 10
MOST_TICKS = 9


def plot_sweep(table: pa.Table, path: str | Path, *, axes: Sequence[str] | None = None, title: str = "") -> "Figure":
    """A curve for one axis, a heat map for a grid of two, and otherwise time against area, with its front.

    `axes` names what was varied, where keys moved together (`sms+l2.size`). `()` asks for the front.
    """
    designs = {name: values for name, values in design_columns(table).items() if name in KEYS}
    axes = list(designs) if axes is None else axes
    leading = [designs[axis.split("+")[0]] for axis in axes]
    with figure(path, 7, 4.5) as drawing:
        chart = drawing.subplots()
        chart.set_title(plain(title))
        if len(axes) == 1:
            _curves(chart, table, axes[0], leading[0])
        else:
            table, leading = _summed(table, leading)
            if len(axes) == 2 and len(np.unique(leading[0])) * len(np.unique(leading[1])) == len(table):
                _heat_map(chart, table, axes, leading)
            else:
                _front(chart, table)
    return drawing


def _summed(table: pa.Table, leading: list[np.ndarray]) -> tuple[pa.Table, list[np.ndarray]]:
    """A row for each design, from a row for each design and kernel."""
    if "kernel" not in table.column_names:
        return table, leading
    first = np.flatnonzero(table["kernel"].to_numpy() == 0)
    columns = {"seconds": np.add.reduceat(table["seconds"].to_numpy(), first), "area": table["area"].take(first)}
    return pa.table(columns), [values[first] for values in leading]


def _time_label(table: pa.Table) -> str:
    return cost_column(table).replace("seconds", "time").replace("_", " ")


def _time_ticks(axis: Any) -> None:
    axis.set_major_formatter(lambda seconds, _: quantity(seconds, "s") if seconds else "0")


def _curves(chart: "Axes", table: pa.Table, axis: str, values: np.ndarray) -> None:
    from matplotlib.ticker import MaxNLocator

    key, seconds = KEYS[axis.split("+")[0]], table[cost_column(table)].to_numpy()
    kernel = table["kernel"].to_numpy() if "kernel" in table.column_names else np.zeros(len(table), int)
    longest = np.argsort(-np.bincount(kernel, np.nan_to_num(seconds)))[:MOST_CURVES]
    for index in longest:
        rows = np.flatnonzero(kernel == index)
        rows = rows[np.argsort(values[rows], kind="stable")]
        name = plain(short_name(table["kernel_name"][rows[0]].as_py(), 30)) if len(longest) > 1 else None
        chart.plot(values[rows], seconds[rows], marker="o" if len(rows) <= 50 else "", markersize=4, label=name)
    if (refused := np.isnan(seconds)).any():
        chart.plot(values[refused], np.zeros(refused.sum()), "x", color=ORANGE, clip_on=False, label="cannot launch")
    if chart.get_legend_handles_labels()[0]:
        chart.legend(frameon=False, fontsize="small")
    distinct = np.unique(values)
    if len(distinct) > 3 and distinct[0] > 0 and np.median(distinct) < np.sqrt(distinct[0] * distinct[-1]) * 1.1:
        chart.set_xscale("log", base=2)
        chart.minorticks_off()
    if len(distinct) <= MOST_TICKS:
        chart.set_xticks(distinct)
    elif key.unit == "bytes" and chart.get_xscale() == "linear":
        unit = 1024.0 ** int(np.log2(distinct[-1]) / 10)
        ticks = unit * np.array(MaxNLocator(MOST_TICKS).tick_values(distinct[0] / unit, distinct[-1] / unit))
        chart.set_xticks(ticks[(ticks >= distinct[0]) & (ticks <= distinct[-1])])
    chart.xaxis.set_major_formatter(lambda value, _: format_value(key, value, 4))
    _time_ticks(chart.yaxis)
    chart.set(xlabel=_axis_label(axis), ylabel=_time_label(table), ylim=(0, None))
    chart.grid(alpha=0.3)


def _axis_label(axis: str) -> str:
    first, *others = axis.split("+")
    return f"{first}, with {' and '.join(others)}" if others else first


def _heat_map(chart: "Axes", table: pa.Table, axes: Sequence[str], leading: list[np.ndarray]) -> None:
    from matplotlib import colormaps

    (xs, column), (ys, row) = (np.unique(values, return_inverse=True) for values in leading)
    grid = np.full((len(ys), len(xs)), np.nan)
    grid[row, column] = table[cost_column(table)].to_numpy()
    image = chart.imshow(grid, colormaps["viridis_r"].with_extremes(bad="#dddddd"), aspect="auto", origin="lower")
    label = _time_label(table) + (" (grey: cannot launch)" if np.isnan(grid).any() else "")
    _time_ticks(chart.figure.colorbar(image, label=label).ax.yaxis)
    for side, axis, values in zip((chart.xaxis, chart.yaxis), axes, (xs, ys), strict=True):
        ticks = np.arange(0, len(values), -(-len(values) // MOST_TICKS))
        side.set_ticks(ticks, [format_value(KEYS[axis.split("+")[0]], value, 4) for value in values[ticks]])
        side.set_label_text(_axis_label(axis))
    if max(grid.shape) < MOST_TICKS and np.isfinite(grid).any():
        for (y, x), seconds in np.ndenumerate(grid):
            colour = "white" if seconds > (np.nanmin(grid) + np.nanmax(grid)) / 2 else "black"
            chart.text(x, y, quantity(seconds, "s"), ha="center", va="center", color=colour, fontsize=8)


def _front(chart: "Axes", table: pa.Table) -> None:
    front, time = pareto_front(table), cost_column(table)
    if len(front) < len(table):
        size, alpha = (10, 0.7) if len(table) < 10_000 else (3, 0.3)
        points = table["area"].to_numpy(), table[time].to_numpy()
        chart.scatter(*points, size, GREY, alpha=alpha, linewidths=0, rasterized=True, label="designs")
    seconds = front[time].to_numpy()
    chart.step(front["area"].to_numpy(), seconds, ".-", where="post", color=BLUE, label="Pareto front")
    top = 1.15 * seconds.max() if len(front) > 1 else None
    chart.set(xlabel="estimated area (mm2)", ylabel=_time_label(table), ylim=(0, top))
    _time_ticks(chart.yaxis)
    chart.legend(frameon=False)
    chart.grid(alpha=0.3)


def plot_sensitivity(table: pa.Table, path: str | Path, *, top: int = 15, title: str = "") -> "Figure":
    """A tornado of the whole mix: each key's elasticity, beside the true effect of halving and doubling it."""
    if "kernel" in table.column_names:
        table = table.filter(pc.is_null(table["kernel"]))
    rows = telling_keys(table.to_pylist())[: top or None][::-1]
    with figure(path, 9, 1.6 + 0.3 * len(rows)) as drawing:
        slopes, effects = drawing.subplots(1, 2, sharey=True, width_ratios=(2, 3))
        place = np.arange(len(rows))
        slopes.barh(place, [row["elasticity"] for row in rows], 0.6, color=GREY, tick_label=[r["key"] for r in rows])
        for name, colour, shift in (("halved", ORANGE, 0.18), ("doubled", BLUE, -0.18)):
            change = np.array([row[name] for row in rows], float) - 1
            effects.barh(place + shift, change, 0.36, color=colour, label=name)
            for y in place[np.isnan(change)]:
                effects.text(0, y + shift, " not possible", color=colour, va="center", fontsize=7)
        slopes.set_xlabel("elasticity: d log time / d log value")
        effects.set_xlabel("change in time")
        effects.xaxis.set_major_formatter(lambda change, _: f"{change:+.0%}" if change else "0")
        effects.legend(frameon=False, loc="lower right")
        for chart in slopes, effects:
            chart.axvline(0, color="black", linewidth=0.8)
            chart.grid(axis="x", alpha=0.3)
        drawing.suptitle(plain(title))
    return drawing
