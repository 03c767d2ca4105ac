"""`jaxmodel calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import Hardware, Json, Measured, MeasuredWarm, Model, Traces
from jaxmodel.cli.output import print_json, progress_bar, show, warn
from jaxmodel.files import will_write

FIT_HELP = "A key to fit, or a pattern such as 'pipes.*.latency'. Default: all that only measurement can tell."


def command(
    traces: Traces,
    measured: Measured,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="SPEC", help="The spec file to write.")],
    hardware: Hardware,
    fit: Annotated[list[str] | None, typer.Option(metavar="KEY", help=FIT_HELP)] = None,
    model: Model = "default",
    warm: MeasuredWarm = None,
    folds: Annotated[int, typer.Option(min=0, metavar="N", help="Folds of the cross-validation; 0 skips it.")] = 5,
    as_json: Json = False,
) -> None:
    """Fit a GPU's spec to measurements, and say how far to trust it."""
    from jaxmodel.reports.accuracy import calibration_view, pairing_notes
    from jaxmodel.study.calibrate.fitting import fittable

    will_write(output)
    keys = fittable([key for listed in fit for key in listed.split(",")]) if fit else None
    rows = jm.read_measurements(measured)
    profile, gpu = load(traces, hardware, measured=rows, warm=warm)
    with progress_bar("Fitting") as progress:
        result = jm.calibrate(profile, gpu, rows, keys, model=model, warm=warm, folds=folds, progress=progress)
    for note in pairing_notes(result.after):
        warn(note)
    if result.kept_start and as_json:
        warn(f"the fit is no better than the start, which is kept: {result.kept_start}")
    jm.write_spec(result.gpu, output)
    if as_json:
        print_json(result.to_dict() | {"spec": str(output)})
    else:
        from jaxmodel.reports.terminal import line

        show(*calibration_view(result), line(f"Wrote {output}; use it with --gpu {output}"))
