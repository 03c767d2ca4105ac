"""Kernel lists: an application's launches and its copies from the host, in order."""

import os
import re
from dataclasses import replace

from ...errors import InputError
from .. import streams
from ..options import Options
from ..places import Place, report_missing
from ..schema import Trace
from . import open_file as open_trace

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


def best_forms(names: list[str]) -> list[str]:
    """One file for each kernel that is here raw and grouped, or plain and compressed."""
    matches = sorted(filter(None, map(_TRACE.fullmatch, names)), key=lambda match: -_FORMS.index(match[2].lower()))
    return list({match[1]: match[0] for match in matches}.values())


def open_folder(folder: Place, options: Options) -> list[Trace]:
    """Every list in the folder, grouped ones first. A kernel that two of them name is taken once."""
    names = sorted(filter(_LIST.fullmatch, folder.entries()), key=lambda name: not name.lower().endswith(".g"))
    taken: set[str] = set()
    return [trace for name in names for trace in _open_list(folder / name, options, taken)]


def open_file(place: Place, options: Options) -> list[Trace]:
    return _open_list(place, options, set())


def _open_list(place: Place, options: Options, taken: set[str]) -> list[Trace]:
    """The launches whose files are not yet `taken`, to which they are added."""
    folder, traces, missing, copies, named = place.parent, [], [], [], set()
    context = re.search("_ctx_0x[0-9a-f]+", place.path.name)
    application = folder.name + (context[0] if context else "")
    for number, line in enumerate(streams.text_lines(place), 1):
        if line.lower().startswith("memcpyhtod"):
            if not (copy := _COPY.fullmatch(line)):
                raise InputError(f"{place.name}:{number}: expected MemcpyHtoD,ADDRESS,BYTES, not {line[:60]!a}")
            copies.append((int(copy[1], 16), int(copy[2])))
        elif (match := _TRACE.fullmatch(line)) or line.startswith("kernel"):
            stem = match[1] if match else line
            named.add(os.path.basename(stem))
            if os.path.basename(stem) in taken:
                copies = []
            elif file := _find(folder, line, stem):
                traces.append(replace(open_trace(file, options)[0], application=application, copies=tuple(copies)))
                copies = []
            else:
                missing.append(line)
    report_missing(place.name, missing, len(traces))
    taken |= named
    return traces


def _find(folder: Place, name: str, stem: str) -> Place | None:
    """The listed file, or what it has become: compressed, unpacked, grouped, or moved here with its list."""
    same_kind = re.sub(r"\.(xz|gz)$", "", name)
    for candidate in (name, same_kind, same_kind + ".xz", same_kind + ".gz", *(stem + form for form in _FORMS)):
        nearby = [os.path.basename(candidate)]
        for path in [*nearby, candidate] if os.path.isabs(candidate) else [candidate, *nearby]:
            if os.path.isfile(folder.path / path):
                return folder / path
    return None
