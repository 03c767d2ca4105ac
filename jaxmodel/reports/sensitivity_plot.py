"""Sensitivity as a tornado."""

from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jaxmodel.reports.figures import BLUE, GREY, ORANGE, WIDE, figure
from jaxmodel.reports.sensitivity_tables import ranked_by, telling_keys
from jaxmodel.text import plain

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot_sensitivity(
    table: pa.Table, path: str | Path, *, top: int = 15, of: str = "time", title: str = ""
) -> "Figure":
    """A tornado of the whole mix: each key's elasticity, beside the true effect of halving and doubling it.

    `of` is "time", "energy" or "power".
    """
    if "kernel" in table.column_names:
        table = table.filter(pc.is_null(table["kernel"]))
    rows = telling_keys(ranked_by(table.to_pylist(), of))[: top or None][::-1]
    with figure(path, WIDE, 1.2 + 0.24 * len(rows)) as drawing:
        slopes, effects = drawing.subplots(1, 2, sharey=True, width_ratios=(2, 3))
        place = np.arange(len(rows))
        slopes.barh(place, [row["elasticity"] for row in rows], 0.6, color=GREY, tick_label=[r["key"] for r in rows])
        for name, colour, shift in (("halved", ORANGE, 0.18), ("doubled", BLUE, -0.18)):
            change = np.array([row[name] for row in rows], float) - 1
            effects.barh(place + shift, change, 0.36, color=colour, label=name)
            for y in place[np.isnan(change)]:
                effects.text(0, y + shift, " not possible", color=colour, va="center", fontsize=7)
        slopes.set_xlabel(f"elasticity: d log {of} / d log value")
        effects.set_xlabel(f"change in {of}")
        effects.xaxis.set_major_formatter(lambda change, _: f"{change:+.0%}" if change else "0")
        effects.figure.legend(frameon=False, loc="outside lower right", ncols=2)
        for chart in slopes, effects:
            chart.axvline(0, color="black", linewidth=0.8)
            chart.grid(axis="x", alpha=0.3)
        drawing.suptitle(plain(title))
    return drawing
