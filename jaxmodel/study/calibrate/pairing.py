"""Which measurement belongs to which trace."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, TypeVar

from jaxmodel.errors import InputError
from jaxmodel.names import name_parts, short_name
from jaxmodel.study.calibrate.measurements import Measurement

T = TypeVar("T")
K = TypeVar("K", bound=Hashable)


class Traced(NamedTuple):
    name: str
    source: str


class Pairing(NamedTuple):
    pairs: list[tuple[int, Measurement]]  # index of the trace, ascending; one trace may have several measurements
    lone_traces: list[int]
    lone_rows: list[Measurement]


def _grouped(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


@lru_cache(maxsize=8192)
def _comparable(name: str) -> tuple[tuple[str, ...], str, str]:
    """Scopes, template arguments and parameters, without what differs between one demangler and the next."""

    def bare(text: str) -> str:
        text = re.sub(r"\([\w: ]+\)(?=-?\d)|\b\w+::|\bconst\b|\b__restrict__\b", "", text)
        text = re.sub(r"\b(\d+)[uUlL]+\b", r"\1", text)
        return re.sub(r"\btrue\b", "1", re.sub(r"\bfalse\b", "0", text)).replace(" ", "")

    function, template, parameters = name_parts(name)
    return tuple(function.casefold().split("::")), bare(template), bare(parameters)


def _same_kernels(name: str, traced: Iterable[str]) -> list[str]:
    """The traced names that `name` may stand for. What either name leaves out is not compared."""
    scopes, template, parameters = _comparable(name)

    def agrees(other: str) -> bool:
        other_scopes, other_template, _ = _comparable(other)
        if name.startswith("_Z") and other.startswith("_Z"):
            return name == other
        unsure = not template or not other_template or "lambda" in template  # each tool names lambdas its own way
        shared = min(len(scopes), len(other_scopes))
        return scopes[-shared:] == other_scopes[-shared:] and (unsure or template == other_template)

    found = [other for other in traced if agrees(other)]
    for closer in (
        lambda other: name_parts(other)[0].endswith(name_parts(name)[0]),  # in letter case too
        lambda other: _comparable(other)[1] == template,
        lambda other: _comparable(other)[2] == parameters,  # Nsight Compute prints T1 for a type, so this may fail
    ):
        found = [other for other in found if closer(other)] or found
    return found


def _families(names: Iterable[str], traced: Iterable[str]) -> list[tuple[set[str], set[str]]]:
    """Measured names and the traced names that they stand for, merged wherever they overlap."""
    by_function = _grouped(dict.fromkeys(traced), lambda name: _comparable(name)[0][-1])
    every = {name for group in by_function.values() for name in group}
    family_of: dict[str, tuple[set[str], set[str]]] = {}
    for name in dict.fromkeys(names):
        if not name:
            same = list(every)
        elif name in every and name.startswith("_Z"):
            same = [name]
        else:
            same = _same_kernels(name, by_function.get(_comparable(name)[0][-1], []))
        family = ({name}, set(same))
        for measured, kernels in (family_of[other] for other in same if other in family_of):
            family[0].update(measured)
            family[1].update(kernels)
        family_of.update(dict.fromkeys(family[1], family))
    return list({id(family): family for family in family_of.values()}.values())


def _settings(row: Measurement) -> Hashable:
    return tuple(sorted(row.settings.items())), row.warm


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


def _folder_names(source: str) -> list[str]:
    """What a `workload` cell may call this trace, the nearest folder first: `saxpy`, `traces/saxpy`, ..."""
    path = Path(os.path.abspath(source.removeprefix("example:")).casefold())
    parts = (*path.parent.parts[1:], path.name)
    runs = ["/".join(parts[start:end]) for end in range(len(parts), 0, -1) for start in range(max(end - 4, 0), end)]
    return [*runs, path.name.partition(".")[0]]


def _workloads(traces: Sequence[Traced], rows: Sequence[Measurement]) -> tuple[list[str], list[tuple[str, str]]]:
    """The workload of each trace, and the workload and kernel name of each row. Empty if rows name no folder."""

    def tidy(workload: str) -> str:
        return workload.casefold().replace("\\", "/").removeprefix("./").strip("/")

    folders = [_folder_names(trace.source) for trace in traces]
    known = {name for names in folders for name in names}
    labels = [(tidy(row.workload), row.name) for row in rows]
    if not any(workload in known for workload, _ in labels):
        as_folders = [(tidy(row.name), "") for row in rows]  # a `kernel` column may hold folders' names
        kernels = {name for names, _ in _families((r.name for r in rows), (t.name for t in traces)) for name in names}
        if sum(folder in known for folder, _ in as_folders) <= sum(row.name in kernels for row in rows):
            return [""] * len(traces), [("", name) if name else (workload, "") for workload, name in labels]
        labels = as_folders
    named = {workload for workload, _ in labels}
    return [next((name for name in names if name in named), "") for names in folders], labels


def pair(traces: Sequence[Traced], rows: Sequence[Measurement]) -> Pairing:
    """Pair by workload folder and name. Equal names pair in order, and unequal numbers of one name are an error."""
    trace_workloads, labels = _workloads(traces, rows)
    traces_in = _grouped(range(len(traces)), trace_workloads.__getitem__) | {"": list(range(len(traces)))}
    pairs = []
    for workload, row_indices in _grouped(range(len(rows)), lambda index: labels[index][0]).items():
        traces_named = _grouped(traces_in.get(workload, []), lambda index: traces[index].name)
        rows_named = _grouped(row_indices, lambda index: labels[index][1])
        for measured, traced in _families(rows_named, traces_named):
            indices = sorted(index for name in traced for index in traces_named[name])
            own = [rows[index] for index in sorted(index for name in measured for index in rows_named[name])]
            runs = _runs(own, len(indices))
            if runs is None:
                raise InputError(
                    f"{own[0].place}: {short_name(own[0].name or own[0].workload)} is measured {_times(len(own))} and "
                    f"traced {_times(len(indices))}, so they cannot be paired in order; give one row for each trace, "
                    "or a `workload` column that names each trace's folder"
                )
            pairs += [(index, row) for run in runs for index, row in zip(indices, run, strict=True) if row.has_time]
    paired_traces, paired_rows = {index for index, _ in pairs}, {id(row) for _, row in pairs}
    return Pairing(
        sorted(pairs, key=lambda item: item[0]),
        [index for index in range(len(traces)) if index not in paired_traces],
        [row for row in rows if id(row) not in paired_rows and row.has_time],
    )


def _times(count: int) -> str:
    return "once" if count == 1 else f"{count:,} times"
