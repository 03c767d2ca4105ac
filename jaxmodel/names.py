"""Kernel names: demangled, and shortened for people to read."""

import os
import re
from functools import lru_cache
from pathlib import Path

import pycxxfilt

_ANONYMOUS = re.compile(r"\(anonymous namespace\)::|<?unnamed>::|_GLOBAL__N_\w*::")
_NAMESPACE = re.compile(r"\b\w+::")
_BRACKET = re.compile(r"[<>()]")


@lru_cache(maxsize=8192)
def demangle(name: str) -> str:
    """`_Z5saxpyfPKfPfi` is `saxpy(float, float const*, float*, int)`. Any other name comes back as it is."""
    try:
        return (name.startswith("_Z") and pycxxfilt.itanium_demangle(name)) or name
    except ValueError:
        return name


@lru_cache(maxsize=8192)
def name_parts(name: str) -> tuple[str, str, str]:
    """Split `void a::f<int>(int*)`, mangled or not, into `a::f`, `<int>` and `(int*)`."""
    text = _ANONYMOUS.sub("", demangle(name)).strip()
    depth, brackets = 0, []  # where each outermost bracket opens
    for match in _BRACKET.finditer(text):
        if match[0] in "<(":
            if depth == 0:
                brackets.append(match.start())
            depth += 1
        else:
            depth = max(depth - 1, 0)
    end = brackets.pop() if brackets and text[brackets[-1]] == "(" else len(text)
    template = brackets[-1] if brackets and text[:end].rstrip().endswith(">") else end
    function = text[:template].strip().removeprefix("void ")
    return (function, text[template:end].strip(), text[end:]) if function else (text, "", "")


@lru_cache(maxsize=8192)
def short_name(name: str, width: int = 48) -> str:
    """At most `width` characters: without parameters, then without namespaces, then cut short."""
    function, template, _ = name_parts(name)
    text = function + template
    if len(text) > width:
        text = _NAMESPACE.sub("", text)
    return text if len(text) <= width else text[: width - 3] + "..."


def folder_name(source: str) -> str:
    """What a trace's folder calls its workload. Accel-Sim keeps every trace in `APPLICATION/ARGUMENTS/traces`."""
    folder = Path(os.path.abspath(source.removeprefix("example:"))).parent
    return "/".join(folder.parts[-3:-1]) if folder.name == "traces" else folder.name
