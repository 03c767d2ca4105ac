"""What every `--plot` shares: the file formats, and text that is never read as TeX."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jaxmodel.errors import InputError
from jaxmodel.files import atomic

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".svg", ".pdf")


def check_format(path: str | Path) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"{path}: a plot's name must end in {', '.join(FORMATS[:-1])} or {FORMATS[-1]}")


def literal(text: str) -> str:
    """Users' text as a label. Matplotlib reads what stands between two dollar signs as mathematics."""
    return "".join(letter if letter.isprintable() else " " for letter in text).replace("$", r"\$")


@contextmanager
def figure(path: str | Path, width: float, height: float) -> Iterator["Figure"]:
    """Yield an empty figure, of a size in inches, and save it afterwards. It needs no display."""
    from matplotlib.figure import Figure

    check_format(path)
    drawing = Figure(figsize=(width, height), layout="constrained")
    yield drawing
    with atomic(path) as scratch, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing.savefig(scratch, dpi=150)
