"""What every `--plot` shares: the file formats, and text that is never read as TeX."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxmodel.errors import InputError
from jaxmodel.files import atomic
from jaxmodel.text import prefixed

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMATS = (".png", ".svg", ".pdf")
BLUE, ORANGE, GREY = "#2a6fb0", "#e07b28", "#9aa0a6"
WIDE = 7  # inches: both columns of a paper

# Mathematics is off, since users' names may hold dollar signs: give a logarithmic axis a formatter of its own.
_STYLE: dict[str, Any] = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}
_STYLE |= {"axes.titlesize": 9, "figure.titlesize": 9, "legend.fontsize": 8, "axes.axisbelow": True}
# Publishers refuse Type 3 fonts. With no date and no random names, the same figure is the same file.
_STYLE |= {"pdf.fonttype": 42, "svg.hashsalt": "jaxmodel"}
_UNDATED: dict[str, dict[str, None]] = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}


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
            suffix = Path(path).suffix.lower()
            drawing.savefig(scratch, dpi=300 if suffix in _UNDATED else 150, metadata=_UNDATED.get(suffix))


def _round_ticks(axis: Any) -> None:
    """Round numbers, as many as the axis has room for. The limits of a logarithmic one must be set."""
    from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

    if axis.get_scale() == "log":
        low, high = sorted(axis.get_view_interval())
        decades = LogLocator(subs=(1, 2, 5) if high < 300 * low else (1,))
        axis.set_major_locator(MaxNLocator(5, steps=(1, 2, 5, 10)) if high < 5 * low else decades)
        axis.set_minor_locator(NullLocator())
    else:
        axis.set_major_locator(MaxNLocator(7, steps=(1, 2, 5, 10)))


def ratio_axis(axis: Any, label: str) -> None:
    _round_ticks(axis)
    axis.set_major_formatter(lambda ratio, _: f"{ratio:.3g}\N{MULTIPLICATION SIGN}")
    axis.set_label_text(label)


def unit_axis(axis: Any, label: str, unit: str, typical: float) -> None:
    """Plain numbers, and in the label the multiple of the unit that suits a typical value."""
    scale, name = prefixed(typical, unit)
    _round_ticks(axis)
    axis.set_major_formatter(lambda value, _: f"{value / scale:,.6g}")
    axis.set_label_text(f"{label} ({name.replace('u', 'µ').replace('mm2', 'mm²')})")
