"""The options that commands share, and what they load."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import jaxmodel as jm
from jaxmodel.cli.output import closing_notes, progress_bar, warn
from jaxmodel.files import will_write
from jaxmodel.reports.figures import require_plot_suffix

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from jaxmodel.hardware.gpu import Gpu
    from jaxmodel.profiles import Profile
    from jaxmodel.study.calibrate.measurements import Measurement

Model = Annotated[
    Literal["default", "gcom", "ppt-gpu"],
    typer.Option("--model", case_sensitive=False, help="The default model, or a paper's equations."),
]
Warm = Annotated[bool, typer.Option("--warm", help="Keep L2 from one kernel and copy to the next, as in a plain run.")]
MEASURED = typer.Option(
    "--measured", metavar="FILE", help="Nsight Compute or nvprof CSV, an Accel-Sim log, or a table. Repeatable."
)
Measured = Annotated[list[str], MEASURED]
MeasuredWarm = Annotated[
    bool | None,
    typer.Option(
        "--warm/--cold",
        help="Whether caches stayed warm. Default: cold for Nsight Compute and tables, warm for nvprof and Accel-Sim.",
    ),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]


def _plot_file(path: Path | None) -> Path | None:
    if path is not None:
        require_plot_suffix(path)
        will_write(path)
    return path


Plot = Annotated[
    Path | None, typer.Option("--plot", metavar="FILE", callback=_plot_file, help="Draw a plot: .png, .svg or .pdf.")
]


def split_assignment(text: str, option: str) -> tuple[str, str]:
    """`KEY=VALUE` as its two sides."""
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or not value:
        raise typer.BadParameter(f"{text!r} is not of the form KEY=VALUE", param_hint=option)
    return key, value


def changes_in(assignments: list[str] | None, option: str) -> dict[str, str]:
    changes: dict[str, str] = {}
    for key, value in (split_assignment(text, option) for text in assignments or ()):
        if changes.setdefault(key.lower(), value) != value:
            raise typer.BadParameter(f"{key} is given two values; keep one", param_hint=option)
    return changes


def _ppt_gpu(metavar: str, what: str) -> Any:
    return typer.Option(metavar=metavar, help=f"PPT-GPU inputs: the {what}.")


@dataclass(frozen=True)
class TraceFiles:
    """TRACE..., and the options that say how to read them."""

    paths: Annotated[
        list[str],
        typer.Argument(metavar="TRACE", help="A trace file, a kernel list, a folder of them, or example:NAME."),
    ]
    only: Annotated[str | None, typer.Option(metavar="REGEX", help="Only the kernels whose names match.")] = None
    launches: Annotated[str | None, typer.Option(metavar="RANGE", help="Only these launch ids, as in 1-4,9.")] = None
    partial: Annotated[bool, typer.Option("--partial", help="Accept a trace that lacks some blocks, and scale up.")] = (
        False
    )
    grid: Annotated[str | None, _ppt_gpu("X[,Y,Z]", "blocks of the grid")] = None
    block: Annotated[str | None, _ppt_gpu("X[,Y,Z]", "threads of a block")] = None
    registers: Annotated[int | None, _ppt_gpu("N", "registers of a thread")] = None
    shared_bytes: Annotated[int | None, _ppt_gpu("N", "shared memory of a block")] = None
    l2_hit_rate: Annotated[float | None, _ppt_gpu("FRACTION", "L2 hit rate of a task list")] = None
    ptx: Annotated[bool, typer.Option("--ptx", help="PPT-GPU inputs: prefer PTX traces to SASS.")] = False

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords of `open_traces`."""
        return {field.name: getattr(self, field.name) for field in fields(TraceFiles) if field.name != "paths"}


def _factor(text: str | float) -> float:
    """`8`, `x8` or `8x`."""
    return float(str(text).strip().lower().removeprefix("x").removesuffix("x"))


def _checked_factor(factor: float) -> float:
    if factor != 1:
        from jaxmodel.profiles.scaling import check_factor

        check_factor(factor)
    return factor


