"""`jaxmodel cache`."""

from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import Hardware, Json, Plot, Traces, Warm
from jaxmodel.cli.output import print_json, progress_bar, show


def command(
    traces: Traces,
    hardware: Hardware,
    warm: Warm = False,
    exact: Annotated[
        bool, typer.Option("--exact", help="Replay every access, in this GPU's own interleaving. Slower.")
    ] = False,
    top: Annotated[
        int, typer.Option(min=0, metavar="N", help="List the N busiest launches and instructions; 0 lists all.")
    ] = 10,
    plot: Plot = None,
    as_json: Json = False,
) -> None:
    """Show hit rates, traffic, working sets, and the instructions behind them."""
    if exact and traces.scale != 1:
        raise typer.BadParameter("--exact replays the accesses that were traced; leave out --scale")
    profile, gpu = load(traces, hardware, warm=warm)
    if exact:
        with progress_bar("Replaying accesses") as progress:
            analysis = jm.cache(traces.paths, gpu, warm=warm, exact=True, progress=progress, **traces.reading)
    else:
        analysis = jm.cache(profile, gpu, warm=warm)
    if as_json:
        print_json(analysis.to_dict())
    else:
        from jaxmodel.reports.cache_tables import cache_view

        show(*cache_view(analysis, top))
    if plot:
        jm.plot_cache(analysis, plot)
