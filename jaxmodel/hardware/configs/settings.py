"""What the readers share: a file's settings, and rules that turn them into hardware keys."""

import gzip
import lzma
import math
import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.files import will_read

LARGEST_FILE = 2**20  # characters; a log is longer, but echoes its options well before this

Figures = dict[str, tuple[float | str, str]]  # by key: value and source
Rules = Mapping[str, Callable[["Settings"], float | str]]


class Reading(NamedTuple):
    description: str
    capability: int  # chooses the shipped GPU that supplies what the file does not say
    figures: Figures
    ignored: Sequence[str] = ()  # settings that change the tool's timing, and no key
    absent: Sequence[str] = ()  # settings that a key needs, and the file lacks
    remark: str = ""


class Absent(Exception):
    """The file does not give a setting that a rule needs, so the rule's key is assumed."""


class Settings:
    """Settings by name. Each look-up is noted, so that a figure can name the settings that it came from."""

    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values
        self.used: list[str] = []
        self.absent: dict[str, None] = {}  # those for want of which a key was assumed, in order

    def text(self, name: str, default: str | None = None) -> str:
        if name in self.values:
            self.used.append(name)
            return str(self.values[name])
        if default is None:
            raise Absent(name)
        return default

    def number(self, name: str, default: float | None = None, *, field: int | None = None) -> float:
        """The setting, or one `field` of a list such as `1365:1365:1365:3500.5`."""
        if default is not None and name not in self.values:
            return default
        text = self.text(name)
        try:
            value = float(text if field is None else re.split("[:,]", text.strip("{}[]()"))[field])
        except (ValueError, IndexError):
            value = math.nan
        if not 0 <= value < 1e18:
            wanted = "a number" if field is None else "a list of numbers"
            raise InputError(f"{name} is {text[:60]!r}, which is not {wanted} of the usual form; correct it")
        return value

    def require(self, *names: str) -> None:
        for name in names:
            if name not in self.values:
                raise InputError(f"{name} is missing; give the whole configuration")

    def figures(self, rules: Rules) -> Figures:
        figures: Figures = {}
        for key, rule in rules.items():
            self.used = []
            try:
                value = rule(self)
            except Absent as absent:
                self.absent[str(absent)] = None
                continue
            except ZeroDivisionError:
                raise InputError(f"{key} cannot be worked out: one of {', '.join(self.used)} is 0") from None
            names = ", ".join(dict.fromkeys(self.used))
            figures[key] = value, f"read from {names}" if names else "assumed: as that tool behaves"
        return figures


def read_text(path: Path) -> str:
    """The start of a file: one character more than `LARGEST_FILE`, if it is longer."""
    will_read(path)
    opener: Any = {".xz": lzma.open, ".gz": gzip.open}.get(path.suffix, open)
    try:
        with opener(path, "rt", encoding="utf-8-sig", errors="replace") as file:
            text: str = file.read(LARGEST_FILE + 1)
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise InputError(f"cannot read {path.name}: {getattr(error, 'strerror', None) or error}") from None
    if "\0" in text:
        raise InputError(f"{path.name} is not UTF-8 text; save it as UTF-8")
    return text
