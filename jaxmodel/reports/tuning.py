"""What `tune` prints."""

import pyarrow as pa
from rich.console import RenderableType

from jaxmodel.reports.terminal import line, table
from jaxmodel.study.tune.space import RESULTS
from jaxmodel.study.tune.tuning import described
from jaxmodel.text import percent, quantity

_FAULTS = {"cannot_launch": "cannot launch", "wrong_result": "computed another result than the first that ran"}


def tuning_view(results: pa.Table, gpu: str, top: int) -> list[RenderableType]:
    """The `top` best variants, and an example of each kind of fault. Parameters with one value are left out."""
    rows, names = results.to_pylist(), [name for name in results.column_names if name not in RESULTS]
    names = [name for name in names if len({row[name] for row in rows}) > 1] or names
    ranked = sorted((row for row in rows if row["rank"]), key=lambda row: row["rank"])
    times = [row["seconds"] for row in ranked or rows if row["seconds"]]
    best, slowest = min(times), max(times)
    title = f"{len(rows):,} variant{'s' * (len(rows) > 1)} on {gpu}: {quantity(best, 's')} to {quantity(slowest, 's')}"
    cells = [
        (
            str(row["rank"]),
            *(str(row[name]) for name in names),
            quantity(row["seconds"], "s"),
            percent(row["seconds"] / best - 1, 1, "+") if row["rank"] > 1 else "",
            str(row["registers"]),
            quantity(row["spill_bytes"], "bytes"),
            percent(row["occupancy"]),
            row["bottleneck"],
        )
        for row in ranked[: top or None]
    ]
    headers = [">", *(f">{name}" for name in names), ">time", ">", ">registers", ">spills", ">occupancy", "bottleneck"]
    view: list[RenderableType] = [line(title, "bold"), "", table(headers, cells), ""]
    for column, fault in _FAULTS.items():
        if failed := [row for row in rows if row[column]]:
            example = described({name: failed[0][name] for name in names})
            view.append(line(f"{len(failed):,} {fault}, such as {example}: {failed[0][column]}", "yellow"))
    return view
