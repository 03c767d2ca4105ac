"""Sensitivity and Sobol indices, for the terminal."""

from rich.console import RenderableType

from jaxmodel.hardware.keys import KEYS
from jaxmodel.reports.terminal import bar, line, table
from jaxmodel.reports.wording import key_value
from jaxmodel.study.launches import Record
from jaxmodel.text import percent

MOST_KERNELS = 40
NEGLIGIBLE = 0.0005
SLOPES = ("elasticity", "halved", "doubled")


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
    prefix = {"energy": "joules", "power": "watts"}[of]
    return sorted(
        (row | {"time_elasticity": row["elasticity"]} | {n: row[f"{prefix}_{n}"] for n in SLOPES} for row in rows),
        key=lambda row: -abs(row["elasticity"]),
    )


def sensitivity_view(
    whole: list[Record], kernels: list[tuple[str, list[Record]]], launches: int, top: int, of: str
) -> list[RenderableType]:
    """The keys of the whole mix and, for some named ones of its `launches`, their three most telling."""
    others = {"time": "time_elasticity", "energy": "joules_elasticity", "power": "watts_elasticity"}
    del others[of]
    rows = [
        (
            row["key"],
            key_value(row["key"], row["value"]),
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
            for name, ranked in kernels
            for records in [[row for row in ranked_by(ranked, of) if row["key"] != "clock"]]
        ]
        view += ["", table(["~kernel", "most telling, after clock", "", ""], leading)]
        if len(kernels) < launches:
            view.append(line(f"The {len(kernels)} longest of {launches:,} launches. --json lists all.", "dim"))
    return view


def sobol_view(rows: list[Record]) -> list[RenderableType]:
    cells = [
        (row["key"], percent(row["first_order"], 1), percent(row["total_order"], 1), bar(row["total_order"], 20))
        for row in rows
    ]
    caption = line("Sobol indices: the share of the variance of time, over the ranges", "bold")
    return ["", caption, table(["key", ">alone", ">with interactions", ""], cells)]
