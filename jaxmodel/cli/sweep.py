"""`jaxmodel sweep`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

import jaxmodel as jm
from jaxmodel.cli.exploring import Budget, Mix, Seed, varied
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import Hardware, Model, Plot, Traces, Warm
from jaxmodel.cli.output import closing_notes, progress_bar, show
from jaxmodel.files import will_write

VARY_HELP = "a,b,c or low:high:step; with --samples, low:high. KEY+KEY moves keys together. Repeatable."
PARETO_HELP = "Keep only the front of two or three of time, area, energy and power. Alone: time,area."


def command(
    traces: Traces,
    hardware: Hardware,
    mix: Mix,
    budget: Budget,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The results: .parquet or .csv.")],
    vary: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUES", help=VARY_HELP)] = None,
    samples: Annotated[int | None, typer.Option(min=1, metavar="N", help="Try N quasi-random designs.")] = None,
    seed: Seed = 0,
    designs: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A CSV or Parquet list of designs, in place of --vary.")
    ] = None,
    per_kernel: Annotated[bool, typer.Option("--per-kernel", help="A row for each design and kernel.")] = False,
    breakdown: Annotated[bool, typer.Option("--breakdown", help="A column for each part of the joules.")] = False,
    pareto: Annotated[list[str] | None, typer.Option(metavar="[FIGURES]", help=PARETO_HELP)] = None,
    plot: Plot = None,
    cluster: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run on Dask: local, or a scheduler's address.")
    ] = None,
    max_designs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Allow a sweep of N designs.")] = None,
    model: Model = "default",
    warm: Warm = False,
) -> None:
    """Predict a grid, a sample or a list of designs.

    An interrupted sweep goes on from where it stopped when it is run again.
    """
    if bool(vary) == (designs is not None):
        raise typer.BadParameter("give either --vary KEY=VALUES or --designs FILE")
    from jaxmodel.reports.sweep_tables import sweep_view
    from jaxmodel.reports.wording import subject
    from jaxmodel.study.explore.designs import designs as choose
    from jaxmodel.study.explore.pareto import front_figures
    from jaxmodel.study.explore.results import require_table_suffix

    require_table_suffix(output)
    will_write(output)
    options = mix.options() | {"samples": samples, "seed": seed, "per_kernel": per_kernel, "breakdown": breakdown}
    figures = front_figures(",".join(pareto) if pareto else False)
    options |= budget.options() | {"pareto": figures or False, "model": model, "warm": warm, "max_designs": max_designs}
    if vary:  # refuse a bad or endless sweep before the long work of reading traces
        choose(hardware.load(), varied(vary), samples).require_feasible(limit=max_designs)
    with jm.cluster(cluster) if cluster else nullcontext() as executor:
        profile, gpu = load(traces, hardware, executor, warm=warm)
        with progress_bar("Sweeping") as progress:
            digest = jm.write_sweep(
                profile, gpu, designs or varied(vary), output, executor=executor, progress=progress, **options
            )
    title = subject(profile.kernels, gpu.name) + budget.in_words()
    show(*sweep_view(digest, title, str(output)))
    if not (plot or budget.max_power):
        return
    baseline = jm.baseline(profile, gpu, model=model, warm=warm, **mix.options())
    closing_notes.extend(budget.notes(gpu, baseline))
    if plot:
        marks = {"baseline": baseline, **budget.options()}
        axes = () if pareto else digest.axes
        jm.plot_sweep(digest.for_plot(), plot, axes=axes, pareto=digest.figures, title=title, **marks)
