"""Plots of a sweep, and of the search for the best design."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import format_value
from jaxmodel.names import short_name
from jaxmodel.reports.figures import BLUE, GREY, ORANGE, WIDE, figure, ratio_axis, unit_axis
from jaxmodel.reports.sweep_tables import figure_name, speedup_name
from jaxmodel.study.explore.pareto import FIGURES, TIME_AND_AREA, Front, column_of, front_figures, pareto_front
from jaxmodel.study.explore.results import LABEL, design_columns
from jaxmodel.text import plain

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Row = Mapping[str, Any]

MOST_CURVES = 10
MOST_TICKS = 9
SPARSEST_GRID = 4  # cells for each design, of a heat map from which a budget has cut some
LOG_SPAN = 8  # values that span this factor get a logarithmic axis
_UNITS = {"area": "mm2", "power": "W", "energy": "J", "time": "s"}
_MARKED = {"speedup", *(column for columns in FIGURES.values() for column in columns)}
_MARKERS = "os^Dv<>ph*"  # curves differ in print too


def plot_sweep(
    table: pa.Table,
    path: str | Path,
    *,
    axes: Sequence[str] | None = None,
    pareto: Front = TIME_AND_AREA,
    baseline: Row | None = None,
    max_area: float = math.inf,
    max_power: float = math.inf,
    title: str = "",
) -> "Figure":
    """Curves of the speed-up for one axis, a heat map for a grid of two, and otherwise the designs and their front.

    Args:
        table, path, title: The rows of a sweep, the file to write, and its heading.
        axes: What was varied, where keys moved together (`sms+l2.size`). `()` asks for the front.
        pareto: The figures of that front. A third is drawn as colour.
        baseline: A design to mark, from `jaxmodel.baseline`.
        max_area, max_power: Budgets to mark.
    """
    designs = {name: values for name, values in design_columns(table).items() if name in KEYS}
    axes = list(designs) if axes is None else axes
    leading = [designs[axis.split("+")[0]] for axis in axes]
    with figure(path, 5.5, 3.6) as drawing:
        chart = drawing.subplots()
        chart.set_title(plain(title))
        if len(axes) == 1:
            _curves(chart, table, axes[0], leading[0], baseline)
        else:
            table, leading = _summed(table, leading)
            cells, has_budget = math.prod(len(np.unique(each)) for each in leading), min(max_area, max_power) < math.inf
            if len(axes) == 2 and len(table) <= cells <= len(table) * (SPARSEST_GRID if has_budget else 1):
                _heat_map(chart, table, axes, leading, baseline, "over budget" if has_budget else "cannot launch")
            else:
                figures = front_figures(pareto or True)
                _front(chart, table, figures)
                _finish_scatter(chart, table, figures, baseline, {"area": max_area, "power": max_power})
    return drawing


def plot_search(
    tried: Sequence[pa.Table],
    best: Row,
    baseline: Row,
    path: str | Path,
    *,
    minimize: str,
    max_area: float,
    max_power: float,
    title: str,
) -> "Figure":
    """The designs that `optimize` tried, against area and against power."""
    table, budgets = pa.concat_tables(tried), {"area": max_area, "power": max_power}
    table = table.filter(pc.is_valid(table["watts"]))
    within = (table["area"].to_numpy() <= max_area) & (table["watts"].to_numpy() <= max_power)
    goal = "time" if minimize == "time" else "energy"
    with figure(path, WIDE, 3.3) as drawing:
        charts = drawing.subplots(1, 2, sharey=True)
        for chart, against in zip(charts, ("area", "time" if minimize == "edp" else "power"), strict=True):
            for chosen, colour, label in ((~within, GREY, "over budget"), (within, BLUE, "within budget")):
                if chosen.any():
                    _cloud(chart, table.filter(chosen), (against, goal), colour, label)
            point = (_values(pa.Table.from_pylist([best]), name) for name in (against, goal))
            chart.plot(*point, "o", color=ORANGE, markeredgecolor="black", label="best", zorder=4)
            _finish_scatter(chart, table, (against, goal), baseline, budgets)
            chart.get_legend().remove()
        marks = {
            label: mark for chart in charts for mark, label in zip(*chart.get_legend_handles_labels(), strict=True)
        }
        drawing.legend([*marks.values()], [*marks], loc="outside lower center", ncols=5, frameon=False, scatterpoints=3)
        charts[1].set_ylabel("")
        drawing.suptitle(plain(title))
    return drawing


def _summed(table: pa.Table, leading: list[np.ndarray]) -> tuple[pa.Table, list[np.ndarray]]:
    """A row for each design, from a row for each design and kernel."""
    if "kernel" not in table.column_names:
        return table, leading
    first = np.flatnonzero(table["kernel"].to_numpy() == 0)
    seconds = table["seconds"].to_numpy()
    total, own = (np.add.reduceat(values, first) for values in (seconds, seconds * table["speedup"].to_numpy()))
    columns = {"seconds": total, "speedup": own / total, "area": table["area"].take(first)}
    if "joules" in table.column_names:
        joules = np.add.reduceat(table["joules"].to_numpy(), first)
        columns |= {"joules": joules, "watts": joules / total}
    return pa.table(columns), [values[first] for values in leading]


def _has_speedup(table: pa.Table) -> bool:
    """It has none if a kernel cannot launch on the GPU as given."""
    return bool(np.isfinite(table["speedup"].to_numpy()).any())


def _values(table: pa.Table, name: str) -> np.ndarray:
    """One of FIGURES, with the time as a speed-up."""
    column = "speedup" if name == "time" and _has_speedup(table) else column_of(table, name)
    return np.asarray(table[column].to_numpy(), float)


def _label_axis(axis: Any, table: pa.Table, name: str) -> None:
    if name == "time" and _has_speedup(table):
        return ratio_axis(axis, speedup_name(table.column_names))
    label = "estimated area" if name == "area" else figure_name(column_of(table, name))
    unit_axis(axis, label, _UNITS[name], float(np.nan_to_num(_values(table, name)).max(initial=0)))


def _is_wide(values: np.ndarray) -> bool:
    values = values[np.isfinite(values)]
    return bool(len(values) and values.max() > LOG_SPAN * values.min() > 0)


def _mark(chart: "Axes", x: float, y: float, baseline: Row) -> None:
    style = {"color": "white", "markeredgecolor": "black", "markersize": 11, "zorder": 5}
    chart.plot(x, y, "*", label=plain(baseline[LABEL]), **style)  # type: ignore[arg-type]


def _curves(chart: "Axes", table: pa.Table, axis: str, values: np.ndarray, baseline: Row | None) -> None:
    from matplotlib.ticker import MaxNLocator

    key, heights = KEYS[axis.split("+")[0]], _values(table, "time")
    kernel = table["kernel"].to_numpy() if "kernel" in table.column_names else np.zeros(len(table), int)
    longest = np.argsort(-np.bincount(kernel, np.nan_to_num(table["seconds"].to_numpy())))[:MOST_CURVES]
    for index, marker in zip(longest, _MARKERS, strict=False):
        rows = np.flatnonzero(kernel == index)
        rows = rows[np.argsort(values[rows], kind="stable")]
        name = plain(short_name(table["kernel_name"][rows[0]].as_py(), 30)) if len(longest) > 1 else None
        chart.plot(values[rows], heights[rows], marker=marker if len(rows) <= 50 else "", markersize=3.5, label=name)
    if (refused := table["seconds"].is_null().to_numpy()).any():
        on_axis = {"transform": chart.get_xaxis_transform(), "clip_on": False}
        chart.plot(values[refused], np.zeros(refused.sum()), "x", color=ORANGE, label="cannot launch", **on_axis)  # type: ignore[arg-type]
    if _has_speedup(table):
        chart.axhline(1, color="black", linewidth=0.8)
        if baseline and values.min() <= baseline[key.name] <= values.max():
            _mark(chart, baseline[key.name], 1, baseline)
    if chart.get_legend_handles_labels()[0]:
        chart.legend(frameon=False)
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
    chart.set(
        xlabel=_axis_label(axis),
        **({"yscale": "log"} if _is_wide(heights) and chart.get_xscale() == "log" else {"ylim": (0, None)}),
    )
    _label_axis(chart.yaxis, table, "time")
    chart.grid(alpha=0.3)


def _axis_label(axis: str) -> str:
    first, *others = axis.split("+")
    return f"{first}, with {' and '.join(others)}" if others else first


def _heat_map(
    chart: "Axes", table: pa.Table, axes: Sequence[str], leading: list[np.ndarray], baseline: Row | None, gaps: str
) -> None:
    """`gaps` says why a design may have no time."""
    from matplotlib import colormaps

    (xs, column), (ys, row) = (np.unique(values, return_inverse=True) for values in leading)
    grid = np.full((len(ys), len(xs)), np.nan)
    grid[row, column] = _values(table, "time")
    image = chart.imshow(grid, colormaps["viridis"].with_extremes(bad="#dddddd"), aspect="auto", origin="lower")
    scale = chart.figure.colorbar(image).ax.yaxis
    _label_axis(scale, table, "time")
    scale.set_label_text(scale.get_label_text() + f"; grey: {gaps}" * bool(np.isnan(grid).any()))
    keys = [KEYS[axis.split("+")[0]] for axis in axes]
    for side, axis, key, values in zip((chart.xaxis, chart.yaxis), axes, keys, (xs, ys), strict=True):
        ticks = np.arange(0, len(values), -(-len(values) // MOST_TICKS))
        side.set_ticks(ticks, [format_value(key, value, 4) for value in values[ticks]])
        side.set_label_text(_axis_label(axis))
    if max(grid.shape) < MOST_TICKS and _has_speedup(table):
        for (y, x), speedup in np.ndenumerate(np.nan_to_num(grid)):
            colour = "white" if speedup < (np.nanmin(grid) + np.nanmax(grid)) / 2 else "black"
            chart.text(x, y - 0.25, f"{speedup:.2f}" * bool(speedup), ha="center", va="center", color=colour, size=8)
    if baseline:
        x, y = (
            np.interp(baseline[k.name], v, np.arange(len(v)), np.nan, np.nan)
            for k, v in zip(keys, (xs, ys), strict=True)
        )
        if np.isfinite(x + y):
            _mark(chart, x, y, baseline)
            chart.figure.legend(loc="outside lower right", frameon=False)


def _cloud(chart: "Axes", table: pa.Table, figures: Sequence[str], colour: str, label: str) -> None:
    size, alpha = (10, 0.7) if len(table) < 5000 else (3, 0.3)
    x, y = _values(table, figures[0]), _values(table, figures[-1])
    chart.scatter(x, y, size, colour, alpha=alpha, linewidths=0, rasterized=len(table) > 2000, label=label)


def _front(chart: "Axes", table: pa.Table, figures: Sequence[str]) -> None:
    front = pareto_front(table, figures)
    if len(front) < len(table):
        _cloud(chart, table, figures, GREY, "designs")
    x, *others, y = (_values(front, name) for name in figures)
    if others:
        points = chart.scatter(x, y, 12, others[0], linewidths=0, rasterized=len(front) > 2000, label="Pareto front")
        _label_axis(chart.figure.colorbar(points).ax.yaxis, front, figures[1])
    else:
        chart.step(x, y, ".-", where="post", color=BLUE, markersize=4, label="Pareto front")


def _finish_scatter(
    chart: "Axes", table: pa.Table, figures: Sequence[str], baseline: Row | None, budgets: Mapping[str, float]
) -> None:
    """Marks and labels, for the first of the figures across and the last upwards."""
    across, upwards = figures[0], figures[-1]
    if baseline and baseline["seconds"] is not None:
        own = pa.Table.from_pylist([{name: baseline[name] for name in table.column_names if name in _MARKED}])
        _mark(chart, _values(own, across)[0], _values(own, upwards)[0], baseline)
    for name, rule in ((across, chart.axvline), (upwards, chart.axhline)):
        if math.isfinite(budgets.get(name, math.inf)):
            rule(budgets[name], color="black", linestyle="--", linewidth=0.8, label="budget")
    for name, axis, set_scale in ((across, chart.xaxis, chart.set_xscale), (upwards, chart.yaxis, chart.set_yscale)):
        set_scale("log" if _is_wide(_values(table, name)) else "linear")
        _label_axis(axis, table, name)
    chart.legend(frameon=False, scatterpoints=3)
    chart.grid(alpha=0.3)
