"""`jaxmodel predict`."""

from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.options import Hardware, Json, Model, Traces, Warm, load
from jaxmodel.cli.output import print_json, show


def command(
    traces: Traces,
    hardware: Hardware,
    model: Model = "default",
    warm: Warm = False,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="List the N longest launches; 0 lists all.")] = 50,
    as_json: Json = False,
) -> None:
    """Predict each kernel's time, and say where it goes."""
    from jaxmodel.reports.records import summarize

    profile, gpu = load(traces, hardware, warm=warm)
    summary = summarize(profile, gpu, jm.predict(profile, gpu, model=model, warm=warm), model=model, warm=warm)
    if as_json:
        print_json(summary.to_dict())
    else:
        from jaxmodel.reports.terminal import prediction_view

        show(*prediction_view(summary, top))
