"""A comparison, for the terminal."""

from rich.console import RenderableType
from rich.text import Text

from jaxmodel.names import folder_name
from jaxmodel.reports.terminal import STACK_STYLES, bar, line, table
from jaxmodel.reports.wording import STACK_MEANINGS, speedup_with_interval
from jaxmodel.study.comparison import Comparison
from jaxmodel.study.launches import Record, largest
from jaxmodel.text import first_few, percent, quantity

SIDES = ("before", "after")
NEGLIGIBLE = 0.005  # of the time


def side_names(comparison: Comparison) -> tuple[str, str]:
    """By what differs: the GPUs, or else the one kernel's names or folders."""
    candidates = [[comparison.whole[side]["gpu"] for side in SIDES]]
    if len(comparison.kernels) == 1 and not comparison.unpaired:
        sides = [comparison.kernels[0][side] for side in SIDES]
        candidates += [[side["short_name"] for side in sides], [folder_name(side["source"]) for side in sides]]
    return next(((one, another) for one, another in candidates if one != another), SIDES)


def pair_name(kernel: Record) -> str:
    return " > ".join(dict.fromkeys(kernel[side]["short_name"] for side in SIDES))


def _largest_move(kernel: Record) -> str:
    part = max(kernel["moved"], key=lambda part: abs(kernel["moved"][part]))
    share = kernel["moved"][part] / kernel["before"]["seconds"]
    return f"{part} {percent(share, 0, '+')}" if abs(share) >= NEGLIGIBLE else "nothing"


def _kernels(comparison: Comparison, top: int) -> list[RenderableType]:
    kernels = comparison.kernels
    longest = largest([kernel["before"]["seconds"] for kernel in kernels], top)
    rows = [
        (
            pair_name(kernel),
            *(quantity(kernel[side]["seconds"], "s") for side in SIDES),
            f"{kernel['speedup']:.2f}x",
            f"{kernel['speedup_low']:.2f} to {kernel['speedup_high']:.2f}",
            _largest_move(kernel),
            " > ".join(dict.fromkeys(kernel[side]["bottleneck"] for side in SIDES)),
        )
        for kernel in (kernels[index] for index in longest)
    ]
    view: list[RenderableType] = [
        table(["~kernel", ">before", ">after", ">speed-up", ">likely", "moved most", "~bottleneck"], rows)
    ]
    if len(rows) < len(kernels):
        view.append(line(f"The {len(rows)} longest of {len(kernels):,} launches. --top 0 lists all.", "dim"))
    if len(kernels) > 1:
        view.append(line(f"The geometric mean of the launches' speed-ups is {comparison.geomean_speedup:.2f}x."))
    return [*view, ""] if kernels else []


def _stack(whole: Record) -> RenderableType:
    total, most = whole["before"]["seconds"], max(*map(abs, whole["moved"].values()), 1e-30)
    rows: list[tuple[str | Text, ...]] = [
        (
            line(part, colour),
            *(quantity(whole[side]["stack"][part], "s") for side in SIDES),
            percent(whole["moved"][part] / total, 1, "+"),
            bar(abs(whole["moved"][part]) / most, 12, "red" if whole["moved"][part] > 0 else "blue"),
            line(STACK_MEANINGS[part], "dim"),
        )
        for part, (_, colour) in STACK_STYLES.items()
    ]
    return table(["cycle stack", ">before", ">after", ">of the time before", "", "~"], rows)


def comparison_view(comparison: Comparison, top: int = 0) -> list[RenderableType]:
    whole = comparison.whole
    first, second = side_names(comparison)
    view: list[RenderableType] = [
        line(f"{first} > {second}: a speed-up of {speedup_with_interval(whole)} in total", "bold")
    ]
    if whole["speedup_low"] < 1 < whole["speedup_high"]:
        view.append(line("That is within the model's error: it cannot tell which is faster."))
    totals = [
        (name, *(quantity(whole[side][figure], unit) for side in SIDES))
        for name, figure, unit in (
            ("time", "seconds", "s"),
            ("energy", "joules", "J"),
            ("power", "watts", "W"),
            ("estimated area", "area", "mm2"),
        )
    ]
    view += ["", *_kernels(comparison, top), _stack(whole), "", table(["", ">before", ">after"], totals)]
    if any(whole[side]["power_is_estimate"] for side in SIDES):
        view.append(line("Energy and power are estimates: no watts were measured on such a card.", "dim"))
    for side in SIDES:
        if names := [kernel["short_name"] for kernel in comparison.unpaired if kernel["side"] == side]:
            view.append(line(f"Only {side}, and counted in the total: {first_few(list(dict.fromkeys(names)), 8)}"))
    return view
