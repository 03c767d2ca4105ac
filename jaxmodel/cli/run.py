"""`jaxmodel run`."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.options import Model, Scale, Settings, Top, changes_in
from jaxmodel.cli.output import print_json, progress_bar, show, warn
from jaxmodel.errors import InputError
from jaxmodel.text import quantity

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu
    from jaxmodel.tracer.runtime.running import Run

STANDARD_ERROR = 2
# Whatever follows the program's name is its own, with or without `--`.
CONTEXT = {"allow_interspersed_args": False}


def command(
    program: Annotated[
        list[str],
        typer.Argument(metavar="PROGRAM", help="After --: a program, or its .cu files; then its arguments."),
    ],
    gpu: Annotated[str, typer.Option("--gpu", metavar="GPU", help="The device that the program sees.")] = "h100",
    build: Annotated[
        str, typer.Option(metavar="COMMAND", help="Build the program first, with jaxmodel's nvcc: 'make -B'.")
    ] = "",
    settings: Settings = None,
    only: Annotated[
        str | None, typer.Option(metavar="REGEX", help="Record only the kernels whose names match.")
    ] = None,
    each: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Record each kernel's first N launches, and then end.")
    ] = None,
    time_limit: Annotated[float | None, typer.Option(metavar="SECONDS", help="End the program after so long.")] = None,
    max_steps: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Instructions after which a warp counts as looping for ever.")
    ] = None,
    warm: Annotated[
        bool | None, typer.Option("--warm/--cold", help="Whether L2 stays warm. Default: warm, or with --each cold.")
    ] = None,
    scale: Scale = 1,
    model: Model = "default",
    flags: Annotated[
        list[str] | None,
        typer.Option(
            "--flags", "--nvcc-flags", metavar="FLAGS", help="For nvcc, with .cu files or --build: '-DN=64 -Iinclude'."
        ),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="FOLDER", help="Keep the traces.")] = None,
    top: Top = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object; the program's output goes to standard error.")
    ] = False,
) -> None:
    """Run a whole CUDA program on the CPU, and predict each of its launches. Needs no GPU."""
    from jaxmodel.traces.conversion import will_convert_to

    if output:
        will_convert_to(output)
    chosen = jm.gpu(gpu).set(changes_in(settings, "--set"))
    warm = each is None if warm is None else warm
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run = jm.run(
            program,
            chosen,
            only=only,
            each=each,
            time_limit=time_limit,
            max_steps=max_steps,
            warm=warm,
            model=model,
            build=build,
            flags=" ".join(flags or ()),
            check=False,
            stdout=STANDARD_ERROR if as_json else None,
        )
    finally:
        signal.signal(signal.SIGTERM, before)
    if run.interrupted:
        warn(f"interrupted after {len(run):,} recorded launches" + "; Ctrl-C again drops them" * bool(run.traces))
    if output and run.traces:
        with progress_bar("Writing traces") as progress:
            jm.convert(run, output, progress=progress)
    if run.traces or not run.failure:
        _report(run, chosen, scale, model, warm, top, as_json)
    if run.interrupted:
        raise KeyboardInterrupt
    if run.failure:
        raise InputError(run.failure + f" (launches kept: {len(run):,})" * bool(run.traces))


def _report(run: "Run", gpu: "Gpu", scale: float, model: str, warm: bool, top: int | None, as_json: bool) -> None:
    from jaxmodel.reports.caveats import caveats
    from jaxmodel.reports.prediction_tables import advised_in_view, prediction_view
    from jaxmodel.reports.records import Summary, summarize
    from jaxmodel.study.running import copy_totals

    summary, copies = Summary(gpu.name, model, warm, []), copy_totals(run.copies, gpu)
    if run.traces:
        with progress_bar("Reading traces") as progress:
            profile = jm.profile(run, progress=progress, warm=warm)
        for caveat in caveats(profile):
            warn(caveat)
        if not any(kernel.lines[0] for kernel in profile.kernels):
            warn("the program has no source lines; to see the costliest, add --build 'make -B' or use nvcc -lineinfo")
        advised = Summary.most_telling if as_json else advised_in_view
        summary = summarize(jm.scale(profile, scale), gpu, model=model, warm=warm, advised=advised)
    if as_json:
        ending = {"launches": run.launches, "stopped": run.stopped or None, "failure": run.failure or None}
        print_json(summary.totals() | {"kernels": summary.records(), "copies": copies} | ending)
        return
    parts = [
        f"{quantity(total['bytes'], 'bytes')} {kind.replace('_', ' ')} in {quantity(total['seconds'], 's')}"
        for kind, total in copies.items()
    ]
    if run.traces:
        show(*prediction_view(summary, top))
    if parts:
        show("", f"copies      not in that time: {'; '.join(parts)}")
