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
    """Compare predictions with measurements.

    It needs a trace of each measured kernel. `jaxmodel run --each 1 -o TRACE -- PROGRAM` makes those without a GPU.
    """
    rows = jm.read_measurements(measured)
    profile, gpu = load(traces, hardware, measured=rows, warm=warm)
    validation = jm.validate(profile, gpu, rows, model=model, warm=warm)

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
        if not gpu.fitted_to and model == "default":
            show(f"{gpu.name} is fitted to no measurements; `jaxmodel calibrate` fits it to these.")
