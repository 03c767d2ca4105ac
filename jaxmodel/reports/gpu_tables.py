"""GPUs and their parameters, for the terminal."""

from collections.abc import Sequence

from rich.console import RenderableType

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import format_value
from jaxmodel.reports.terminal import line, table

_HEADLINE = ("sms", "clock", "l2.size", "dram.bandwidth")


def _value(gpu: Gpu, name: str) -> str:
    return format_value(KEYS[name], gpu[name], digits=4)


def catalogue_view(gpus: Sequence[Gpu]) -> list[RenderableType]:
    rows = [
        (
            gpu.name,
            gpu.description,
            *(_value(gpu, name) for name in _HEADLINE),
            gpu.fitted_to or line("not fitted", "dim"),
        )
        for gpu in gpus
    ]
    return [table(["name", "~GPU", *(f">{name}" for name in _HEADLINE), "~fitted to"], rows)]


def parameters_view(gpu: Gpu) -> list[RenderableType]:
    sources = gpu.sources
    assumed = {name for name in KEYS if sources[name].startswith("assumed")}
    rows = [
        (
            name,
            _value(gpu, name),
            key.unit if key.unit in ("cycles", "B/cycle", "1/cycle", "mm2", "pJ", "W", "V") else "",
            line(sources[name], "yellow" if name in assumed else ""),
        )
        for name, key in KEYS.items()
    ]
    return [
        line(f"{gpu.name}: {gpu.description}" if gpu.description else gpu.name, "bold"),
        line(f"Fitted to {gpu.fitted_to}" if gpu.fitted_to else "Not fitted to measurements"),
        line(f"{len(KEYS) - len(assumed)} figures have a source, and {len(assumed)} are assumed"),
        "",
        table(["key", ">value", "", "~source"], rows),
    ]
