"""Stacked cycle stacks: of a prediction, and of the two sides of a comparison."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxmodel.model.prediction import STACK
from jaxmodel.reports.figures import BLUE, WIDE, figure, ratio_axis, unit_axis
from jaxmodel.study.launches import largest
from jaxmodel.text import plain, quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from jaxmodel.reports.records import Summary
    from jaxmodel.study.comparison import Comparison

MOST_BARS = 24
LONGEST_NAME = 36
# Blues for compute and oranges for memory, the structural stall darker: they differ in grey and to colour-blind eyes.
COLOURS = ("#4d4d4d", "#009e73", "#9ecae1", "#2a6fb0", "#fdc980", "#d55e00", "#cc79a7", "#d9d9d9")


def _label(name: str) -> str:
    """The end stays, since it tells builds apart."""
    return plain(name if len(name) <= LONGEST_NAME else f"{name[: LONGEST_NAME - 15]}...{name[-12:]}")


def _bars(chart: "Axes", places: np.ndarray, stacks: np.ndarray, height: float) -> None:
    """`stacks` is [bars, STACK]. The first bar is at the top."""
    for part, widths, ends, colour in zip(STACK, stacks.T, stacks.cumsum(axis=1).T, COLOURS, strict=True):
        chart.barh(places, widths, height, ends - widths, color=colour, label=part.replace("_", " "), linewidth=0)
    chart.set_ylim(places.max() + 0.6, places.min() - 0.6)
    chart.spines["left"].set_visible(False)
    chart.tick_params(axis="y", length=0)
    chart.figure.legend(loc="outside lower center", ncols=4, frameon=False)


def _parts(stack: Mapping[str, float]) -> np.ndarray:
    return np.array([stack[part] for part in STACK])


def plot_stacks(summary: "Summary", path: str | Path, *, title: str | None = None) -> "Figure":
    """A bar for each kernel of `jaxmodel.summarize`, with its launches summed. Bars are shares of the kernel's own
    time, which stands beside them, unless all are within a factor of five."""
    builds, cycle = summary.builds, summary.times / summary.figures["cycles"]
    shown = largest(builds.sums(summary.times), MOST_BARS)
    stacks = np.transpose([builds.sums(cycles * cycle) for cycles in _parts(summary.figures["cycle_stack"])])[shown]
    seconds, places = stacks.sum(axis=1), np.arange(len(shown))
    as_shares = seconds.max() > 5 * seconds.min()
    with figure(path, WIDE, 1.4 + 0.24 * len(shown)) as drawing:
        chart = drawing.subplots()
        _bars(chart, places, stacks / seconds[:, None] if as_shares else stacks, 0.72)
        chart.bar_label(chart.containers[-1], [quantity(each, "s").replace("u", "µ") for each in seconds], padding=3)  # type: ignore[arg-type]
        chart.set_yticks(places, [_label(builds.labels[build]) for build in shown])
        chart.set_xlim(0, 1.14 * (1 if as_shares else seconds.max()))
        if as_shares:
            chart.set_xticks(np.linspace(0, 1, 6), [f"{share:.0%}" for share in np.linspace(0, 1, 6)])
            chart.set_xlabel("share of the kernel's time")
        else:
            unit_axis(chart.xaxis, "time", "s", seconds.max())
        some = f", the {len(shown)} longest of {len(builds.labels):,} kernels" * (len(shown) < len(builds.labels))
        chart.set_title(plain(f"{summary.gpu}{some}" if title is None else title))
    return drawing


def plot_comparison(comparison: "Comparison", path: str | Path, *, title: str | None = None) -> "Figure":
    """For each kernel and the whole: both cycle stacks over the time before, and the speed-up with its interval."""
    from jaxmodel.reports.comparison_tables import SIDES, pair_name, side_names

    shown = largest([kernel["before"]["seconds"] for kernel in comparison.kernels], MOST_BARS)
    kernels = [comparison.kernels[index] for index in shown]
    records, names = kernels, [*map(pair_name, kernels)]
    if len(comparison.kernels) != 1 or comparison.unpaired:
        records, names = [*kernels, comparison.whole], [*names, "total"]
    stacks = np.array([_parts(each[side]["stack"]) / each["before"]["seconds"] for each in records for side in SIDES])
    places = np.arange(len(records))
    speedup, low, high = (np.array([each[f"speedup{end}"] for each in records]) for end in ("", "_low", "_high"))
    first, second = side_names(comparison)
    with figure(path, WIDE, 1.6 + 0.38 * len(records)) as drawing:
        left, right = drawing.subplots(1, 2, sharey=True, width_ratios=(2, 1))
        _bars(left, (places[:, None] + [-0.19, 0.19]).ravel(), stacks, 0.34)
        left.set_yticks(places, [*map(_label, names)])
        left.set_xlabel("time, over that of the upper bar")
        right.errorbar(
            speedup, places, xerr=[speedup - low, high - speedup], fmt="o", color=BLUE, markersize=4, capsize=2
        )
        for place, value in zip(places.tolist(), speedup.tolist(), strict=True):
            right.annotate(f"{value:.2f}", (value, place), (0, 4), textcoords="offset points", ha="center", size=7)
        right.axvline(1, color="black", linewidth=0.8)
        right.set_xlim(min(low.min(), 1) / 1.08, max(high.max(), 1) * 1.08)
        right.set_xscale("log")
        ratio_axis(right.xaxis, "speed-up")
        right.tick_params(axis="y", length=0)
        right.spines["left"].set_visible(False)
        drawing.suptitle(plain(f"{first} (upper bars) and {second} (lower)" if title is None else title))
    return drawing
