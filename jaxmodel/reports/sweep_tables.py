"""A sweep and the best design, for the terminal."""

from collections.abc import Collection

import numpy as np
import pyarrow as pa
from rich.console import RenderableType

from jaxmodel.hardware.keys import KEYS
from jaxmodel.names import short_name
from jaxmodel.reports.terminal import line, table
from jaxmodel.reports.wording import key_value, speedup_with_interval
from jaxmodel.study.explore.pareto import column_of
from jaxmodel.study.explore.results import LABEL, Digest
from jaxmodel.study.launches import Record
from jaxmodel.text import quantity

MOST_ROWS = 40
FRONT_ROWS = 12
_FIGURE_NAMES = {"seconds": "time", "joules": "energy", "watts": "power"}


def sweep_view(digest: Digest, title: str, path: str) -> list[RenderableType]:
    """All of a small sweep; of a larger one, designs spread along the front."""
    notes = [f"{digest.designs:,} designs; {digest.rows:,} rows written to {path}"]
    notes += [f"{digest.refused:,} cannot launch"] if digest.refused else []
    notes += [f"{digest.restored:,} designs taken from an interrupted run"] if digest.restored else []
    view: list[RenderableType] = [line(title, "bold"), line("; ".join(notes))]
    if digest.rows <= MOST_ROWS:
        return [*view, "", _designs_table(digest.overview), *_fastest(digest)]
    if digest.front is None or not len(digest.front):
        return view
    shown = np.unique(np.linspace(0, len(digest.front) - 1, FRONT_ROWS).round().astype(int))
    figures = " against ".join(reversed(digest.figures))
    caption = line(f"{len(shown)} of the {len(digest.front):,} designs on the front of {figures}:", "dim")
    return [*view, "", caption, _designs_table(digest.front.take(shown)), *_fastest(digest)]


def _fastest(digest: Digest) -> list[RenderableType]:
    """It is on any front that has time among its figures."""
    if digest.front is None or not len(digest.front) or digest.rows == 1 or "time" not in digest.figures:
        return []
    row = digest.front.sort_by(column_of(digest.front)).slice(0, 1).to_pylist()[0]
    design = ", ".join(f"{name} {key_value(name, value)}" for name, value in row.items() if name in KEYS)
    return ["", line(f"The fastest has {design}: {_speedup(row['speedup'])} at {_watts(row['watts'])}.")]


def _designs_table(designs: pa.Table) -> RenderableType:
    keys, time = [name for name in designs.column_names if name in KEYS], column_of(designs)
    energy = column_of(designs, "energy")
    names = [name for name in (LABEL, "kernel_name") if name in designs.column_names]
    rows = [
        (
            *(row[name] if name == LABEL else short_name(row[name]) for name in names),
            *(key_value(name, row[name]) for name in keys),
            quantity(row[time], "s"),
            _speedup(row["speedup"]),
            quantity(row[energy], "J"),
            _watts(row["watts"]),
            quantity(row["area"], "mm2"),
            row["bottleneck"] or f"cannot launch: {row['cannot_launch']}",
        )
        for row in designs.to_pylist()
    ]
    headers = [*(f"~{name.removesuffix('_name')}" for name in names), *(f">{name}" for name in keys)]
    figures = [figure_name(time), speedup_name(designs.column_names), figure_name(energy), "power", "est. area"]
    return table([*headers, *(f">{name}" for name in figures), "bottleneck"], rows)


def figure_name(column: str) -> str:
    """`geomean_seconds` is "geomean time"."""
    return " ".join(_FIGURE_NAMES.get(word, word) for word in column.split("_"))


def speedup_name(columns: Collection[str]) -> str:
    mean = next((mean for mean in ("geomean", "weighted") if f"{mean}_seconds" in columns), "")
    return f"{mean} speed-up".strip()


def _watts(watts: float | None) -> str:
    return "-" if watts is None else f"{watts:,.0f} W"


def _speedup(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def optimum_view(row: Record, baseline: Record, title: str) -> list[RenderableType]:
    """`baseline` is the row of the GPU as it is, with all its keys."""
    changes = [(name, key_value(name, baseline[name]), key_value(name, v)) for name, v in row.items() if name in KEYS]
    units = {"seconds": "s", "joules": "J", "watts": "W"}
    changes += [
        (figure_name(column), quantity(baseline[column], unit), quantity(row[column], unit))
        for column in row
        if (unit := units.get(column.rpartition("_")[2]))
    ]
    changes.append(("estimated area", quantity(baseline["area"], "mm2"), quantity(row["area"], "mm2")))
    gain = f"{quantity(row['seconds'], 's')} on the best design"
    if row["speedup"] is not None:
        name = speedup_name(row).replace("geomean", "geometric mean")
        gain += f", a {name} of {speedup_with_interval(row)}"
    return [
        line(f"{title}: {gain}", "bold"),
        "",
        table(["key", f">{baseline[LABEL]}", ">best"], changes),
        "",
        line(f"Its bottleneck is {row['bottleneck']}.", "dim"),
    ]
