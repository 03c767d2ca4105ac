"""Rich tables. Every cell goes through `table`, so that users' text stays text."""

import sys
from collections.abc import Iterable, Sequence

from rich.table import Table
from rich.text import Text

from jaxmodel.text import plain

_MARKS = "?>~"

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


def cut_short(text: str) -> Text:
    """A cell that stays one line on a narrow terminal."""
    return Text(plain(text), no_wrap=True, overflow="ellipsis")


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> Table:
    """A header may start with marks. ">" aligns its column right, and "~" lets it fold. With "?" it is left out if
    all its cells are the same."""
    rows = list(rows)
    kept = [
        place
        for place, header in enumerate(headers)
        if not header.startswith("?") or len({str(row[place]) for row in rows}) > 1
    ]
    is_headed = any(header.strip(_MARKS) for header in headers)
    result = Table(box=None, pad_edge=False, padding=(0, 1), header_style="bold", show_header=is_headed)
    for header in (headers[place].removeprefix("?") for place in kept):
        result.add_column(
            line(header.lstrip(_MARKS)),
            justify="right" if header.startswith(">") else "left",
            no_wrap=not header.startswith("~"),
            overflow="fold",
        )
    for row in rows:
        result.add_row(*(cell if isinstance(cell := row[place], Text) else line(cell) for place in kept))
    return result


def bar(fraction: float, width: int = 30, style: str = "") -> Text:
    block = "█" if (sys.stdout.encoding or "").lower().startswith("utf") else "#"
    return Text(block * round(min(max(fraction, 0), 1) * width), style)
