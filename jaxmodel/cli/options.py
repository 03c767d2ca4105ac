"""The options that commands share."""

from collections.abc import Callable
from dataclasses import dataclass, fields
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
Top = Annotated[
    int | None,
    typer.Option(
        min=0, metavar="N", help="List the N longest kernels and launches; 0 lists all. Default: a screenful."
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


_PPT_GPU = "What PPT-GPU's files leave out"


def _ppt_gpu(metavar: str, what: str) -> Any:
    return typer.Option(metavar=metavar, help=what, rich_help_panel=_PPT_GPU)


@dataclass(frozen=True)
class TraceFiles:
    """TRACE..., and the options that say how to read them."""

    paths: Annotated[
        list[str],
        typer.Argument(metavar="TRACE", help="A trace file, a kernel list, a folder of them, or example:NAME."),
    ]
    only: Annotated[str | None, typer.Option(metavar="REGEX", help="Only the kernels whose names match.")] = None
    launches: Annotated[str | None, typer.Option(metavar="RANGE", help="Only these launch ids, as in 1-4,9.")] = None
    partial: Annotated[bool, typer.Option("--partial", help="Accept a trace that lacks blocks, and scale up.")] = False
    grid: Annotated[str | None, _ppt_gpu("X[,Y,Z]", "Blocks in the grid.")] = None
    block: Annotated[str | None, _ppt_gpu("X[,Y,Z]", "Threads in a block.")] = None
    registers: Annotated[int | None, _ppt_gpu("N", "Registers a thread.")] = None
    shared_bytes: Annotated[int | None, _ppt_gpu("N", "Bytes of shared memory a block.")] = None
    l2_hit_rate: Annotated[float | None, _ppt_gpu("FRACTION", "The L2 hit rate of a task list.")] = None
    ptx: Annotated[bool, typer.Option("--ptx", help="Prefer PTX traces to SASS.", rich_help_panel=_PPT_GPU)] = False

    @property
    def reading(self) -> dict[str, Any]:
        """The keywords of `open_traces`."""
        return {field.name: getattr(self, field.name) for field in fields(TraceFiles) if field.name != "paths"}


def _factor(text: str | float) -> float:
    """`8`, `x8` or `8x`."""
    try:
        return float(str(text).strip().lower().removeprefix("x").removesuffix("x"))
    except ValueError:
        raise typer.BadParameter(f"{text!r} is no factor, such as 8") from None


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

    def profile(
        self, executor: "Executor | None" = None, warm: bool = False, meanwhile: Callable[[], object] | None = None
    ) -> "Profile":
        """Profile the traces under a progress bar, and warn of what makes a prediction less sure."""
        with progress_bar("Reading traces") as progress:
            profile = jm.profile(
                self.paths, warm=warm, progress=progress, executor=executor, meanwhile=meanwhile, **self.reading
            )
        from jaxmodel.profiles.scaling import scaled  # these import JAX, which must not hold up the workers
        from jaxmodel.reports.caveats import caveats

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
