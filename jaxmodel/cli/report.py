"""`jaxmodel report`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import GPU_HELP, MEASURED, Hardware, MeasuredWarm, Model, Settings, Traces
from jaxmodel.cli.output import progress_bar
from jaxmodel.files import will_write
from jaxmodel.text import plain


def command(
    traces: Traces,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="PAGE.html", help="The page to write.")],
    gpu: Annotated[list[str] | None, typer.Option(metavar="GPU", help=f"{GPU_HELP} Repeat it to compare.")] = None,
    settings: Settings = None,
    measured: Annotated[list[str] | None, MEASURED] = None,
    model: Model = "default",
    warm: MeasuredWarm = None,
    title: Annotated[str | None, typer.Option(metavar="TEXT", help="The page's heading.")] = None,
    source: Annotated[bool, typer.Option(help="Whether the page quotes the costliest source lines.")] = True,
) -> None:
    """Write one HTML page that explains the prediction, and opens offline."""
    will_write(output)
    first = Hardware(gpu[0] if gpu else None, settings)
    others = [replace(first, gpu=name).load() for name in (gpu or [])[1:]]
    rows = jm.read_measurements(measured) if measured else None
    profile, chosen = load(traces, first, measured=rows, warm=warm)
    with progress_bar("Studying") as progress:
        jm.report(
            profile,
            [chosen, *others],
            output,
            measured=rows,
            model=model,
            warm=warm,
            title=title,
            source=source,
            progress=progress,
        )
    print(f"Wrote {plain(str(output))}")
