"""`jaxmodel validate`."""

from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import Hardware, Json, Measured, MeasuredWarm, Model, Plot, Traces
from jaxmodel.cli.output import print_json, show, warn


def command(
    traces: Traces,
    measured: Measured,
    hardware: Hardware,
    model: Model = "default",
    warm: MeasuredWarm = None,
    plot: Plot = None,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="List the N worst launches; 0 lists all.")] = 120,
    as_json: Json = False,
) -> None:
    """Compare predictions with measurements."""
    rows = jm.read_measurements(measured)
    validation = jm.validate(*load(traces, hardware, measured=rows, warm=warm), rows, model=model, warm=warm)

    from jaxmodel.reports.accuracy import pairing_notes, validation_view

    for note in pairing_notes(validation):
        warn(note)
    if plot:
        from jaxmodel.reports.accuracy_plot import plot_validation

        plot_validation(validation, plot)
    if as_json:
        print_json(validation.to_dict())
    else:
        show(*validation_view(validation, top))
