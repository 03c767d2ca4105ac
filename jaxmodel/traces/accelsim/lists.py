"""Kernel lists: an application's launches and its copies from the host, in order."""

import os
import re
from dataclasses import replace

from jaxmodel.errors import InputError
from jaxmodel.files import will_read
from jaxmodel.traces import streams
from jaxmodel.traces.accelsim import open_file as open_trace
from jaxmodel.traces.options import Options
from jaxmodel.traces.places import Place, report_missing
from jaxmodel.traces.schema import Trace

_LIST = re.compile(r"kernelslist(_ctx_0x[0-9a-f]+)?(\.g)?", re.IGNORECASE)
_FORMS = [kind + packing for kind in (".traceg", ".tracez", ".trace") for packing in ("", ".xz", ".gz")]  # best first
_TRACE = re.compile(r"(.*)(\.trace[gz]?(?:\.xz|\.gz)?)", re.IGNORECASE)
_COPY = re.compile(r"MemcpyHtoD *, *(?:0x)?0*([0-9a-f]{1,15}) *, *([0-9]{1,15})", re.IGNORECASE)


def recognises(start: bytes) -> bool:
    return bool(
        re.search(rb"(?im)^[ \t]*(Memcpy[HD]to[HD] *,|cudaMalloc *,|[^,\n]*\.trace[gz]?(\.xz|\.gz)?\s*$)", start)
    )


def claims(names: list[str]) -> bool:
    return any(map(_LIST.fullmatch, names))


def is_trace_or_list(name: str) -> bool:
    return bool(_TRACE.fullmatch(name) or _LIST.fullmatch(name))


def best_forms(names: list[str]) -> list[str]:
    """One file for each kernel that is here raw and grouped, or plain and compressed."""
    matches = sorted(filter(None, map(_TRACE.fullmatch, names)), key=lambda match: -_FORMS.index(match[2].lower()))
    return list({match[1]: match[0] for match in matches}.values())


def open_folder(folder: Place, options: Options) -> list[Trace]:
    """Every list in the folder. One that shares a kernel with an earlier one is its twin, and grouped ones go first."""
    traces: list[Trace] = []
    taken: set[str] = set()
    for name in sorted(filter(_LIST.fullmatch, folder.entries()), key=lambda name: not name.lower().endswith(".g")):
        matches = filter(None, map(_TRACE.fullmatch, streams.text_lines(folder / name)))
        kernels = {os.path.basename(match[1]) for match in matches}
        if taken.isdisjoint(kernels):
            traces += open_file(folder / name, options)
        taken |= kernels
    if not traces:
        raise InputError(f"{folder.name}: its kernel list names no kernel; trace the application again")
    return traces


def open_file(place: Place, options: Options) -> list[Trace]:
    folder, traces, missing, copies = place.parent, [], [], []
    context = re.search("_ctx_0x[0-9a-f]+", place.path.name)
    application = folder.name + (context[0] if context else "")
    for number, line in enumerate(streams.text_lines(place), 1):
        if line.lower().startswith("memcpyhtod"):
            if not (copy := _COPY.fullmatch(line)):
                raise InputError(f"{place.name}:{number}: expected MemcpyHtoD,ADDRESS,BYTES, not {line[:60]!a}")
            copies.append((int(copy[1], 16), int(copy[2])))
        elif not line.startswith("#") and (_TRACE.fullmatch(line) or line.lower().startswith("kernel-")):
            if file := _find(folder, line):
                will_read(file.path)
                traces.append(replace(open_trace(file, options)[0], application=application, copies=tuple(copies)))
                copies = []
            else:
                missing.append(line)
    report_missing(place.name, missing, len(traces))
    return traces


def _find(folder: Place, name: str) -> Place | None:
    """The listed file, or what it has become: compressed, unpacked, grouped, or moved here with its list."""
    same_kind = re.sub(r"\.(xz|gz)$", "", name)
    # A name with no suffix stands only for itself: `kernel-1` may be what a cut has left of `kernel-16.traceg`.
    other_kinds = [match[1] + form for form in _FORMS] if (match := _TRACE.fullmatch(name)) else []
    for candidate in (name, same_kind, same_kind + ".xz", same_kind + ".gz", *other_kinds):
        nearby = [os.path.basename(candidate)]
        for path in [*nearby, candidate] if os.path.isabs(candidate) else [candidate, *nearby]:
            if os.path.isfile(folder.path / path):
                return folder / path
    return None
