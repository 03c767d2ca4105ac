"""`jaxmodel predict`."""

from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.options import Hardware, Json, Model, Plot, Traces, Warm, load
from jaxmodel.cli.output import print_json, show, warn


def command(
    traces: Traces,
    hardware: Hardware,
    model: Model = "default",
    warm: Warm = False,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="List the N longest launches; 0 lists all.")] = 50,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Predict each kernel's time, and say where it goes."""
    from jaxmodel.reports.energy import power_notes
    from jaxmodel.reports.records import summarize

    profile, gpu = load(traces, hardware, warm=warm)
    summary = summarize(profile, gpu, jm.predict(profile, gpu, model=model, warm=warm), model=model, warm=warm)
    for note in power_notes(summary.kernels, gpu):
        warn(note)
    if plot:
        jm.plot_stacks(summary, plot)
    if as_json:
        print_json(summary.to_dict())
    else:
        from jaxmodel.reports.terminal import prediction_view

        show(*prediction_view(summary, top))
