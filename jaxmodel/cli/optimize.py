"""`jaxmodel optimize`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.exploring import Mix, Seed, varied
from jaxmodel.cli.options import Hardware, Json, Model, Traces, Warm, load
from jaxmodel.cli.output import print_json, show
from jaxmodel.files import will_write


def command(
    traces: Traces,
    hardware: Hardware,
    mix: Mix,
    vary: Annotated[
        list[str], typer.Option(metavar="KEY=LOW:HIGH", help="A key to choose, and its range or values. Repeatable.")
    ],
    max_area: Annotated[float, typer.Option(metavar="MM2", help="The budget of estimated die area, in mm2.")],
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="SPEC", help="Write the design as a spec file.")
    ] = None,
    starts: Annotated[int, typer.Option(min=1, max=256, metavar="N", help="Gradient descents to run.")] = 8,
    seed: Seed = 0,
    model: Model = "default",
    warm: Warm = False,
    as_json: Json = False,
) -> None:
    """Find the fastest design within an area budget."""
    from jaxmodel.hardware.keys import KEYS
    from jaxmodel.reports.study_tables import optimum_view, subject

    if output:
        will_write(output)
    ranges, options = varied(vary), mix.options()
    profile, gpu = load(traces, hardware, warm=warm)
    table = jm.optimize(profile, gpu, ranges, max_area, starts=starts, seed=seed, model=model, warm=warm, **options)
    best, (row,) = jm.apply_design(gpu, table), table.to_pylist()
    if output:
        description = f"The fastest design for {subject(profile, gpu)} within an estimated {max_area:g} mm2"
        jm.write_spec(best, output, description=description, fitted_to="")
    if as_json:
        design = {name: best[name] for name in row if name in KEYS}
        results = {name: value for name, value in row.items() if name not in KEYS and name != "cannot_launch"}
        print_json({"gpu": gpu.name, "model": model, "warm": warm, "max_area": max_area, "design": design, **results})
    else:
        show(*optimum_view(row, gpu, subject(profile, gpu)))
