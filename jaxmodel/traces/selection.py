"""Choosing among launches."""

import math
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from numbers import Integral

from jaxmodel.errors import InputError
from jaxmodel.names import demangle
from jaxmodel.traces.schema import Trace

Launches = str | int | Iterable[int]
Span = tuple[float, float]  # the first and the last id; infinite where open


def chooser(only: str | None, launches: Launches | None) -> Callable[[list[Trace]], list[Trace]]:
    """Check the options, before any trace is opened, and return what applies them."""
    return partial(_select, name_test(only), None if launches is None else _spans(launches))


def name_test(only: str | None) -> Callable[[str], bool]:
    """Whether a kernel's name matches, mangled or not."""
    try:
        pattern = re.compile(only or "")
    except re.error as error:
        raise InputError(f"--only {only!r} is no regular expression: {error}") from None
    return lambda name: bool(pattern.search(name) or pattern.search(demangle(name)))


def _spans(launches: Launches) -> list[Span]:
    if isinstance(launches, range) and launches.step == 1:
        return [(launches.start, launches.stop - 1)]
    if not isinstance(launches, (str, Integral, int)):
        return [(number, number) for number in launches]
    spans = []
    for part in str(launches).replace(" ", "").split(","):
        if not part or not (match := re.fullmatch(r"(\d{0,18})(?:(?:-|:|\.\.)(\d{0,18}))?", part, re.ASCII)):
            raise InputError(f"--launches cannot be {launches!r}; give ids and ranges, as in 1-4,9,12-")
        low, high = match[1], match[1] if match[2] is None else match[2]
        spans.append((int(low) if low else -math.inf, int(high) if high else math.inf))
    return spans


def _named_ids(spans: list[Span], ids: list[int]) -> set[int]:
    """Those of the ascending `ids` that the spans cover. A closed span must be there whole, and an open one in part."""
    named: set[int] = set()
    for low, high in spans:
        if low > high:
            raise InputError(f"--launches {low}-{high} runs backwards; write {high}-{low}")
        found = ids[bisect_left(ids, low) : bisect_right(ids, high)]
        if not found or len(found) < high - low + 1 < math.inf:
            first = int(low if math.isfinite(low) else high)
            absent = first + sum(number == first + place for place, number in enumerate(found))
            raise InputError(
                f"--launches names launch {absent}, which the input lacks; it has {len(ids):,} ids, "
                f"from {ids[0]} to {ids[-1]}"
            )
        named.update(found)
    return named


def _select(matches: Callable[[str], bool], spans: list[Span] | None, traces: list[Trace]) -> list[Trace]:
    """The chosen launches. Each remembers those left out before it, which still shape a warm L2."""
    ids = sorted({trace.launch.id for trace in traces})
    named = set(ids) if spans is None else _named_ids(spans, ids)
    kept: list[Trace] = []
    skipped: list[Trace] = []
    for trace in traces:
        if skipped and not trace.follows(skipped[-1]):
            skipped = []
        if trace.launch.id in named and matches(trace.launch.name):
            kept.append(replace(trace, skipped=(*skipped, *trace.skipped)) if skipped else trace)
            skipped = []
        else:
            skipped += [*trace.skipped, replace(trace, skipped=())]
    if not kept:
        raise InputError(
            f"no launch matches --only and --launches; there are {len(traces):,}, with ids {ids[0]} to {ids[-1]}, "
            f"and the first is {demangle(traces[0].launch.name)[:60]!r}"
        )
    return kept
