"""Which measurement belongs to which trace: by workload, then kernel name, then grid and block, then launch order."""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

from jaxmodel.errors import InputError
from jaxmodel.names import short_name
from jaxmodel.study.calibrate.kernel_names import families
from jaxmodel.study.calibrate.measurements import Measurement
from jaxmodel.text import first_few
from jaxmodel.traces.schema import Launch

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Traced(NamedTuple):
    launch: Launch
    source: str
    kernel: int | None  # its index in the profile; None for a launch of the input that was not chosen
    instructions: int | None = None  # of warps


class Pairing(NamedTuple):
    pairs: list[tuple[int, Measurement]]  # index in the profile, ascending; a kernel may have several measurements
    lone_traces: list[int]
    lone_rows: list[Measurement]  # a `flaw` says why, unless no trace has the name


class _Group(NamedTuple):
    """Launches of one kernel with one shape, in order."""

    traces: list[Traced]
    rows: list[Measurement]


Pairs = list[tuple[Traced, Measurement]]


def pair(traces: Sequence[Traced], rows: Sequence[Measurement]) -> Pairing:
    """Launches that were not chosen take their rows too, so that the chosen ones get their own."""
    rows = [replace(row) for row in rows]  # they are told apart by identity
    trace_workloads, labels = _workloads(traces, rows)
    everything = list(range(len(traces)))
    traces_in = _grouped(everything, trace_workloads.__getitem__) | {"": everything}
    pairs: Pairs = []
    flaws: dict[int, str] = {}
    not_chosen: set[int] = set()
    for workload, row_indices in _grouped(range(len(rows)), lambda index: labels[index][0]).items():
        traces_named = _grouped(traces_in.get(workload, []), lambda index: traces[index].launch.name)
        rows_named = _grouped(row_indices, lambda index: labels[index][1])
        groups = []
        for measured, traced in families(rows_named, traces_named):
            own_traces = [traces[index] for index in sorted(i for name in traced for i in traces_named[name])]
            own_rows = [rows[index] for index in sorted(i for name in measured for i in rows_named[name])]
            groups += _by_shape(own_traces, own_rows, flaws)
        whole_program = _numbers_agree(groups, len(traces_in.get(workload, [])), [rows[i] for i in row_indices])
        for group in groups:
            if any(trace.kernel is not None for trace in group.traces):
                pairs += _in_order(group, whole_program)
            else:
                not_chosen.update(map(id, group.rows))
    kept = [(t.kernel, row) for t, row in pairs if t.kernel is not None and row.is_measured and not row.flaw]
    settled = not_chosen | {id(row) for _, row in kept} | {id(row) for t, row in pairs if t.kernel is None}
    lone = [row for row in rows if id(row) not in settled and (row.is_measured or row.flaw)]
    return Pairing(
        sorted(kept, key=lambda item: item[0]),
        sorted({trace.kernel for trace in traces if trace.kernel is not None} - {kernel for kernel, _ in kept}),
        [replace(row, flaw=row.flaw or flaws.get(id(row), "")) for row in lone],
    )


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def _by_shape(traces: list[Traced], rows: list[Measurement], flaws: dict[int, str]) -> list[_Group]:
    """Split by the blocks and threads that all the rows state. A row of a shape that no trace has gets a flaw."""
    known = [size for size in ("blocks", "threads") if all(getattr(row, size) for row in rows)]

    def shape(launch: Launch | Measurement) -> str:
        return " of ".join(f"{getattr(launch, size):,} {size}" for size in known)

    traced, groups = _grouped(traces, lambda trace: shape(trace.launch)), []
    others = first_few(list(traced))
    for measured, own in _grouped(rows, shape).items():
        if measured in traced:
            groups.append(_Group(traced[measured], own))
        for row in own if measured not in traced else ():
            summary = ", in a summary (--print-summary)" if row.mean_of > 1 else ""
            flaws[id(row)] = f"measured with {measured}{summary}, but traced with {others}"
    return groups


def _numbers_agree(groups: list[_Group], traces: int, rows: list[Measurement]) -> bool:
    """Whether Nsight Compute evidently profiled the whole program, so that its launch n is the tracer's n + 1.

    Its numbers restart after a filter by name, which a file of one kernel may have had.
    """
    ids = [trace.launch.id for group in groups for trace in group.traces]
    if len(ids) != traces or len(set(ids)) != traces or [row.number for row in rows] != list(range(len(rows))):
        return False
    numbers = [{row.number for row in group.rows} for group in groups]
    found = all(t.launch.id - 1 in own for group, own in zip(groups, numbers, strict=True) for t in group.traces)
    return found and (len({row.name for row in rows}) > 1 or max(ids, default=0) == traces)


def _in_order(group: _Group, whole_program: bool) -> Pairs:
    traces, rows = group
    if all(row.launch is not None for row in rows):
        stated, traced = {row.launch for row in rows}, {trace.launch.id for trace in traces}
        # A simulator's count is the traces' only if it ran the same list.
        if not rows[0].profiled or stated <= traced or stated >= traced:
            return _by_launch(group, lambda row: row.launch)
    if all(row.mean_of > 1 for row in rows) and (runs := _runs(rows, 1)):
        return [(trace, row) for trace in traces for (row,) in runs]
    for candidates in (traces, [trace for trace in traces if trace.kernel is not None]):
        if runs := _runs(rows, len(candidates)):
            return [pair for run in runs for pair in _side_by_side(candidates, run)]
    if whole_program:
        return _by_launch(group, lambda row: (row.number or 0) + 1)
    raise _unequal(group)


