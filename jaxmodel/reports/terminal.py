"""Rich tables. Every cell goes through `table`, so that users' text stays text."""

import math
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import Any

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from jaxmodel.names import folder_name
from jaxmodel.reports.energy import energy_of, energy_sentence
from jaxmodel.reports.records import Record, Summary, build_labels, build_of, most_telling
from jaxmodel.reports.wording import IDLE_SHOWN, STACK_MEANINGS, likely, occupancy_limiter, place, shape
from jaxmodel.text import number, percent, plain, quantity

MOST_LINES, LEAST_LINE_SHARE = 5, 0.01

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
    """Where SMs idle, a further column has the stack of the busy ones."""
    stack, busy = (
        {part: math.fsum(kernel[name][part] for kernel in kernels) for part in STACK_STYLES}
        for name in ("cycle_stack", "busy_cycle_stack")
    )
    total = sum(stack.values()) or 1
    idles = stack["idle"] >= IDLE_SHOWN * total
    rows: list[tuple[Any, ...]] = [
        (
            Text(f"{letter} {part}" if letters else part, colour),
            f"{stack[part]:,.0f}",
            percent(stack[part] / total),
            *[percent(busy[part] / total)] * idles,
            bar(stack[part] / total, 16, colour),
            line(STACK_MEANINGS[part], "dim"),
        )
        for part, (letter, colour) in STACK_STYLES.items()
    ]
    return table(["cycle stack", ">cycles", ">share", *[">busy SMs"] * idles, "", "~"], rows)


def _source_lines(kernel: Record) -> list[RenderableType]:
    rows = [
        (place(row), f"{row['cycles']:,.0f}", percent(row["cycles"] / kernel["cycles"]), _name(row["text"] or ""))
        for row in kernel["lines"][:MOST_LINES]
        if row["cycles"] >= LEAST_LINE_SHARE * kernel["cycles"]
    ]
    return ["", table(["costliest lines", ">cycles", ">share", "~"], rows)] if rows else []


def _advice(kernels: list[Record]) -> list[RenderableType]:
    """The costliest line and the best fix of the kernels that take the most time."""
    labels, rows = _labels(kernels), []
    for index in most_telling(kernels, min(len({*map(build_of, kernels)}), MOST_LINES)):
        kernel = kernels[index]
        found = [fix["advice"] for fix in (kernel["fixes"] or [])[:1]] + [
            f"{place(row)} takes {percent(row['cycles'] / kernel['cycles'])}" + f": {row['text']}" * bool(row["text"])
            for row in kernel["lines"][:1]
        ]
        names = [f"{labels[index]}, launch {kernel['id']}", ""]
        rows += [(name, _name(text)) for name, text in zip(names, found, strict=False)]
    return ["", table(["kernel", "~what to change"], rows)] if rows else []


def _one_kernel(kernel: Record) -> list[RenderableType]:
    busiest = sorted(kernel["utilization"].items(), key=lambda item: -(item[1] or 0))[:3]
    read, written = (quantity(32 * kernel[f"dram_{way}_sectors"], "bytes") for way in ("read", "write"))
    facts: list[tuple[str, str | Text]] = [
        ("verdict", line(kernel["verdict"], "bold")),
        *(("" if number else "to fix", fix["advice"]) for number, fix in enumerate(kernel["fixes"] or [])),
        ("bottleneck", kernel["bottleneck"]),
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
    return [_stack_table([kernel], letters=False), "", table(["", "~"], facts), *_source_lines(kernel)]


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
        groups[build_of(kernel)].append(kernel)
    if len(groups) == len(kernels):
        return []
    rows, labels = [], build_labels(kernels)
    for group in sorted(groups.values(), key=lambda group: -sum(k["seconds"] for k in group))[:top]:
        time: Counter[str] = Counter()
        for kernel in group:
            time[kernel["bottleneck"]] += kernel["seconds"]
        total = sum(time.values())
        cells = f"{len(group):,}", quantity(total, "s"), percent(total / seconds), time.most_common(1)[0][0]
        rows.append((_name(labels[build_of(group[0])]), *cells))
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
    energy = line(energy_sentence(energy_of(kernels), summary.power_is_estimate))
    if len(kernels) == 1:
        return [title, energy, "", *_one_kernel(kernels[0])]
    top = top or len(kernels)
    tables = [*_by_name(kernels, seconds, top), *_launches(kernels, seconds, top), _stack_table(kernels, True)]
    return [title, energy, "", *tables, *_advice(kernels)]
