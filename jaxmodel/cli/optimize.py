"""`jaxmodel optimize`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

import jaxmodel as jm
from jaxmodel.cli.exploring import Budget, Mix, Seed, varied
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import Hardware, Json, Model, Plot, Traces, Warm
from jaxmodel.cli.output import closing_notes, print_json, progress_bar, show
from jaxmodel.files import will_write

NOTED_GROWTH = 1.1


def command(
    traces: Traces,
    hardware: Hardware,
    mix: Mix,
    vary: Annotated[
        list[str], typer.Option(metavar="KEY=LOW:HIGH", help="A key to choose, and its range or values. Repeatable.")
    ],
    budget: Budget,
    minimize: Annotated[
        Literal["time", "energy", "edp"], typer.Option(case_sensitive=False, help="edp is energy times delay.")
    ] = "time",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="SPEC", help="Write the design as a spec file.")
    ] = None,
    plot: Plot = None,
    starts: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Descents to run.")] = 8,
    seed: Seed = 0,
    model: Model = "default",
    warm: Warm = False,
    as_json: Json = False,
) -> None:
    """Find the best buildable design within budgets of area and power."""
    from jaxmodel.hardware.keys import KEYS
    from jaxmodel.reports.sweep_tables import optimum_view
    from jaxmodel.reports.wording import subject

    if output:
        will_write(output)
    ranges, limits, tried = varied(vary), budget.options(), list[Any]()
    options: dict[str, Any] = mix.options() | {
        "starts": starts,
        "seed": seed,
        "on_tried": tried.append if plot else None,
    }
    profile, gpu = load(traces, hardware, warm=warm)
    with progress_bar("Searching"):
        table = jm.optimize(profile, gpu, ranges, minimize=minimize, model=model, warm=warm, **limits, **options)
    best, (row,) = jm.apply_design(gpu, table), table.to_pylist()
    title = subject(profile.kernels, gpu.name)
    baseline = jm.baseline(profile, gpu, model=model, warm=warm, **mix.options())
    closing_notes.extend(budget.notes(gpu, baseline))
    if budget.max_area is None and row["area"] > NOTED_GROWTH * baseline["area"]:
        closing_notes.append(
            f"the best design's die is {row['area'] / baseline['area'] - 1:.0%} larger; --max-area limits it"
        )
    if output:
        description = f"The design with the least {minimize} for {title}{budget.in_words()}"
        jm.write_spec(best, output, description=description, fitted_to="")
    if as_json:
        head = {"gpu": gpu.name, "model": model, "warm": warm, "minimize": minimize, "geomean": mix.geomean, **limits}
        results = {name: value for name, value in row.items() if name not in KEYS and name != "cannot_launch"}
        print_json({**head, "design": {name: best[name] for name in row if name in KEYS}, **results})
    else:
        show(*optimum_view(row, baseline, title))
    if plot:
        from jaxmodel.reports.sweep_plots import plot_search

        plot_search(tried, row, baseline, plot, minimize=minimize, title=title, **limits)
