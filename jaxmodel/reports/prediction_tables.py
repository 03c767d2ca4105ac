"""A prediction, for the terminal."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from jaxmodel.reports.energy import energy_sentence
from jaxmodel.reports.records import Summary
from jaxmodel.reports.terminal import STACK_STYLES, bar, cut_short, line, table
from jaxmodel.reports.wording import IDLE_SHOWN, STACK_MEANINGS, likely, occupancy_limiter, place, shape, subject
from jaxmodel.study.launches import Record, largest, launch_labels, ranked
from jaxmodel.text import counted, number, percent, quantity

MOST_LINES, LEAST_LINE_SHARE = 5, 0.01
MOST_KERNELS_ADVISED = 5
MOST_ROWS, FEW_ROWS = 50, 10  # the few are launches that follow the totals by kernel


def prediction_view(summary: Summary, top: int | None = None) -> list[RenderableType]:
    """One launch in full; or several as a row each (only the `top` longest), and their summed cycle stack."""
    how = f", {summary.model} model" * (summary.model != "default") + ", warm" * summary.warm
    time = f"{quantity(summary.seconds, 's')} ({likely(*summary.seconds_range)})"
    title = line(f"{subject(summary.launches, summary.gpu)}{how}: {time}, {summary.cycles:,.0f} cycles", "bold")
    head: list[RenderableType] = [title, line(energy_sentence(summary)), ""]
    if len(summary.launches) == 1:
        (kernel,) = summary.records()
        return [*head, _stack_table(summary, letters=False), "", _facts(kernel), *_source_lines(kernel)]
    labels = launch_labels(summary.launches)
    lists = _by_kernel(summary, MOST_ROWS if top is None else top)
    lists += _launches(summary, labels, (FEW_ROWS if lists else MOST_ROWS) if top is None else top)
    return [*head, *lists, _stack_table(summary, letters=True), *_advice(summary, labels)]


def advised_in_view(summary: Summary) -> list[int]:
    """The launches whose fixes are shown: the longest of each of the kernels that take the most time."""
    return summary.most_telling(min(len(summary.builds.labels), MOST_KERNELS_ADVISED))


def _stack_table(summary: Summary, letters: bool) -> Table:
    """Where SMs idle, a further column has the stack of the busy ones."""
    stack = {part: summary.total("cycle_stack", part) for part in STACK_STYLES}
    total = sum(stack.values()) or 1
    idles = stack["idle"] >= IDLE_SHOWN * total
    rows: list[tuple[Any, ...]] = [
        (
            Text(f"{letter} {part}" if letters else part, colour),
            f"{stack[part]:,.0f}",
            percent(stack[part] / total),
            *[percent(summary.total("busy_cycle_stack", part) / total)] * idles,
            bar(stack[part] / total, 16, colour),
            line(STACK_MEANINGS[part], "dim"),
        )
        for part, (letter, colour) in STACK_STYLES.items()
    ]
    return table(["cycle stack", ">cycles", ">share", *[">busy SMs"] * idles, "", "~"], rows)


def _facts(kernel: Record) -> Table:
    busiest = sorted(kernel["utilization"].items(), key=lambda item: -(item[1] or 0))[:3]
    read, written = (quantity(32 * kernel[f"dram_{way}_sectors"], "bytes") for way in ("read", "write"))
    achieved, possible = (percent(kernel[f"{kind}_occupancy"]) for kind in ("achieved", "theoretical"))
    limit = f"{occupancy_limiter(kernel)} allows {counted(kernel['resident_blocks'], 'block')} an SM"
    launch = f"{shape(kernel['grid'])} blocks of {shape(kernel['block'])} threads"
    facts: list[tuple[str, str | Text]] = [
        ("verdict", line(kernel["verdict"], "bold")),
        *(("" if rank else "to fix", fix["advice"]) for rank, fix in enumerate(kernel["fixes"] or [])),
        ("bottleneck", kernel["bottleneck"]),
        ("busiest", ", ".join(f"{key} {percent(share)}" for key, share in busiest)),
        ("hit rates", f"L1 {percent(kernel['l1_hit_rate'])}, L2 {percent(kernel['l2_hit_rate'])}"),
        ("DRAM", f"{read} read, {written} written"),
        ("occupancy", f"{achieved} achieved, {possible} possible: {limit}"),
        ("work", f"{launch}, {kernel['warp_instructions']:,} warp instructions, IPC {number(kernel['ipc'])}"),
    ]
    return table(["", "~"], facts)


def _source_lines(kernel: Record) -> list[RenderableType]:
    rows = [
        (place(row), f"{row['cycles']:,.0f}", percent(row["cycles"] / kernel["cycles"]), cut_short(row["text"] or ""))
        for row in kernel["lines"][:MOST_LINES]
        if row["cycles"] >= LEAST_LINE_SHARE * kernel["cycles"]
    ]
    return ["", table(["costliest lines", ">cycles", ">share", "~"], rows)] if rows else []


def _by_kernel(summary: Summary, top: int) -> list[RenderableType]:
    builds = summary.builds
    if len(builds.labels) == len(summary.launches):
        return []
    seconds, rows = builds.sums(summary.times), []
    members = np.split(np.argsort(builds.of_launch, kind="stable"), np.bincount(builds.of_launch).cumsum())
    for build in ranked(seconds)[: top or None]:
        time = quantity(seconds[build], "s"), percent(seconds[build] / seconds.sum())
        own = members[build]
        rows.append((cut_short(builds.labels[build]), f"{len(own):,}", *time, summary.main_bottleneck(own)))
    more = [line(f"... and {len(seconds) - len(rows):,} more kernels", "dim")] * (len(rows) < len(seconds))
    return [table(["~kernel", ">launches", ">time", ">share", "bottleneck"], rows), *more, ""]


def _launches(summary: Summary, labels: list[str], top: int) -> list[RenderableType]:
    longest, seconds = largest(summary.times, top), summary.seconds
    rows = [
        (
            str(kernel["id"]),
            cut_short(labels[launch]),
            quantity(kernel["seconds"], "s"),
            percent(kernel["cycles_high"] / kernel["cycles"] - 1),
            percent(kernel["seconds"] / seconds),
            _stacked_bar(kernel["cycle_stack"]),
            percent(kernel["l1_hit_rate"]),
            percent(kernel["l2_hit_rate"]),
            kernel["bottleneck"],
        )
        for launch, kernel in zip(longest, summary.records(longest), strict=True)
    ]
    view: list[RenderableType] = [
        table(["?>id", "~kernel", ">time", ">+/-", ">share", "cycle stack", ">L1", ">L2", "bottleneck"], rows)
    ]
    if len(longest) < len(labels):
        share = percent(summary.times[longest].sum() / seconds)
        view.append(
            line(f"The {top} longest of {len(labels):,} launches: {share} of the time. --top 0 lists all.", "dim")
        )
    return [*view, ""]


def _stacked_bar(stack: Record, width: int = 12) -> Text:
    total = sum(stack.values()) or 1
    edges = [round(width * edge / total) for edge in accumulate((stack[part] for part in STACK_STYLES), initial=0)]
    parts = zip(STACK_STYLES.values(), pairwise(edges), strict=True)
    return Text.assemble(*((letter * (high - low), colour) for (letter, colour), (low, high) in parts))


def _advice(summary: Summary, labels: list[str]) -> list[RenderableType]:
    """The best fix and the costliest line of each."""
    advised, counts, rows = advised_in_view(summary), np.bincount(summary.builds.of_launch), []
    for launch, kernel in zip(advised, summary.records(advised), strict=True):
        found = [fix["advice"] for fix in (kernel["fixes"] or [])[:1]] + [
            f"{place(row)} takes {percent(row['cycles'] / kernel['cycles'])}" + f": {row['text']}" * bool(row["text"])
            for row in kernel["lines"][:1]
        ]
        is_one_of_several = counts[summary.builds.of_launch[launch]] > 1
        name = f"{labels[launch]}, launch {kernel['id']}" if is_one_of_several else labels[launch]
        rows += [(first, cut_short(text)) for first, text in zip((name, ""), found, strict=False)]
    return ["", table(["kernel", "~what to change"], rows)] if rows else []
