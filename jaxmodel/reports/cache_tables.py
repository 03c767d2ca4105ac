"""A cache analysis in the terminal."""

from itertools import accumulate

from rich.console import RenderableType

from jaxmodel.reports.terminal import bar, line, table
from jaxmodel.reports.wording import subject
from jaxmodel.study.caches.analysis import CacheAnalysis
from jaxmodel.study.caches.figures import FIGURES
from jaxmodel.study.launches import Record, largest, launch_labels
from jaxmodel.text import number, percent, quantity

_OCTAVES_A_ROW = 3  # of the reuse profile
_FORMATS = {
    "rate": lambda value: percent(value, 1),
    "count": "{:,}".format,
    "ratio": number,
    "bytes": lambda value: quantity(value, "bytes"),
}


def cache_view(analysis: CacheAnalysis, top: int = 0) -> list[RenderableType]:
    """One kernel in full, or a row for each of several. `top` limits the lists to those with the most traffic."""
    named = zip(analysis.rows(), launch_labels(analysis.profile.kernels), analysis.instructions, strict=True)
    kernels = [row | {"short_name": label, "instructions": listed} for row, label, listed in named]
    how = ", warm" * analysis.warm + ", exact" * analysis.exact
    title = line(subject(analysis.profile.kernels, analysis.gpu.name) + how, "bold")
    if len(kernels) == 1:
        parts = [_figures(kernels[0]), _working_sets(analysis.kernels[0]), *_reuse(analysis.kernels[0])]
    else:
        parts = _launches(kernels, top)
    parts += _instructions(kernels, top or None)
    return [title, *(item for part in parts for item in ("", part))]


def _figures(kernel: Record) -> RenderableType:
    rows = [
        (figure.label, _FORMATS[figure.unit](kernel[name]), line(figure.nsight or "", "dim"))
        for name, figure in FIGURES.items()
        if kernel[name] is not None and (kernel[name] or not name.startswith(("local", "atomic")))
    ]
    return table(["figure", ">value", "~in Nsight Compute"], rows)


def _working_sets(kernel: Record) -> RenderableType:
    rows = [
        (level.upper(), quantity(knee["size"], "bytes"), percent(knee["before"]), percent(knee["after"]))
        for level in ("l1", "l2")
        for knee in kernel[level]["knees"]
    ]
    headers = ["working set", ">fits in", ">misses before", ">after"]
    return table(headers, rows) if rows else line("No cache size changes a miss ratio by 2 points.")


def _reuse(kernel: Record) -> list[RenderableType]:
    levels = [kernel["l1"], kernel["l2"]]
    if levels[0]["first_touch"] is None:
        return []
    totals = [[*accumulate(share or 0 for share in level["reuse"])] for level in levels]
    rows, earlier = [], [0.0, 0.0]
    for index in (*range(_OCTAVES_A_ROW, len(totals[0]) - 1, _OCTAVES_A_ROW), -1):
        shares = [total[index] - before for total, before in zip(totals, earlier, strict=True)]
        if max(shares) >= 0.005:
            rows.append((f"under {levels[0]['distances'][index]:,} lines", shares))
            earlier = [total[index] for total in totals]
    rows.append(("first touch", [level["first_touch"] or 0 for level in levels]))
    cells = [(label, *(c for share in shares for c in (percent(share), bar(share, 16)))) for label, shares in rows]
    return [table(["reuse distance of loads", ">in L1", "", ">in L2", ""], cells)]


def _launches(kernels: list[Record], top: int) -> list[RenderableType]:
    fields = ("l2_read_sectors", "l2_write_sectors", "atomic_sectors", "dram_read_sectors", "dram_write_sectors")
    busiest = largest([sum(kernel[name] for name in fields) for kernel in kernels], top)
    rows = [
        (
            str(kernel["id"]),
            kernel["short_name"],
            percent(kernel["l1_hit_rate"]),
            percent(kernel["l2_hit_rate"]),
            quantity(kernel["load_sectors_per_request"], "count"),
            *(quantity(32 * kernel[f"dram_{way}_sectors"], "bytes") for way in ("read", "write")),
            quantity(kernel["footprint"], "bytes"),
        )
        for kernel in (kernels[index] for index in busiest)
    ]
    headers = ["?>id", "~kernel", ">L1 hits", ">L2 hits", ">sectors a load", ">DRAM read", ">written", ">footprint"]
    listed = f"The {top} launches with the most traffic; --top 0 lists all. " if len(rows) < len(kernels) else ""
    return [table(headers, rows), line(f"{listed}Choose one with --only or --launches to see it in full.", "dim")]


def _instructions(kernels: list[Record], top: int | None) -> list[RenderableType]:
    ranked = [(kernel, row) for kernel in kernels for row in kernel["instructions"]]
    ranked.sort(key=lambda pair: -pair[1]["l1_missed_sectors"] - pair[1]["l2_missed_sectors"])
    # Shared memory causes no traffic, so its conflicts get places of their own.
    conflicts = sorted((pair for pair in ranked if pair[1]["bank_conflicts"]), key=lambda p: -p[1]["bank_conflicts"])
    shown = [pair for pair in ranked if pair[1]["sectors"]][:top] + conflicts[:top]
    columns = {
        "?>id": [str(kernel["id"]) for kernel, _ in shown],
        "~kernel": [kernel["short_name"] for kernel, _ in shown if len(kernels) > 1],
        ">PC": [f"{row['pc']:#06x}" for _, row in shown],
        ">line": [str(row["line"] or "") for _, row in shown],
        "~instruction": [row["opcode"] for _, row in shown],
        ">requests": [f"{row['requests']:,}" for _, row in shown],
        ">sectors each": [quantity(row["sectors_per_request"], "count") for _, row in shown],
        ">bytes used": [percent(row["sector_use"]) for _, row in shown],
        ">L1 misses": [percent(row["l1_miss_rate"]) for _, row in shown],
        ">L2 misses": [percent(row["l2_miss_rate"]) for _, row in shown],
        ">bank conflicts": [f"{row['bank_conflicts']:,}" if row["bank_conflicts"] else "" for _, row in shown],
    }
    columns = {header: cells for header, cells in columns.items() if any(cells)}
    return [table(list(columns), zip(*columns.values(), strict=True))] if shown else []
