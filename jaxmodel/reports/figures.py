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
BLUE, ORANGE, GREY = "#2a6fb0", "#e07b28", "#9aa0a6"

# Mathematics is off, since users' names may hold dollar signs: give a logarithmic axis a formatter of its own.
_STYLE = {"text.parse_math": False, "axes.spines.top": False, "axes.spines.right": False, "font.size": 9}


def require_plot_suffix(path: str | Path) -> None:
    if Path(path).suffix.lower() not in FORMATS:
        raise InputError(f"{path}: a plot's name must end in {', '.join(FORMATS[:-1])} or {FORMATS[-1]}")


@contextmanager
def figure(path: str | Path, width: float, height: float) -> Iterator["Figure"]:
    """Yield an empty figure, of a size in inches, and save it afterwards. It needs no display."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    require_plot_suffix(path)
    with rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")
        drawing = Figure(figsize=(width, height), layout="constrained")
        yield drawing
        with atomic(path) as scratch:
            drawing.savefig(scratch, dpi=150)
