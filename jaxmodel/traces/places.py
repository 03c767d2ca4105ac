"""Files and folders, and what their users call them."""

import logging
import os
import re
from pathlib import Path
from typing import NamedTuple

from jaxmodel.errors import InputError
from jaxmodel.text import plain

EXAMPLES = Path(__file__).parents[1] / "examples"


class Place(NamedTuple):
    path: Path  # absolute, so that a worker in another folder finds it
    name: str

    @staticmethod
    def named(name: str | os.PathLike) -> "Place":
        name = os.fspath(name)
        if name.startswith("example:"):
            example = name.removeprefix("example:")
            if example.partition("/")[0] not in example_names():
                raise InputError(f"{name}: no such example; there are {', '.join(example_names())}")
            return Place(EXAMPLES / example, name)
        if not name or not os.path.exists(path := os.path.expanduser(name)):
            raise InputError(f"{name}: no such file or folder")
        return Place(Path(path).absolute(), str(Path(name)))

    def __truediv__(self, child: str) -> "Place":
        return Place(self.path / child, child if self.name == "." else os.path.join(self.name, child))

    @property
    def parent(self) -> "Place":
        return Place(self.path.parent, os.path.dirname(self.name) or ".")

    def entries(self) -> list[str]:
        """What a folder holds, in byte order, without hidden files."""
        try:
            return sorted(name for name in os.listdir(self.path) if not name.startswith("."))
        except OSError as error:
            raise InputError(f"{self.name}: cannot be read: {error.strerror}") from None


def example_names() -> list[str]:
    return sorted(path.name for path in EXAMPLES.iterdir() if path.is_dir())


def natural(name: str) -> list[str | int]:
    """A sort key that puts kernel-9 before kernel-10."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split("([0-9]+)", name))]


def report_missing(source: str, missing: list[str], found: int) -> None:
    """Users delete the traces of kernels that they do not need, so a list may name more than is there."""
    if missing and not found:
        raise InputError(f"{source}: none of the traces that it names is here, such as {missing[0][:80]!r}")
    if missing:
        note(
            f"{source}: {len(missing):,} of its {len(missing) + found:,} traces are missing, such as "
            f"{missing[0][:80]!r}; the results cover only the other {found:,}"
        )


def note(message: str) -> None:
    logging.getLogger("jaxmodel").warning(plain(message))
