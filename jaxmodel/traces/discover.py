"""From what the user names to launches: files, kernel lists and folders."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from ..errors import InputError
from . import accelsim, streams
from .options import Options
from .schema import Trace

EXAMPLES = Path(__file__).parents[1] / "examples"


def open_traces(paths, *, only=None, launches=None, partial=False) -> list[Trace]:
    if isinstance(paths, (str, os.PathLike, Trace)):
        paths = [paths]
    traces = [t for p in paths for t in ([p] if isinstance(p, Trace) else _open(os.fspath(p), Options(partial)))]
    if only:
        traces = [t for t in traces if re.search(only, t.launch.name)]
    return traces


def _open(name, options):
    path = EXAMPLES / name[8:] if name.startswith("example:") else Path(name)
    if path.is_dir():
        if (path / "kernelslist.g").exists():
            return _open(str(path / "kernelslist.g"), options)
        return [t for p in sorted(path.iterdir()) if p.is_dir() or ".traceg" in p.name for t in _open(str(p), options)]
    if path.name.startswith("kernelslist"):
        names = [n for n in path.read_text().split() if n.startswith("kernel")]
        return [replace(t, application=name) for n in names for t in _open(str(path.parent / n), options)]
    return accelsim.open_file(path.absolute(), name, options)
