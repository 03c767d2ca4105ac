"""How traces are to be read."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, fields

from jaxmodel.errors import InputError

Shape = int | str | Sequence[int]


@dataclass(frozen=True)
class Options:
    partial: bool = False

    # What PPT-GPU's files may lack.
    grid: Shape | None = None
    block: Shape | None = None
    registers: int | None = None
    shared_bytes: int | None = None
    l2_hit_rate: float | None = None
    ptx: bool = False

    def refuse_figures(self, source: str) -> None:
        """For a format that has its own: an option is never silently ignored."""
        for field in fields(self)[1:]:
            if getattr(self, field.name) is not field.default:
                raise InputError(f"{source}: {flag(field.name)} is only for PPT-GPU's files, and this is not one")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def triple(shape: Shape, name: str) -> tuple[int, int, int]:
    """`8`, `"8,4"` or `(8, 4, 1)` as x, y and z."""
    text = ",".join(map(str, shape)) if isinstance(shape, (tuple, list)) else str(shape)
    if not re.fullmatch(r"\(?\d{1,18}([,x]\d{1,18}){0,2}\)?", text.replace(" ", ""), re.ASCII):
        raise InputError(f"the {name} cannot be {text[:40]!r}; give X, X,Y or X,Y,Z")
    x, y, z, *_ = [*map(int, re.findall(r"\d+", text)), 1, 1]
    return x, y, z
