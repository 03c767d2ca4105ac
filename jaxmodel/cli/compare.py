"""`jaxmodel compare`."""

from dataclasses import replace
from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import GPU_HELP, Hardware, Json, Model, Plot, Settings, Traces, Warm, changes_in
from jaxmodel.cli.output import closing_notes, print_json, show, warn


def command(
    traces: Traces,
    others: Annotated[
        list[str] | None, typer.Option("--with", metavar="TRACE...", help="Another version of the kernels.")
    ] = None,
    gpu: Annotated[list[str] | None, typer.Option("--gpu", metavar="GPU", help=f"{GPU_HELP} Give one or two.")] = None,
    settings: Settings = None,
    change: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="As --set, for the second side only. Repeatable.")
    ] = None,
    model: Model = "default",
    warm: Warm = False,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="List the N longest launches; 0 lists all.")] = 50,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Set two designs, or two versions of some kernels, side by side.

    --set acts on both sides. If nothing else differs between them, it acts on the second alone.
    """
    from jaxmodel.reports.caveats import generation_caveats

    names = gpu or []
    if len(names) > 2:
        raise typer.BadParameter("give one or two; `report` takes more", param_hint="--gpu")
    if not (others or change or names[1:]):
        settings, change = None, settings
    if not (others or change or names[1:]):
        raise typer.BadParameter("nothing to compare with; give a second --gpu, a --change, or traces with --with")
    hardware, changes = Hardware(names[0] if names else None, settings), changes_in(change, "--change")
    second = replace(hardware, gpu=names[1]).load() if names[1:] else None
    (second or hardware.load()).set(changes)  # refuse a mistake before the long work of reading traces
    profile, first = load(traces, hardware, warm=warm)
    second = (second or first).set(changes)
    other_profile = replace(traces, paths=others).profile(warm=warm) if others else None
    closing_notes.extend(generation_caveats(other_profile or profile, second))
    if changes:
        second = replace(second, name=f"{second.name} with {' '.join(map('='.join, changes.items()))}")
    closing_notes[:] = dict.fromkeys(closing_notes)  # both sides may have left the same
    comparison = jm.compare(profile, first, second, other_profile=other_profile, model=model, warm=warm)
    for note in comparison.notes:
        warn(note)
    if as_json:
        print_json(comparison.to_dict())
    else:
        from jaxmodel.reports.comparison_tables import comparison_view

        show(*comparison_view(comparison, top))
    if plot:
        jm.plot_comparison(comparison, plot)
