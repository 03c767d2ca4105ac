"""Plots of miss-ratio curves and reuse profiles."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from jaxmodel.reports.figures import BLUE, GREY, ORANGE, figure
from jaxmodel.study.caches.analysis import CacheAnalysis, Level
from jaxmodel.study.caches.curves import knees
from jaxmodel.study.launches import largest, launch_labels
from jaxmodel.text import plain, quantity

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_CURVES = 6
_COLOURS = (BLUE, ORANGE, "#3a9a5c", "#c0392b", "#8e5fb5", "#8c6d4f")


def plot_cache(analysis: CacheAnalysis, path: str | Path) -> "Figure":
    """Miss ratio over size, with the knees, above the reuse profile: for the launches that load the most."""
    loaded = analysis.global_load_sectors + analysis.local_load_sectors
    shown = np.array(largest(loaded, MOST_CURVES))
    names, kernels = launch_labels(analysis.profile.kernels), analysis.profile.kernels
    labels = [plain(f"{names[index][:36]} (launch {kernels[index].launch.id})") for index in shown]
    subject = labels[0] if len(loaded) == 1 else f"{len(shown)} of {len(loaded):,} launches"
    own_sizes = analysis.l1_size[shown], np.full(len(shown), analysis.gpu["l2.size"])
    with figure(path, 10, 6.5) as drawing:
        drawing.suptitle(f"{subject} on {plain(analysis.gpu.name)}" + ", warm" * analysis.warm)
        charts = drawing.subplots(2, 2, height_ratios=(3, 2))
        for name, level, own, (above, below) in zip(
            ("L1", "L2"), (analysis.l1, analysis.l2), own_sizes, charts.T, strict=True
        ):
            curves = _curves(above, level, shown, own)
            above.set(xlabel=f"{name} size", ylabel=f"{name} miss ratio")
            _reuse(below, level, shown)
            below.set(xlabel=f"reuse distance in {name}, in lines of 128 bytes", ylabel="share of sectors loaded")
        if len(shown) > 1:
            drawing.legend(curves, labels, loc="outside lower center", ncols=3, frameon=False)
    return drawing


def _curves(chart: "Axes", level: Level, shown: NDArray, own: NDArray) -> list:
    curves = []
    for index, colour in zip(shown, _COLOURS, strict=False):
        curves += chart.plot(level.sizes, level.miss_ratio[index], color=colour)
        for knee in knees(level.sizes, level.miss_ratio[index]):
            point = knee.size, np.interp(knee.size, level.sizes, level.miss_ratio[index])
            chart.plot(*point, "o", color=colour)
            if len(shown) == 1:
                chart.annotate(quantity(knee.size, "bytes"), point, (5, 5), textcoords="offset points", color=colour)
    for size in np.unique(own[own > 0]):
        chart.axvline(size, color=GREY, linestyle="--", linewidth=1)
    chart.set_title("dots: working sets; dashed: this GPU", color=GREY, fontsize=8, loc="right")
    chart.set_xscale("log", base=2)
    ticks = level.sizes[::16] if len(level.sizes) > 64 else level.sizes[::8]
    chart.set_xticks(ticks, [quantity(tick, "bytes") for tick in ticks])
    chart.set(xlim=level.sizes[[0, -1]], ylim=(-0.02, 1.05))
    chart.yaxis.set_major_formatter("{x:.0%}")
    return curves


def _reuse(chart: "Axes", level: Level, shown: NDArray) -> None:
    used = np.flatnonzero((level.reuse[shown] > 1e-3).any(axis=0))
    bins = max(used.max(initial=0) + 1, 13)
    width = 0.8 / len(shown)
    for place, (index, colour) in enumerate(zip(shown, _COLOURS, strict=False)):
        shares = np.append(level.reuse[index, :bins], level.first_touch[index])
        chart.bar(np.append(np.arange(bins), bins + 2) - 0.4 + width * (place + 0.5), shares, width, color=colour)
    ticks = np.arange(0, bins, 4)
    labels = [f"<{2 ** (tick % 10)}{('', 'K', 'M')[tick // 10]}" for tick in ticks]
    chart.set_xticks([*ticks, bins + 2], [*labels, "first\ntouch"])
    chart.yaxis.set_major_formatter("{x:.0%}")
