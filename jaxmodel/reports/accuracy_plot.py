"""Predicted against measured, on logarithmic axes."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter

from jaxmodel.reports.accuracy import conditions, labels
from jaxmodel.reports.figures import figure
from jaxmodel.study.calibrate.validation import Validation
from jaxmodel.text import percent, plain

BAND = 0.1
MOST_SERIES = 8
NAMED = 5  # how many of the worst points get a label


def plot_validation(validation: Validation, path: str | Path) -> None:
    """Write a PNG, SVG or PDF file."""
    measured, predicted = validation.column("measured_cycles"), validation.column("predicted_cycles")
    errors = np.abs(validation.column("error"))
    series = np.array([conditions(kernel) or "as the spec" for kernel in validation.kernels])
    ends = np.array([min(measured.min(), predicted.min()) / 1.5, max(measured.max(), predicted.max()) * 1.5])
    with figure(path, 6.4, 6.4) as drawing:
        axes = drawing.subplots()
        axes.fill_between(ends, ends * (1 - BAND), ends * (1 + BAND), color="0.88", label=f"within {BAND:.0%}")
        axes.plot(ends, ends, color="0.45", linewidth=0.8)
        names = list(dict.fromkeys(series))
        if 1 < len(names) <= MOST_SERIES:
            for name in names:
                axes.scatter(measured[series == name], predicted[series == name], 16, alpha=0.8, label=plain(name))
        else:
            axes.scatter(measured, predicted, 16, alpha=0.8)
        worst = {}
        for index, label in sorted(enumerate(labels(validation.kernels)), key=lambda item: errors[item[0]]):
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
        axes.set(xlabel="measured cycles", ylabel="predicted cycles")
        axes.set_title(
            plain(f"{validation.gpu}: mean error {percent(validation.mape, 1)}, worst {percent(validation.worst, 1)}")
        )
        axes.legend(loc="upper left", frameon=False, fontsize=8)
        axes.grid(alpha=0.3)
