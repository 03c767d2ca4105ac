"""What results return from `_repr_html_`, so that a notebook shows them as tables."""

import math
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from jaxmodel.text import number

MOST_ROWS = 60


def _cell(value: Any) -> str:
    value = value.item() if hasattr(value, "item") else value
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return "<td>-</td>"
    if isinstance(value, int | float) and not isinstance(value, bool):
        return f'<td style="text-align: right">{number(value)}</td>'
    return f'<td style="text-align: left">{escape(str(value))}</td>'


def html_table(columns: Mapping[str, Sequence[Any] | Any], caption: str = "") -> str:
    """A table of the first rows of equally long columns."""
    length = len(next(iter(columns.values()), ()))
    if length > MOST_ROWS:
        caption = f"{caption} (the first {MOST_ROWS} of {length:,} rows)"
    head = "".join(f"<th>{escape(name)}</th>" for name in columns)
    rows = zip(*(column[:MOST_ROWS] for column in columns.values()), strict=True)
    body = "".join(f"<tr>{''.join(map(_cell, row))}</tr>" for row in rows)
    return f"<table><caption>{escape(caption)}</caption><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table>"
