"""Predicted against measured, on logarithmic axes."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from jaxmodel.reports.accuracy import conditions, labels
from jaxmodel.reports.figures import figure
from jaxmodel.study.calibrate.validation import Validation
from jaxmodel.study.launches import Record
from jaxmodel.text import percent, plain

BAND = 0.1
MOST_SERIES = 8
NAMED = 5  # how many of the worst points get a label


def plot_validation(validation: Validation, path: str | Path) -> None:
    """Write a PNG, SVG or PDF file, with a chart of the cycles and one of the watts, if they were measured."""
    measured = {unit: rows for unit, rows in (("cycles", validation.kernels), ("watts", validation.power)) if rows}
    with figure(path, 4.6 * len(measured), 4.6) as drawing:
        for axes, (unit, rows) in zip(
            drawing.subplots(1, len(measured), squeeze=False)[0], measured.items(), strict=True
        ):
            _chart(axes, rows, unit, validation.gpu)


def _chart(axes: Any, rows: list[Record], unit: str, gpu: str) -> None:
    measured, predicted = (np.array([row[f"{side}_{unit}"] for row in rows]) for side in ("measured", "predicted"))
    errors = np.abs(predicted / measured - 1)
    series = np.array([conditions(row) or "as the spec" for row in rows])
    ends = np.array([min(measured.min(), predicted.min()) / 1.5, max(measured.max(), predicted.max()) * 1.5])
    axes.fill_between(ends, ends * (1 - BAND), ends * (1 + BAND), color="0.88", label=f"within {BAND:.0%}")
    axes.plot(ends, ends, color="0.45", linewidth=0.8)
    names = list(dict.fromkeys(series))
    if 1 < len(names) <= MOST_SERIES:
        for name in names:
            axes.scatter(measured[series == name], predicted[series == name], 16, alpha=0.8, label=plain(name))
    else:
        axes.scatter(measured, predicted, 16, alpha=0.8)
    worst = {}
    for index, label in sorted(enumerate(labels(rows)), key=lambda item: errors[item[0]]):
        worst[label] = index
    for label, index in sorted(worst.items(), key=lambda item: -errors[item[1]])[:NAMED]:
        if errors[index] > BAND:
            above = predicted[index] > measured[index] and measured[index] > ends[0] ** 0.8 * ends[1] ** 0.2
            point, side = (measured[index], predicted[index]), "right" if above else "left"
            offset = (-5 if above else 5, 0)
            axes.annotate(plain(label), point, offset, textcoords="offset points", ha=side, va="center", size=7)
    axes.set(xscale="log", yscale="log", xlim=ends, ylim=ends, aspect="equal")
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(LogLocator(subs=(1,) if ends[1] > 200 * ends[0] else (1, 2, 5)))
        axis.set_major_formatter(EngFormatter(sep=""))
        axis.set_minor_formatter(NullFormatter())
    axes.set(xlabel=f"measured {unit}", ylabel=f"predicted {unit}")
    axes.set_title(plain(f"{gpu}: mean error {percent(errors.mean(), 1)}, worst {percent(errors.max(), 1)}"))
    axes.legend(loc="upper left", frameon=False, fontsize=8)
    axes.grid(alpha=0.3)
