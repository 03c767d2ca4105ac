"""`jaxmodel sensitivity`."""

from typing import Annotated, Any, Literal

import typer

import jaxmodel as jm
from jaxmodel.cli.exploring import Seed, varied
from jaxmodel.cli.options import Hardware, Json, Model, Plot, Traces, Warm, load
from jaxmodel.cli.output import print_json, show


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
    from jaxmodel.reports.energy import energy_of, energy_sentence
    from jaxmodel.reports.study_tables import sensitivity_view, sobol_view, subject
    from jaxmodel.reports.terminal import line

    ranges = varied(vary)
    profile, gpu = load(traces, hardware, warm=warm)
    options: dict[str, Any] = {"model": model, "warm": warm}
    indices = jm.sobol(profile, gpu, ranges, samples=samples, seed=seed, **options).to_pylist() if ranges else []
    table = jm.sensitivity(profile, gpu, per_kernel=True, constants=constants, **options)
    keys = len(table) // (1 + len(profile))
    whole, *kernels = (table.slice(start, keys).to_pylist() for start in range(0, len(table), keys))
    summary = jm.summarize(profile, gpu, advised=lambda rows: (), **options)
    if as_json:
        records = [
            {name: kernel[name] for name in ("source", "id", "name", "joules", "watts", "energy")} | _by_key(rows)
            for kernel, rows in zip(summary.kernels, kernels, strict=True)
        ]
        sobol = {"sobol": {row.pop("key"): row for row in indices}} if indices else {}
        print_json(
            {"gpu": gpu.name, **options, **energy_of(summary.kernels), **_by_key(whole), **sobol, "kernels": records}
        )
    else:
        named = [(kernel["short_name"], rows) for kernel, rows in zip(summary.kernels, kernels, strict=True)]
        view = sensitivity_view(whole, named, top, of)
        energy = line(energy_sentence(energy_of(summary.kernels), summary.power_is_estimate))
        show(line(subject(profile, gpu), "bold"), energy, "", *view, *(sobol_view(indices) if indices else ()))
    if plot:
        jm.plot_sensitivity(table, plot, top=top, of=of, title=subject(profile, gpu))


def _by_key(rows: list[dict[str, Any]]) -> dict[str, dict[str, float]]:
    return {name: {row["key"]: row[name] for row in rows} for name in rows[0] if name not in ("kernel", "key", "value")}
