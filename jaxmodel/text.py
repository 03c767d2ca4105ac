"""Numbers as people read them, and users' text kept as text. Light enough for `--help` to import."""

import math

_BINARY = [(2.0**30, "GiB"), (2.0**20, "MiB"), (2.0**10, "KiB"), (1.0, "B")]
_PREFIXES = {
    "bytes": _BINARY,
    "Hz": [(1e9, "GHz"), (1e6, "MHz")],
    "B/s": [(1e12, "TB/s"), (1e9, "GB/s"), (1e6, "MB/s")],
    "J": [(1.0, "J"), (1e-3, "mJ"), (1e-6, "uJ"), (1e-9, "nJ")],
    "s": [(1.0, "s"), (1e-3, "ms"), (1e-6, "us"), (1e-9, "ns")],
}


def plain(text: str) -> str:
    """One line that cannot drive a terminal: control and invisible characters are spelt out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def csv_text(text: str) -> str:
    """A cell that a spreadsheet shows as text, and never runs as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r")) else text


def first_few(items: list[str], most: int = 3) -> str:
    return ", ".join(items[:most]) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: int, thing: str) -> str:
    return f"{count:,} {thing}{'' if count == 1 else 'es' if thing.endswith('ch') else 's'}"


def number(value: float) -> str:
    """Four significant digits, or every digit before the point."""
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def prefixed(value: float, unit: str) -> tuple[float, str]:
    """The multiple of a unit that suits a value: its size and its name."""
    multiples = _PREFIXES.get(unit, [(1.0, unit)])
    return next((multiple for multiple in multiples if abs(value) >= multiple[0] * (1 - 1e-6)), multiples[-1])


def quantity(value: float | None, unit: str) -> str:
    """`quantity(26214400, "bytes")` is "25 MiB". Takes the units of hardware keys, "s" and "J"."""
    if value is None or not math.isfinite(value):
        return "-"
    if unit in _PREFIXES:
        scale, name = prefixed(value, unit)
        return f"{number(value / scale)} {name}"
    return number(value) if unit in ("count", "fraction", "choice") else f"{number(value)} {unit}"


def percent(fraction: float | None, digits: int = 0, sign: str = "") -> str:
    return "-" if fraction is None or not math.isfinite(fraction) else f"{fraction:{sign}.{digits}%}"
