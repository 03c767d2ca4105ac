"""`jaxmodel gpus`."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import jaxmodel as jm
from jaxmodel.cli.options import Hardware, Json, Settings
from jaxmodel.cli.output import print_json, show

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu


def _record(gpu: "Gpu") -> dict[str, Any]:
    from jaxmodel.hardware.keys import KEYS
    from jaxmodel.hardware.values import is_whole

    return {
        "name": gpu.name,
        "description": gpu.description,
        "fitted_to": gpu.fitted_to or None,
        "parameters": {name: (int if is_whole(key) else float)(gpu[name]) for name, key in KEYS.items()},
    }


def command(
    name: Annotated[
        str | None, typer.Argument(metavar="GPU", help="A shipped GPU, a spec file or a gpgpusim.config.")
    ] = None,
    settings: Settings = None,
    as_json: Json = False,
) -> None:
    """List the shipped GPUs, or one GPU's parameters with their sources."""
    from jaxmodel.reports.gpu_tables import catalogue_view, parameters_view

    if name is None:
        if settings:
            raise typer.BadParameter("name the GPU to change", param_hint="--set")
        shipped = jm.gpus()
        if as_json:
            print_json({"gpus": [_record(gpu) for gpu in shipped]})
        else:
            show(*catalogue_view(shipped))
        return
    gpu = Hardware(name, settings).load()
    if as_json:
        print_json({"gpu": gpu.name, **_record(gpu), "sources": dict(gpu.sources)})
    else:
        show(*parameters_view(gpu))
