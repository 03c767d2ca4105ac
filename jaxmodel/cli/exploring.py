"""The options that `sweep`, `sensitivity` and `optimize` share."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from jaxmodel.cli.options import split_assignment
from jaxmodel.errors import InputError

Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the quasi-random designs.")]


def varied(assignments: list[str] | None) -> dict[str, str]:
    vary: dict[str, str] = {}
    for key, values in (split_assignment(text, "--vary") for text in assignments or ()):
        if key in vary:
            raise InputError(f"{key} is varied twice; give all its values in one --vary")
        vary[key] = values
    return vary


@dataclass(frozen=True)
class Mix:
    """How the kernels count. By default, by their time."""

    weights: Annotated[
        str | None,
        typer.Option(metavar="W,...", help="Weigh the kernels: a number for each, or REGEX=W (others weigh 1)."),
    ] = None
    geomean: Annotated[
        bool, typer.Option("--geomean", help="Rank by the geometric mean of the kernels' speed-ups.")
    ] = False

    def options(self) -> dict[str, Any]:
        items = [item.rpartition("=") for item in (self.weights or "").split(",") if item.strip()]
        try:
            numbers = [float(number) for _, _, number in items]
        except ValueError:
            numbers = []
        patterns = [pattern.strip() for pattern, _, _ in items if pattern]
        if len(numbers) != len(items) or len(patterns) not in (0, len(items)):
            raise typer.BadParameter("write 1,2,0.5 or gemm=2,saxpy=0.5", param_hint="--weights")
        weights = dict(zip(patterns, numbers, strict=True)) if patterns else numbers
        return {"weights": weights or None, "geomean": self.geomean}
