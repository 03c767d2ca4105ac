"""A folder often holds both traces and their conversion. Each launch is to count once."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path

from jaxmodel.errors import InputError
from jaxmodel.traces import parquet
from jaxmodel.traces.accelsim.forms import TRACE
from jaxmodel.traces.places import note
from jaxmodel.traces.schema import Chunk, Launch, Trace

_MOST_CANDIDATES = 3  # applications with equal headers that one conversion is compared with


def is_converted(trace: Trace) -> bool:
    return os.path.basename(trace.source) == parquet.INDEX


def without_conversions(traces: list[Trace]) -> list[Trace]:
    """Leave out the converted applications whose source, or a fuller conversion of it, is here too."""
    twins = converted_twins(traces)
    for folder, kept in {os.path.dirname(twin.source): kept for twin, kept in twins.values()}.items():
        note(f"{folder} is left out, as a twin of {kept.partition(': ')[0]}; name it to read it")
    return [trace for trace in traces if trace.application not in twins]


def note_twins(named: list[list[Trace]]) -> None:
    """The user may mean to launch a trace twice. Two forms of it more likely come from a pattern such as `traces/*`."""
    if len(named) < 2:
        return
    traces = [trace for each in named for trace in each]
    pairs = [(twin.source, source) for twin, source in converted_twins(traces).values()]
    first: dict[str, str] = {}
    for trace in traces:
        if (match := TRACE.fullmatch(trace.source)) and first.setdefault(match[1], trace.source) != trace.source:
            pairs.append((trace.source, first[match[1]]))
    if pairs:
        note("{} and {} hold the same launch, and both are counted; name only one, or their folder".format(*pairs[0]))


def converted_twins(traces: Iterable[Trace]) -> dict[str, tuple[Trace, str]]:
    """By application: its first launch, and the twin that counts in its place."""
    applications: dict[str, list[Trace]] = defaultdict(list)
    for trace in traces:
        applications[trace.application].append(trace)
    if len(applications) < 2 or not any(is_converted(own[0]) for own in applications.values()):
        return {}
    originals: dict[str, dict[Launch, Trace]] = {}
    by_path: dict[str, str] = {}
    by_launch: dict[Launch, list[str]] = defaultdict(list)
    twins = {}
    for name, own in sorted(applications.items(), key=lambda item: (is_converted(item[1][0]), -len(item[1]))):
        if is_converted(own[0]) and not re.search(r" #\d+$", name):  # what the tracer wrote is no conversion
            source = by_path.get(_stored_path(own[0]))
            if source and originals[source].keys() < {trace.launch for trace in own}:  # some have been deleted since
                twins[source], source = (applications[source][0], name), None
            elif not (source and _is_conversion(own, originals[source])):
                alike = by_launch[own[0].launch][:_MOST_CANDIDATES]
                source = next((other for other in alike if _holds_the_same(own, originals[other])), None)
            if source:
                twins[name] = own[0], source
                continue
        originals[name] = {trace.launch: trace for trace in own}
        by_path[os.path.realpath(name)] = name
        for launch in originals[name]:
            by_launch[launch].append(name)
    return twins


def _stored_path(converted: Trace) -> str:
    """Where the application lies whose name it stored. That name held in some folder above the conversion."""
    folder = os.path.dirname(converted.source)
    stored = converted.application.removeprefix(f"{folder or '.'}: ")
    candidates = (str(above / stored) for above in Path(folder).absolute().parents)
    return next((os.path.realpath(path) for path in candidates if os.path.exists(path.partition("_ctx_0x")[0])), "")


def _is_conversion(converted: list[Trace], source: dict[Launch, Trace]) -> bool:
    """Of the application that it names: as it is, or before it was traced again."""
    is_stale = _written(next(iter(source.values()))) > _written(converted[0])
    return is_stale or all(trace.launch in source for trace in converted)


def _holds_the_same(converted: list[Trace], source: dict[Launch, Trace]) -> bool:
    """For when one of the two has moved. Runs on other data have equal headers, so this looks inside some launches."""
    probes = [converted[index] for index in {0, len(converted) // 2, len(converted) - 1}]
    return all(trace.launch in source for trace in converted) and all(
        _start(trace) == _start(source[trace.launch]) for trace in probes
    )


def _written(trace: Trace) -> float:
    return os.path.getmtime(trace.source) if os.path.exists(trace.source) else 0.0


def _start(trace: Trace) -> Chunk | object:
    try:
        with closing(trace.chunks()) as chunks:  # type: ignore[type-var]
            return next(chunks, None)
    except InputError:
        return object()  # equal to nothing
