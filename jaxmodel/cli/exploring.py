"""The options that `sweep`, `sensitivity` and `optimize` share."""

import math
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, Any

import typer

from jaxmodel.cli.options import split_assignment
from jaxmodel.errors import InputError

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu

Seed = Annotated[int, typer.Option(min=0, metavar="N", help="Seed of the quasi-random designs.")]


def _in(unit: str) -> Callable[[str], float]:
    """Reads a positive number, with or without its unit."""

    def read(text: str) -> float:
        with suppress(ValueError):
            if (value := float(text.lower().replace("²", "2").strip().removesuffix(unit.lower()))) > 0:
                return value
        raise typer.BadParameter(f"{text!r} is no number of {unit} above 0")

    return read


def varied(assignments: list[str] | None) -> dict[str, str]:
    vary: dict[str, str] = {}
    for key, values in (split_assignment(text, "--vary") for text in assignments or ()):
        if key in vary:
            raise InputError(f"{key} is varied twice; give all its values in one --vary")
        vary[key] = values
    return vary


@dataclass(frozen=True)
class Budget:
    max_area: Annotated[
        float | None, typer.Option(metavar="MM2", parser=_in("mm2"), help="The budget of estimated die area, in mm2.")
    ] = None
    max_power: Annotated[
        float | None, typer.Option(metavar="WATTS", parser=_in("W"), help="The budget of the kernels' mean power.")
    ] = None

    def options(self) -> dict[str, Any]:
        return {name: math.inf if limit is None else limit for name, limit in vars(self).items()}

    def in_words(self) -> str:
        limits = [f"{limit:g} {unit}" for limit, unit in ((self.max_area, "mm2"), (self.max_power, "W")) if limit]
        return f", within {' and '.join(limits)}" if limits else ""

    def notes(self, gpu: "Gpu", own: Mapping[str, Any]) -> list[str]:
        """What a reader of the result should know. `own` is the row of the GPU as it is."""
        from jaxmodel.model.energy import power_is_estimate

        notes = []
        if self.max_power and power_is_estimate(gpu):
            notes.append(f"power is an estimate, since no watts were measured on {gpu.name}")
        if self.max_power and (own["watts"] or 0) > self.max_power:
            notes.append(
                f"speed-ups are over {gpu.name} at {own['watts']:,.0f} W; "
                f"--set power.limit={self.max_power:g} holds it to the budget too"
            )
        return notes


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
