"""Choosing among launches."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import replace
from numbers import Integral

from jaxmodel.errors import InputError
from jaxmodel.names import demangle
from jaxmodel.traces.schema import Launch, Trace

Launches = str | int | Iterable[int]


def chooser(only: str | None, launches: Launches | None) -> Callable[[Launch], bool]:
    try:
        pattern = re.compile(only or "")
    except re.error as error:
        raise InputError(f"--only {only!r} is no regular expression: {error}") from None
    has_id = _id_test(launches)
    return lambda launch: (
        has_id(launch.id) and bool(pattern.search(launch.name) or pattern.search(demangle(launch.name)))
    )


def _id_test(launches: Launches | None) -> Callable[[int], bool]:
    if launches is None:
        return lambda _: True
    if isinstance(launches, range):
        return launches.__contains__
    if not isinstance(launches, (str, Integral, int)):
        return frozenset(launches).__contains__
    spans = []
    for part in str(launches).replace(" ", "").split(","):
        if not part or not (match := re.fullmatch(r"(\d{0,18})(?:(?:-|:|\.\.)(\d{0,18}))?", part, re.ASCII)):
            raise InputError(f"--launches cannot be {launches!r}; give ids and ranges, as in 1-4,9,12-")
        low, high = match[1], match[1] if match[2] is None else match[2]
        spans.append((int(low or 0), int(high) if high else math.inf))
    return lambda number: any(low <= number <= high for low, high in spans)


def select(traces: list[Trace], chosen: Callable[[Launch], bool]) -> list[Trace]:
    """The chosen launches. Copies from the host before one that is left out pass to the next of its application."""
    kept: list[Trace] = []
    copies: list[tuple[int, int]] = []
    application = ""
    for trace in traces:
        if trace.application != application:
            application, copies = trace.application, []
        copies += trace.copies
        if chosen(trace.launch):
            kept.append(trace if len(copies) == len(trace.copies) else replace(trace, copies=tuple(copies)))
            copies = []
    if not kept:
        ids = [trace.launch.id for trace in traces]
        raise InputError(
            f"no launch matches --only and --launches; there are {len(traces):,}, with ids {min(ids)} to {max(ids)}, "
            f"and the first is {demangle(traces[0].launch.name)[:60]!r}"
        )
    return kept
