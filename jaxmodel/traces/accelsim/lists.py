"""Kernel lists: an application's launches and its copies from the host, in order."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.text import first_few
from jaxmodel.traces import streams
from jaxmodel.traces.accelsim import open_file as open_trace
from jaxmodel.traces.accelsim.forms import TRACE, Twins, by_kernel
from jaxmodel.traces.options import Options
from jaxmodel.traces.places import Place, note, report_missing
from jaxmodel.traces.schema import Chunk, Trace

_LIST = re.compile(r"kernelslist(_ctx_0x[0-9a-f]+)?(\.g)?", re.IGNORECASE)
_COPY = re.compile(r"MemcpyHtoD *, *(?:0x)?0*([0-9a-f]{1,15}) *, *([0-9]{1,15})", re.IGNORECASE)


def recognises(start: bytes) -> bool:
    return bool(
        re.search(rb"(?im)^[ \t]*(Memcpy[HD]to[HD] *,|cudaMalloc *,|[^,\n]*\.trace[gz]?(\.xz|\.gz)?\s*$)", start)
    )


def claims(names: list[str]) -> bool:
    return any(map(_LIST.fullmatch, names))


def is_trace_or_list(name: str) -> bool:
    return bool(TRACE.fullmatch(name) or _LIST.fullmatch(name))


def open_folder(folder: Place, options: Options) -> list[Trace]:
    """Every list in the folder. Lists that share a kernel are twins, of which the latest counts."""
    kernels = {folder / name: _kernels(folder / name) for name in filter(_LIST.fullmatch, folder.entries())}
    chosen: list[Place] = []
    for place in sorted(filter(kernels.get, kernels), key=partial(_recency, kernels), reverse=True):
        twin = next((other for other in chosen if not set(kernels[other]).isdisjoint(kernels[place])), None)
        if not twin:
            chosen.append(place)
        elif kernels[twin] != kernels[place]:
            note(f"{place.name} lists other launches than the later {twin.path.name}, which is read")
    if not chosen:
        raise InputError(f"{folder.name}: its kernel list names no kernel; trace the application again")
    chosen.sort(key=lambda place: (not _is_grouped(place), place.name))
    if len(chosen) > 1:
        names = first_few([place.path.name for place in chosen])
        note(f"{folder.name}: counting {names}; if some are left from an earlier run, name only the latest")
    return [trace for place in chosen for trace in _open(place, options, as_listed=False)]


def open_file(place: Place, options: Options) -> list[Trace]:
    return _open(place, options, as_listed=True)


def _kernels(place: Place) -> list[str]:
    lines = (line for line in streams.text_lines(place) if not line.startswith("#"))
    return [os.path.basename(match[1]) for match in filter(None, map(TRACE.fullmatch, lines))]


def _is_grouped(place: Place) -> bool:
    return place.name.lower().endswith(".g")


def _recency(kernels: dict[Place, list[str]], place: Place) -> tuple[bool, float, bool]:
    """Dates do not survive every copy, so a grouped list also yields if its first trace is of an earlier run."""
    twins = Twins()
    if _is_grouped(place) and len(kernels) > 1:
        forms = _forms_in(place.parent).get(kernels[place][0])
        if forms:
            twins.choose([place.parent / name for name in forms])
    return not twins.stale, os.path.getmtime(place.path), _is_grouped(place)


def _open(place: Place, options: Options, as_listed: bool) -> list[Trace]:
    """`as_listed` keeps to the forms that the list names, where they hold anything."""
    folder, traces, missing, copies = place.parent, [], [], []
    context = re.search("_ctx_0x[0-9a-f]+", place.path.name)
    application = folder.name + (context[0] if context else "")
    twins, forms_in = Twins(), cache(_forms_in)
    for number, line in enumerate(streams.text_lines(place), 1):
        if line.lower().startswith("memcpyhtod"):
            if not (copy := _COPY.fullmatch(line)):
                raise InputError(f"{place.name}:{number}: expected MemcpyHtoD,ADDRESS,BYTES, not {line[:60]!a}")
            copies.append((int(copy[1], 16), int(copy[2])))
        elif not line.startswith("#") and (TRACE.fullmatch(line) or line.lower().startswith("kernel-")):
            if forms := _find(folder, line, forms_in):
                listed = (form for form in forms if _unpacked(form.path.name) == _unpacked(os.path.basename(line)))
                trace = open_kernel(forms, twins.choose(forms, next(listed, None) if as_listed else None), options)
                traces.append(replace(trace, application=application, copies=tuple(copies)))
                copies = []
            else:
                missing.append(line)
    report_missing(place.name, missing, len(traces))
    twins.report(used=as_listed)
    return traces


def open_kernel(forms: list[Place], chosen: Place, options: Options) -> Trace:
    """One form of a kernel. If it turns out to be damaged, the message points to another."""
    will_read(*(form.path for form in forms))
    (trace,) = open_trace(chosen, options)
    others = [form.path.name for form in forms if form != chosen]
    return replace(trace, chunks=partial(_pointing_to, others[-1], trace.chunks)) if others else trace


def _pointing_to(twin: str, chunks: Callable[[], Iterator[Chunk]]) -> Iterator[Chunk]:
    try:
        yield from chunks()
    except InputError as error:
        raise InputError(f"{error}, or move it away to read its twin {twin}") from None


def _unpacked(name: str) -> str:
    return re.sub(r"\.(xz|gz)$", "", name)


def _forms_in(folder: Place) -> dict[str, list[str]]:
    return by_kernel(folder.entries()) if os.path.isdir(folder.path) else {}


def _find(folder: Place, name: str, forms_in: Callable[[Place], dict[str, list[str]]]) -> list[Place]:
    """The listed file, and what it has become: compressed, unpacked, grouped, or moved here with its list."""
    where, base = os.path.split(name)
    folders = [folder, folder / where] if os.path.isabs(name) else [folder / where, folder] if where else [folder]
    for each in folders:
        # A name with no suffix stands only for itself: `kernel-1` may be what a cut has left of `kernel-16.traceg`.
        names = (
            forms_in(each).get(match[1], []) if (match := TRACE.fullmatch(base)) else [base, f"{base}.xz", f"{base}.gz"]
        )
        if forms := [each / form for form in names if os.path.isfile(each.path / form)]:
            return forms
    return []
