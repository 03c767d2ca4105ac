"""`jaxmodel sensitivity`."""

from typing import Annotated, Any, Literal

import typer

import jaxmodel as jm
from jaxmodel.cli.exploring import Seed, varied
from jaxmodel.cli.loading import load
from jaxmodel.cli.options import Hardware, Json, Model, Plot, Traces, Warm
from jaxmodel.cli.output import print_json, show

_ENERGY = "joules", "watts", "energy"


def command(
    traces: Traces,
    hardware: Hardware,
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY=LOW:HIGH", help="Add Sobol indices over these ranges. Repeatable.")
    ] = None,
    samples: Annotated[int, typer.Option(min=2, metavar="N", help="Base samples of the Sobol indices.")] = 4096,
    seed: Seed = 0,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="Show the N most telling keys; 0 shows all.")] = 15,
    constants: Annotated[bool, typer.Option("--constants", help="Rank the model's own constants too.")] = False,
    of: Annotated[
        Literal["time", "energy", "power"], typer.Option(case_sensitive=False, help="What to rank and draw them by.")
    ] = "time",
    plot: Plot = None,
    model: Model = "default",
    warm: Warm = False,
    as_json: Json = False,
) -> None:
    """Rank the parameters of a design by their effect on the time, the energy or the power."""
    from jaxmodel.reports.energy import energy_sentence
    from jaxmodel.reports.sensitivity_tables import MOST_KERNELS, sensitivity_view, sobol_view
    from jaxmodel.reports.terminal import line
    from jaxmodel.reports.wording import subject
    from jaxmodel.study.launches import largest, launch_labels

    ranges = varied(vary)
    profile, gpu = load(traces, hardware, warm=warm)
    options: dict[str, Any] = {"model": model, "warm": warm}
    indices = jm.sobol(profile, gpu, ranges, samples=samples, seed=seed, **options).to_pylist() if ranges else []
    table = jm.sensitivity(profile, gpu, per_kernel=True, constants=constants, **options)
    summary, title = jm.summarize(profile, gpu, advised=lambda _: (), **options), subject(profile.kernels, gpu.name)
    keys = len(table) // (1 + len(profile))
    whole = table.slice(0, keys).to_pylist()

    def rows_of(launch: int) -> list[dict[str, Any]]:
        return table.slice(keys * (1 + launch), keys).to_pylist()

    if as_json:
        records = (
            {name: kernel[name] for name in ("source", "id", "name", *_ENERGY)} | _by_key(rows_of(launch))
            for launch, kernel in enumerate(summary.records())
        )
        energy = {name: getattr(summary, name) for name in _ENERGY}
        sobol = {"sobol": {row.pop("key"): row for row in indices}} if indices else {}
        print_json({"gpu": gpu.name, **options, **energy, **_by_key(whole), **sobol, "kernels": records})
    else:
        labels = launch_labels(profile.kernels)
        longest = [(labels[launch], rows_of(launch)) for launch in largest(summary.times, MOST_KERNELS)]
        view = sensitivity_view(whole, longest, len(profile), top, of)
        show(line(title, "bold"), line(energy_sentence(summary)), "", *view, *(sobol_view(indices) if indices else ()))
    if plot:
        jm.plot_sensitivity(table, plot, top=top, of=of, title=title)


def _by_key(rows: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    return {name: {row["key"]: row[name] for row in rows} for name in rows[0] if name not in ("kernel", "key", "value")}
