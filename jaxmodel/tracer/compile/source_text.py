"""The text of source lines. A trace keeps it, since the file may since have been edited, or be on another machine."""

import re
from contextlib import suppress
from pathlib import Path

SOURCE_BYTES = 16 << 20
LINE_CHARACTERS = 200
# Machine code can name any file as its source, and a trace travels: nothing else is read into it.
_SUFFIXES = re.compile(r"\.(cuh?|c|cc|cpp|cxx|h|hh|hpp|hxx|inc|inl|cl|ptx|py)", re.IGNORECASE)


def decode(content: bytes | bytearray) -> str:
    encoding = "utf-16" if content[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"
    return re.sub(r"\r\n?", "\n", content.decode(encoding, "replace")).rstrip("\0\x1a")


def texts(places: set[tuple[str, int]], known: dict[str, str]) -> dict[tuple[str, int], str]:
    """For each file and line; empty if it cannot be read. `known` has the content of files that need not be."""
    lines = {file: (known.get(file) or _content(Path(file))).split("\n") for file in {file for file, _ in places}}
    return {(file, n): "".join(lines[file][n - 1 : n]).strip()[:LINE_CHARACTERS] for file, n in places}


def _content(path: Path) -> str:
    with suppress(OSError, ValueError):
        if _SUFFIXES.fullmatch(path.resolve().suffix) and path.is_file() and path.stat().st_size <= SOURCE_BYTES:
            return decode(path.read_bytes())
    return ""