SCALE_HELP = "Time each kernel as if its grid and data were this many times as large."
Scale = Annotated[float, typer.Option(metavar="FACTOR", parser=_factor, callback=_checked_factor, help=SCALE_HELP)]


@dataclass(frozen=True)
class Traces(TraceFiles):
    """The same, for a command that predicts."""

    scale: Scale = 1

    def profile(self, executor: "Executor | None" = None, warm: bool = True) -> "Profile":
        """Profile the traces under a progress bar, and warn of what makes a prediction less sure."""
        from jaxmodel.profiles.scaling import scaled
        from jaxmodel.reports.records import caveats

        with progress_bar("Reading traces") as progress:
            profile = jm.profile(self.paths, warm=warm, progress=progress, executor=executor, **self.reading)
        for caveat in caveats(profile):
            warn(caveat)
        if self.scale != 1:
            closing_notes.append(f"each grid is taken as {self.scale:g} copies of the traced one, which share no data")
        return scaled(profile, self.scale)


Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a parameter: l2.size=25MiB, sms=x2. Repeatable."),
]
GPU_HELP = "A shipped GPU, a spec file or a gpgpusim.config. Default: the shipped GPU nearest to the trace's."


@dataclass(frozen=True)
class Hardware:
    """--gpu and --set."""

    gpu: Annotated[str | None, typer.Option("--gpu", metavar="GPU", help=GPU_HELP)] = None
    settings: Settings = None

    def load(self, default: str = "h100") -> "Gpu":
        """The chosen GPU, or else this shipped one, with its settings."""
        from jaxmodel.hardware.specs import shipped_gpu

        changes = changes_in(self.settings, "--set")
        return (shipped_gpu(default) if self.gpu is None else jm.gpu(self.gpu)).set(changes)


def _default_gpu(profile: "Profile", measured: "list[Measurement] | None") -> tuple[str, str]:
    """A shipped name, and why it was chosen."""
    from jaxmodel.hardware.specs import name_of_card

    if measured:
        from jaxmodel.study.calibrate.cards import card_of

        card = card_of(measured)
        if name := name_of_card(card.name):
            return name, f"since the card that was measured is {card.name}"
        if card.capability:
            return jm.nearest_gpu(card.capability).name, "the shipped GPU nearest to the card that was measured"
    made_for = {kernel.launch.gpu for kernel in profile.kernels}
    if len(made_for) == 1 and (name := made_for.pop()) and name in jm.gpu_names():
        return name, "for which the trace was made"
    if version := max(kernel.launch.sm_version for kernel in profile.kernels):
        return jm.nearest_gpu(version).name, "the shipped GPU nearest to the trace's"
    return "titanv", "PPT-GPU's own GPU, since the trace names none"


def load(
    traces: Traces,
    hardware: Hardware,
    executor: "Executor | None" = None,
    measured: "list[Measurement] | None" = None,
    warm: bool | None = None,
) -> "tuple[Profile, Gpu]":
    """Both inputs. A mistake in --gpu or --set is reported before the long work of reading traces."""
    from jaxmodel.hardware.configs.accelsim import DESCRIPTION as SIMULATOR
    from jaxmodel.reports.records import generation_caveats

    if hardware.gpu is None and measured and all(row.configured for row in measured):
        hardware = replace(hardware, gpu=measured[0].file)
        warn(f"using the configuration that {measured[0].file} echoes; choose another with --gpu")
    gpu = hardware.load()
    if warm is None:
        warm = any(row.warm for row in measured) if measured else True
    profile = traces.profile(executor, warm)
    if hardware.gpu is None:
        name, reason = _default_gpu(profile, measured)
        gpu = hardware.load(name)
        warn(f"using {name}, {reason}; choose another with --gpu")
    closing_notes.extend(generation_caveats(profile, gpu))
    if gpu.description == SIMULATOR and not warm and not measured and (len(profile) > 1 or not gpu["l2.copies"]):
        closing_notes.append("L2 starts empty for each kernel here; the simulator keeps it warm, as --warm does")
    return profile, gpu
