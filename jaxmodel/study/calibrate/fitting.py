"""Fits hardware parameters to any differentiable residuals, and cross-validates the fit."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import find_key
from jaxmodel.study.calibrate.cases import Cases
from jaxmodel.study.calibrate.solver import PRIOR, Problem, Residuals, solve

OUTLIER = 5  # a residual beyond this many times the noise is reported


@dataclass(frozen=True)
class Parameter:
    key: str
    start: float
    value: float
    uncertainty: float | None  # one standard deviation, as a fraction of `value`; None if undetermined

    @property
    def determined(self) -> bool:
        return self.uncertainty is not None


@dataclass(frozen=True)
class Fit:
    gpu: Gpu
    parameters: tuple[Parameter, ...]
    noise: float  # the scatter of the residuals, outliers aside
    residuals: np.ndarray
    held_out: np.ndarray | None  # each residual under a fit that never saw its group; None without two groups
    folds: int
    # By group: the GPU of that fit.
    unseen_by: Mapping[Hashable, Gpu] = field(default_factory=dict, repr=False)

    @property
    def outliers(self) -> np.ndarray:
        return np.abs(self.residuals) > OUTLIER * self.noise


def fittable(keys: Sequence[str] | None) -> list[str]:
    """Checked names. `pipes.*.latency` stands for all that match, and None for all that only measurement can tell."""
    if not keys:
        return [name for name, key in KEYS.items() if key.fit]
    names: list[str] = []
    for pattern in [keys] if isinstance(keys, str) else keys:
        names += [name for name in KEYS if fnmatchcase(name, pattern.lower())] or [find_key(pattern).name]
    for name in names:
        if KEYS[name].choices:
            raise InputError(f"{name} is a choice, so it cannot be fitted; try each of its values with --set")
    return list(dict.fromkeys(names))


def fit(
    residuals: Residuals | Cases,
    gpu: Gpu,
    keys: Sequence[str] | None = None,
    *,
    groups: Sequence[Hashable] | None = None,
    folds: int = 5,
    prior: float = PRIOR,
    source: str = "fitted",
    progress: Callable[[int, int], None] | None = None,
) -> Fit:
    """Change `keys` of `gpu` so that `residuals(gpu)`, a vector of errors in logarithms, comes near zero.

    `groups` labels each residual; cross-validation leaves whole groups out.
    """
    names = fittable(keys)
    problem = Problem(residuals, gpu, names, prior)
    first = problem(np.zeros(len(names)))[0]
    if not np.isfinite(first).all():
        raise InputError(f"residual {np.flatnonzero(~np.isfinite(first))[0]} is not finite on the starting GPU")
    numbers = {group: number for number, group in enumerate(dict.fromkeys(() if groups is None else groups))}
    folds = min(folds, len(numbers)) if min(folds, len(numbers)) > 1 else 0
    x, deviations, noise, *_ = solve(problem, np.ones(len(first), bool))
    held_out, fold_gpus = np.zeros(len(first)), []
    for fold in range(folds):
        if progress:
            progress(fold + 1, folds + 1)
        left_out = np.array([numbers[group] % folds == fold for group in groups])  # type: ignore[union-attr]
        without = solve(problem, ~left_out).x
        held_out[left_out] = problem(without)[0][left_out]
        fold_gpus.append(gpu.set(dict(zip(names, map(np.asarray, problem.values(without)), strict=True))))
    parameters = tuple(
        Parameter(name, float(start), float(start), None)
        if np.isnan(deviation)
        else Parameter(name, float(start), round(value) if whole else float(f"{value:.5g}"), float(deviation))
        for name, start, value, deviation, whole in zip(
            names, problem.start, problem.values(x), deviations, problem.whole, strict=True
        )
    )
    fitted = gpu.set({p.key: p.value for p in parameters if p.determined}, source)
    unseen_by = {group: fold_gpus[number % folds] for group, number in numbers.items() if folds}
    return Fit(fitted, parameters, noise, problem(x)[0], held_out if folds else None, folds, unseen_by)