def _by_launch(group: _Group, launch_of: Callable[[Measurement], int | None]) -> Pairs:
    """Applications number their launches alike, so one id may still have several traces."""
    traced, pairs = _grouped(group.traces, lambda trace: trace.launch.id), []
    for launch, rows in _grouped(group.rows, launch_of).items():
        if launch in traced:
            if not (runs := _runs(rows, len(traced[launch]))):
                raise _unequal(_Group(traced[launch], rows))
            pairs += [pair for run in runs for pair in zip(traced[launch], run, strict=True)]
    return pairs


def _side_by_side(traces: list[Traced], rows: list[Measurement]) -> Pairs:
    """In order, but streams may have overtaken each other: what tells launches apart, where both sides agree on it."""
    marks: list[tuple[list, list]] = [
        ([trace.instructions for trace in traces], [row.instructions for row in rows]),
        ([trace.launch.grid for trace in traces], [row.grid for row in rows]),
        ([trace.launch.block for trace in traces], [row.block for row in rows]),
    ]
    shared = [(ours, theirs) for ours, theirs in marks if all(ours + theirs) and sorted(ours) == sorted(theirs)]
    ours, theirs = (sorted(range(len(rows)), key=lambda i: [mark[side][i] for mark in shared]) for side in (0, 1))
    return [(traces[i], rows[j]) for i, j in zip(ours, theirs, strict=True)]


def _unequal(group: _Group) -> InputError:
    def times(count: int) -> str:
        return "once" if count == 1 else f"{count:,} times"

    first = group.rows[0]
    return InputError(
        f"{first.place}: {short_name(first.name or first.workload)} is measured {times(len(group.rows))} and traced "
        f"{times(len(group.traces))}, so they cannot be paired in order; choose the measured ones with --launches, or "
        "add a `launch` column of the traces' ids, or a `workload` column that names each trace's folder"
    )


def _settings(row: Measurement) -> Hashable:
    return tuple(sorted(row.settings.items())), row.warm, row.card


def _runs(rows: list[Measurement], count: int) -> list[list[Measurement]] | None:
    """Split the rows of one name into runs of `count` launches each: by settings, by file, or by chosen clock."""
    keys: list[Callable[[Measurement], Hashable]] = [
        lambda row: 0,
        _settings,
        lambda row: row.file,
        lambda row: (row.file, _settings(row)),
    ]
    clocks = sorted({row.clock for row in rows if row.clock and not row.profiled})
    if all(higher > 1.02 * lower for lower, higher in pairwise(clocks)):  # closer than that is one clock's jitter
        keys.append(lambda row: (row.file, _settings(row), row.profiled or row.clock))
    for key in keys:
        runs = list(_grouped(rows, key).values())
        if all(len(run) == count for run in runs):
            return runs
    return None


@lru_cache(maxsize=64)
def _endings(parts: tuple[str, ...]) -> list[str]:
    """Each run of up to four of a path's parts, the nearest to its end first."""
    return ["/".join(parts[start:end]) for end in range(len(parts), 0, -1) for start in range(max(end - 4, 0), end)]


def _folder_names(source: str) -> list[str]:
    """What a `workload` cell may call this trace, the nearest folder first: `saxpy`, `traces/saxpy`, ..."""
    path = Path(os.path.abspath(source.removeprefix("example:")).casefold())
    folders = path.parts[1:-1]
    files = ["/".join((*folders[start:], path.name)) for start in range(max(len(folders) - 3, 0), len(folders) + 1)]
    return [*files, *_endings(folders), path.name.partition(".")[0]]


def _workloads(traces: Sequence[Traced], rows: Sequence[Measurement]) -> tuple[list[str], list[tuple[str, str]]]:
    """The workload of each trace, and the workload and kernel name of each row. Empty if rows name no folder."""

    def tidy(workload: str) -> str:
        return workload.casefold().replace("\\", "/").removeprefix("./").strip("/")

    folders = [_folder_names(trace.source) for trace in traces]
    known = {name for names in folders for name in names}
    labels = [(tidy(row.workload), row.name) for row in rows]
    if not any(workload in known for workload, _ in labels):
        as_folders = [(tidy(row.name), "") for row in rows]  # a `kernel` column may hold folders' names
        matches = sum(folder in known for folder, _ in as_folders)
        kernels = families((row.name for row in rows), (trace.launch.name for trace in traces)) if matches else []
        named = {name for names, _ in kernels for name in names}
        if matches <= sum(row.name in named for row in rows):
            return [""] * len(traces), [("", name) if name else (workload, "") for workload, name in labels]
        labels = as_folders
    named = {workload for workload, _ in labels}
    return [next((name for name in names if name in named), "") for names in folders], labels
