"""Sweeps, sensitivity and optimize, as tables for the terminal."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
from rich.console import RenderableType

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.names import short_name
from jaxmodel.profiles.profile import Profile
from jaxmodel.reports.records import Record
from jaxmodel.reports.terminal import bar, line, table
from jaxmodel.study.explore.pareto import column_of
from jaxmodel.study.explore.results import LABEL, Digest
from jaxmodel.text import percent, quantity

MOST_ROWS = 40
FRONT_ROWS = 12
NEGLIGIBLE = 0.0005
_FIGURE_NAMES = {"seconds": "time", "joules": "energy", "watts": "power"}
_SLOPES = ("elasticity", "halved", "doubled")


def subject(profile: Profile, gpu: Gpu) -> str:
    kernels = short_name(profile.kernels[0].launch.name) if len(profile) == 1 else f"{len(profile):,} launches"
    return f"{kernels} on {gpu.name}"


def sweep_view(digest: Digest, path: str) -> list[RenderableType]:
    """All of a small sweep; of a larger one, designs spread along the front."""
    notes = [f"{digest.designs:,} designs; {digest.rows:,} rows written to {path}"]
    notes += [f"{digest.refused:,} cannot launch"] if digest.refused else []
    notes += [f"{digest.restored:,} designs taken from an interrupted run"] if digest.restored else []
    view: list[RenderableType] = [line("; ".join(notes), "bold")]
    if digest.rows <= MOST_ROWS:
        return [*view, "", _designs_table(digest.overview)]
    if digest.front is None or not len(digest.front):
        return view
    shown = np.unique(np.linspace(0, len(digest.front) - 1, FRONT_ROWS).round().astype(int))
    figures = " against ".join(reversed(digest.figures))
    caption = line(f"{len(shown)} of the {len(digest.front):,} designs on the front of {figures}:", "dim")
    return [*view, "", caption, _designs_table(digest.front.take(shown))]


def _designs_table(designs: pa.Table) -> RenderableType:
    keys, time = [name for name in designs.column_names if name in KEYS], column_of(designs)
    energy = column_of(designs, "energy")
    names = [name for name in (LABEL, "kernel_name") if name in designs.column_names]
    rows = [
        (
            *(row[name] if name == LABEL else short_name(row[name]) for name in names),
            *(_value(name, row[name]) for name in keys),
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


def _value(name: str, value: Any) -> str:
    key = KEYS[name]
    if key.choices:
        return value if isinstance(value, str) else key.choices[int(value)]
    return quantity(value, key.unit)


def _speedup(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def optimum_view(row: Record, baseline: Record, title: str) -> list[RenderableType]:
    """`baseline` is the row of the GPU as it is, with all its keys."""
    changes = [(name, _value(name, baseline[name]), _value(name, v)) for name, v in row.items() if name in KEYS]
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
        gain += (
            f", a {name} of {_speedup(row['speedup'])} (likely {row['speedup_low']:.2f} to {row['speedup_high']:.2f})"
        )
    return [
        line(f"{title}: {gain}", "bold"),
        "",
        table(["key", f">{baseline[LABEL]}", ">best"], changes),
        "",
        line(f"Its bottleneck is {row['bottleneck']}.", "dim"),
    ]


def telling_keys(rows: list[Record]) -> list[Record]:
    """The rows of keys that change the time, or whose halving stops a kernel from launching."""

    def matters(row: Record) -> bool:
        changes = [abs(row[name] - 1) for name in ("halved", "doubled") if row[name] is not None]
        blocks = row["halved"] is None and row["doubled"] is not None and row["value"] >= 2 * KEYS[row["key"]].low
        return blocks or max([abs(row["elasticity"]), *changes]) >= NEGLIGIBLE

    return [row for row in rows if matters(row)]


def ranked_by(rows: list[Record], of: str) -> list[Record]:
    """Rows of `sensitivity`, with the figures of the energy or the power in the place of the time's."""
    if of == "time":
        return rows
    prefix = {name: column for column, name in _FIGURE_NAMES.items()}[of]
    return sorted(
        (row | {"time_elasticity": row["elasticity"]} | {n: row[f"{prefix}_{n}"] for n in _SLOPES} for row in rows),
        key=lambda row: -abs(row["elasticity"]),
    )


def sensitivity_view(
    whole: list[Record], kernels: list[tuple[str, list[Record]]], top: int, of: str = "time"
) -> list[RenderableType]:
    """The keys of the whole mix and, for each named kernel, its three most telling."""
    others = {"time": "time_elasticity", "energy": "joules_elasticity", "power": "watts_elasticity"}
    del others[of]
    rows = [
        (
            row["key"],
            _value(row["key"], row["value"]),
            f"{row['elasticity']:+.3f}",
            bar(abs(row["elasticity"]), 20, "blue" if row["elasticity"] < 0 else "red"),
            *("-" if row[name] is None else percent(row[name] - 1, 1, "+") for name in ("halved", "doubled")),
            *(f"{row[column]:+.3f}" for column in others.values()),
        )
        for row in telling_keys(ranked_by(whole, of))[: top or None]
    ]
    view: list[RenderableType] = [
        table(
            ["key", ">value", ">elasticity", "", f">{of} if halved", ">if doubled", *map(">of {}".format, others)], rows
        ),
        line(f"Elasticity -0.5: 1% more takes 0.5% less {of}. A dash: cannot launch, or out of bounds.", "dim"),
        line("For SMs, slots, registers and shared memory it is that of a real step, to a quarter more.", "dim"),
    ]
    if len(kernels) > 1:
        leading = [
            (name, *(f"{row['key']} {row['elasticity']:+.2f}" for row in records[:3]))
            for name, ranked in kernels[:MOST_ROWS]
            for records in [[row for row in ranked_by(ranked, of) if row["key"] != "clock"]]
        ]
        view += ["", table(["~kernel", "most telling, after clock", "", ""], leading)]
        if len(kernels) > MOST_ROWS:
            view.append(line(f"... and {len(kernels) - MOST_ROWS:,} more; --json lists all", "dim"))
    return view


def sobol_view(rows: list[Record]) -> list[RenderableType]:
    cells = [
        (row["key"], percent(row["first_order"], 1), percent(row["total_order"], 1), bar(row["total_order"], 20))
        for row in rows
    ]
    caption = line("Sobol indices: the share of the variance of time, over the ranges", "bold")
    return ["", caption, table(["key", ">alone", ">with interactions", ""], cells)]
