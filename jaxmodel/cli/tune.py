"""`jaxmodel tune`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

import jaxmodel as jm
from jaxmodel.cli.launching import Launching
from jaxmodel.cli.options import Json, Model, Scale, Settings, changes_in, split_assignment
from jaxmodel.cli.output import print_json, progress_bar, show

PARAM_HELP = "a,b,c or low:high:step; 32:256:x2 doubles. A macro, or a template argument if --kernel names it."


def command(
    source: Annotated[str, typer.Argument(metavar="SOURCE", help="A CUDA C++ file.")],
    launching: Launching,
    gpu_name: Annotated[str, typer.Option("--gpu", metavar="GPU", help="The GPU to compile and predict for.")] = "h100",
    settings: Settings = None,
    params: Annotated[list[str] | None, typer.Option("--param", metavar="NAME=VALUES", help=PARAM_HELP)] = None,
    restrict: Annotated[
        list[str] | None, typer.Option(metavar="CONDITION", help="Only where it holds: 'X*Y <= 1024'. Repeatable.")
    ] = None,
    samples: Annotated[int | None, typer.Option(min=1, metavar="N", help="Try N variants, drawn at random.")] = None,
    variants: Annotated[Path | None, typer.Option(metavar="FILE", help="A CSV or Parquet list of variants.")] = None,
    shared: Annotated[str, typer.Option(metavar="BYTES", help="Dynamic shared memory a block.")] = "0",
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="A row a variant: .csv or .parquet.")
    ] = None,
    check: Annotated[bool, typer.Option(help="Whether results must agree with the first variant's.")] = True,
    tolerance: Annotated[
        float | None, typer.Option(min=0, metavar="SHARE", help="By which floats may differ. Default: 0.001 for float.")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on Dask: local, or a scheduler's address.")
    ] = None,
    scale: Scale = 1,
    model: Model = "default",
    warm: Annotated[bool, typer.Option("--warm", help="Time each variant after a launch of itself.")] = False,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="List the N best; 0 lists all.")] = 5,
    as_json: Json = False,
) -> None:
    """Rank a kernel's variants. Needs no GPU.

    Lengths and numbers may be expressions of the parameters, as in --grid 4096/TILE. An interrupted run goes on from
    where it stopped when it is run again.
    """
    from jaxmodel.reports.tuning import tuning_view

    assignments = [split_assignment(param, "--param") for param in params or ()]
    if len(values := dict(assignments)) < len(assignments):
        raise typer.BadParameter("a parameter is given twice; join its values with commas", param_hint="--param")
    options: dict[str, Any] = launching.keywords()
    options |= {"params": values, "restrict": restrict or (), "samples": samples, "scale": scale}
    options |= {"variants": variants, "shared": shared, "check": check, "tolerance": tolerance, "output": output}
    gpu = jm.gpu(gpu_name).set(changes_in(settings, "--set"))
    with jm.cluster(cluster) if cluster else nullcontext() as executor, progress_bar("Tuning") as progress:
        table = jm.tune(source, gpu=gpu, model=model, warm=warm, executor=executor, progress=progress, **options)
    if as_json:
        print_json({"gpu": gpu.name, "model": model, "warm": warm, "variants": table.to_pylist()})
    else:
        show(*tuning_view(table, gpu.name, top), *([f"Wrote {output}"] if output else []))
