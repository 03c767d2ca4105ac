"""Rich tables. Every cell goes through `table`, so that users' text stays text."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from jaxmodel.names import folder_name
from jaxmodel.reports.records import Record, Summary
from jaxmodel.reports.wording import STACK_MEANINGS, bottleneck_sentence, likely, occupancy_limiter, shape
from jaxmodel.text import number, percent, plain, quantity

# A letter as well as a colour, so that a stacked bar survives a pipe.
STACK_STYLES = {
    "launch": ("L", "bright_black"),
    "base": ("B", "green"),
    "compute_data": ("c", "bright_blue"),
    "compute_structural": ("C", "blue"),
    "memory_data": ("m", "yellow"),
    "memory_structural": ("M", "red"),
    "sync": ("S", "magenta"),
    "idle": (".", "cyan"),
}


def line(text: str, style: str = "") -> Text:
    return Text(plain(text), style)


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """A header that starts with ">" aligns its column right; only one that starts with "~" may be folded."""
    result = Table(
        box=None, pad_edge=False, padding=(0, 1), header_style="bold", show_header=any(h.strip(">~") for h in headers)
    )
    for header in headers:
        result.add_column(
            line(header.lstrip(">~")),
            justify="right" if header.startswith(">") else "left",
            no_wrap=not header.startswith("~"),
            overflow="fold",
        )
    for row in rows:
        result.add_row(*(cell if isinstance(cell, Text) else line(cell) for cell in row))
    return result


def bar(fraction: float, width: int = 30, style: str = "") -> Text:
    block = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    return Text(block * round(min(max(fraction, 0), 1) * width), style)


def _stacked_bar(stack: Record, width: int = 12) -> Text:
    total = sum(stack.values()) or 1
    edges = [round(width * edge / total) for edge in accumulate((stack[part] for part in STACK_STYLES), initial=0)]
    parts = zip(STACK_STYLES.values(), pairwise(edges), strict=True)
    return Text.assemble(*((letter * (high - low), colour) for (letter, colour), (low, high) in parts))


def _stack_table(kernels: list[Record], letters: bool) -> Table:
    stack = {part: math.fsum(kernel["cycle_stack"][part] for kernel in kernels) for part in STACK_STYLES}
    total = sum(stack.values()) or 1
    rows = [
        (
            Text(f"{letter} {part}" if letters else part, colour),
            f"{stack[part]:,.0f}",
            percent(stack[part] / total),
            bar(stack[part] / total, 16, colour),
            line(STACK_MEANINGS[part], "dim"),
        )
        for part, (letter, colour) in STACK_STYLES.items()
    ]
    return table(["cycle stack", ">cycles", ">share", "", "~"], rows)


def _one_kernel(kernel: Record) -> list[RenderableType]:
    busiest = sorted(kernel["utilization"].items(), key=lambda item: -(item[1] or 0))[:3]
    read, written = (quantity(32 * kernel[f"dram_{way}_sectors"], "bytes") for way in ("read", "write"))
    facts: list[tuple[str, str | Text]] = [
        ("bottleneck", line(bottleneck_sentence(kernel), "bold")),
        ("busiest", ", ".join(f"{key} {percent(share)}" for key, share in busiest)),
        ("hit rates", f"L1 {percent(kernel['l1_hit_rate'])}, L2 {percent(kernel['l2_hit_rate'])}"),
        ("DRAM", f"{read} read, {written} written"),
        (
            "occupancy",
            f"{percent(kernel['achieved_occupancy'])} achieved, {percent(kernel['theoretical_occupancy'])} possible: "
            f"{occupancy_limiter(kernel)} allows {kernel['resident_blocks']} blocks an SM",
        ),
        (
            "work",
            f"{shape(kernel['grid'])} blocks of {shape(kernel['block'])} threads, "
            f"{kernel['warp_instructions']:,} warp instructions, IPC {number(kernel['ipc'])}",
        ),
    ]
    return [_stack_table([kernel], letters=False), "", table(["", "~"], facts)]


def _name(text: str) -> Text:
    """Cut short on a narrow terminal, so that a launch stays one line."""
    return Text(plain(text), no_wrap=True, overflow="ellipsis")


def _labels(kernels: list[Record]) -> list[str]:
    """Short names. Where two folders hold a launch of the same name and id, the folder comes first."""
    twins = Counter((kernel["short_name"], kernel["id"]) for kernel in kernels)
    return [
        f"{folder_name(k['source'])}: {k['short_name']}" if twins[k["short_name"], k["id"]] > 1 else k["short_name"]
        for k in kernels
    ]


def _by_name(kernels: list[Record], seconds: float, top: int) -> list[RenderableType]:
    groups = defaultdict(list)
    for kernel in kernels:
        groups[kernel["name"]].append(kernel)
    if len(groups) == len(kernels):
        return []
    rows = []
    for group in sorted(groups.values(), key=lambda group: -sum(k["seconds"] for k in group))[:top]:
        time: Counter[str] = Counter()
        for kernel in group:
            time[kernel["bottleneck"]] += kernel["seconds"]
        total = sum(time.values())
        cells = f"{len(group):,}", quantity(total, "s"), percent(total / seconds), time.most_common(1)[0][0]
        rows.append((_name(group[0]["short_name"]), *cells))
    more = [line(f"... and {len(groups) - top:,} more kernels", "dim")] if len(groups) > top else []
    return [table(["~kernel", ">launches", ">time", ">share", "bottleneck"], rows), *more, ""]


def _launches(kernels: list[Record], seconds: float, top: int) -> list[RenderableType]:
    labels = _labels(kernels)
    longest = sorted(range(len(kernels)), key=lambda index: -kernels[index]["seconds"])[:top]
    rows = [
        (
            str(kernel["id"]),
            _name(label),
            quantity(kernel["seconds"], "s"),
            percent(kernel["cycles_high"] / kernel["cycles"] - 1),
            percent(kernel["seconds"] / seconds),
            _stacked_bar(kernel["cycle_stack"]),
            percent(kernel["l1_hit_rate"]),
            percent(kernel["l2_hit_rate"]),
            kernel["bottleneck"],
        )
        for kernel, label in ((kernels[index], labels[index]) for index in sorted(longest))
    ]
    view: list[RenderableType] = [
        table([">id", "~kernel", ">time", ">+/-", ">share", "cycle stack", ">L1", ">L2", "bottleneck"], rows)
    ]
    if len(kernels) > top:
        share = percent(sum(kernels[index]["seconds"] for index in longest) / seconds)
        view.append(
            line(f"The {top} longest of {len(kernels):,} launches: {share} of the time. --top 0 lists all.", "dim")
        )
    return [*view, ""]


def prediction_view(summary: Summary, top: int = 0) -> list[RenderableType]:
    """One kernel in full; or several as a row each (only the `top` longest), and their summed cycle stack."""
    kernels, seconds = summary.kernels, summary.seconds
    subject = kernels[0]["short_name"] if len(kernels) == 1 else f"{len(kernels):,} launches"
    how = (f", {summary.model} model" if summary.model != "default" else "") + (", warm" if summary.warm else "")
    time = f"{quantity(seconds, 's')} ({likely(*summary.seconds_range)})"
    title = line(f"{subject} on {summary.gpu}{how}: {time}, {summary.cycles:,.0f} cycles", "bold")
    if len(kernels) == 1:
        return [title, "", *_one_kernel(kernels[0])]
    top = top or len(kernels)
    return [title, "", *_by_name(kernels, seconds, top), *_launches(kernels, seconds, top), _stack_table(kernels, True)]
