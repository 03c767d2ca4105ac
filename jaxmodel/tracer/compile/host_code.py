"""Leaves out the host code that does not compile, so that the kernels beside it can be traced.

Nothing that could change a kernel is touched: a declaration goes whole, so that any use of it is an error, and only a
function that device code cannot call loses just its body.
"""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

ALREADY_EXPANDED = "-D__CUDA_RUNTIME_H__"  # nvcc must not include its runtime's header a second time

# Headers that declare only what the host calls. Any other may hold a macro that a kernel depends on.
_HOST_LIBRARY = re.compile(
    r"(cublas|cudnn|cufft|cusparse|cusolver|cutensor|cufile|nccl|npp|nvml|nvjpeg|nvToolsExt|cupti|cblas|lapacke|mkl)\w*\.h"
    r"|(curand|cuda_profiler_api|cudaProfiler|mpi|helper_(cuda|functions|timer|string|image|gl)|cutil(_inline)?)\.h"
    r"|(nvtx3|GL|GLFW)/\w+\.h(pp)?"
)
# What those headers bring with them, and kernels may rely on.
_STAND_IN = "".join(
    f"#include <{name}>\n" for name in ("stdio.h", "stdint.h", "cuComplex.h", "cuda_fp16.h", "cuda_bf16.h")
)

_TOKEN = re.compile(
    r"""^[ \t]*\#.*|R"([^(\s]*)\((?s:.*?)\)\1"|"(?:\\.|[^"\\\n])*"|(?<![\da-fA-F])'(?:\\.|[^'\\\n])*'|[{}();]""",
    re.MULTILINE,
)
_MARKER = re.compile(r'^# (\d+) "(.*)".*\n', re.MULTILINE)
_DIRECTIVE = re.compile(r"^[ \t]*#.*", re.MULTILINE)
_FOR_DEVICE = re.compile(r"__attribute__\s*\(\(\s*(?:device|global|constant|shared|managed)\s*\)\)")
_DECORATION = re.compile(r"(?:__attribute__|alignas)\s*\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)")
_NAMESPACE = re.compile(r'\s*(?:(?:inline\s+)?namespace\b[^()]*|extern\s*"C(?:\+\+)?"\s*)')


class Repair(NamedTuple):
    text: str
    harmless: set[tuple[str, int]]  # the places that lay within a host function, so that no kernel can have needed them


class _Declaration(NamedTuple):
    start: int
    body: int | None  # its first brace
    stop: int


def is_host_library(header: str) -> bool:
    return bool(_HOST_LIBRARY.fullmatch(header))


def write_stand_in(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(_STAND_IN, encoding="ascii")


def remedy(header: str) -> str:
    """For a header that is missing, and that kernels may need."""
    return "; run `pip install nvidia-curand`" if header.startswith("curand") else "; give its folder with -I"


def leave_out(text: str, places: Iterable[tuple[str, int]]) -> Repair:
    """Preprocessed text without the host code at some files and lines. Every line keeps its number."""
    harmless, cuts = set(), set()
    declarations = list(_declarations(text, 0, len(text)))
    for place, start, stop in _lines(text, set(places)):
        found = list(_cuts(text, declarations, start, stop))
        cuts.update(found)
        if found and all(text[first - 1] == "{" for first, _ in found):
            harmless.add(place)
    for start, stop in cuts:
        text = text[:start] + re.sub(r"(?m)^(# \d.*)|.", lambda kept: kept[1] or " ", text[start:stop]) + text[stop:]
    return Repair(text, harmless)


def _lines(text: str, places: set[tuple[str, int]]) -> Iterator[tuple[tuple[str, int], int, int]]:
    """Where each place starts and stops in the text. Macros from other files can break a line into several."""
    files, markers = {file for file, _ in places}, list(_MARKER.finditer(text))
    for marker, end in zip(markers, [*(later.start() for later in markers[1:]), len(text)], strict=True):
        position = marker.end()
        for number, line in enumerate(text[position:end].split("\n") if marker[2] in files else (), int(marker[1])):
            if (marker[2], number) in places and line.strip():
                yield (marker[2], number), position + len(line) - len(line.lstrip()), position + len(line.rstrip())
            position += len(line) + 1


def _cuts(
    text: str, declarations: Iterable[_Declaration], first: int, last: int, in_class: bool = False
) -> Iterator[tuple[int, int]]:
    """What to blank for an error between two positions."""
    for start, body, stop in declarations:
        if stop <= first or last <= start:
            continue
        head = _DIRECTIVE.sub("", text[start : body if body is not None else stop])
        bare = _DECORATION.sub("", head)
        if body is not None and _NAMESPACE.fullmatch(bare):
            yield from _cuts(text, _declarations(text, body + 1, stop - 1), first, last)
        elif _FOR_DEVICE.search(head) or re.search(r"\bconst(expr|eval)\b", head):
            continue
        elif body is not None and "(" in bare and "=" not in bare.partition("(")[0].rpartition(">")[2]:
            if last > body and _DIRECTIVE.sub("", text[body + 1 : stop - 1]).strip():
                yield body + 1, stop - 1
            elif not in_class:  # the error is in its signature
                yield start, stop
        elif body is not None and _FOR_DEVICE.search(text, body, stop):  # a class with methods for the device
            yield from _cuts(text, _declarations(text, body + 1, text.rindex("}", body, stop)), first, last, True)
        elif not in_class:
            yield start, stop


def _declarations(text: str, start: int, stop: int) -> Iterator[_Declaration]:
    """Those of one scope. A function or a namespace ends at its brace, and all else at a semicolon."""
    depth, body, called = 0, None, False
    for token in _TOKEN.finditer(text, start, stop):
        mark = token[0]
        if mark in ("(", "{"):
            if mark == "{" and not depth and body is None:
                body = token.start()
                head = _DECORATION.sub("", _DIRECTIVE.sub("", text[start:body]))
                called = "(" in head or bool(_NAMESPACE.fullmatch(head))
            depth += 1
        elif mark in (")", "}"):
            depth -= 1
        if not depth and (mark == ";" or (mark == "}" and called)):
            yield _Declaration(start, body, token.end())
            start, body, called = token.end(), None, False
