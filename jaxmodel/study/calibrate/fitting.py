"""Fits hardware parameters to any differentiable residuals: bounded, robust least squares with a prior.

With x the logarithm of each parameter over its starting value, and r the residuals (differences of logarithms),

    minimise  sum_i c^2 log(1 + (r_i / (c noise))^2)  +  sum_k (x_k / prior)^2

The first sum is Cauchy's loss, which all but ignores an outlier. `noise` is estimated from the residuals, and the fit
is repeated until it settles. The posterior covariance of x is (J' W J / noise^2 + I / prior^2)^-1.
"""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from jaxmodel.compiled import compile_for
from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import find_key, is_whole
from jaxmodel.study.calibrate.cases import Cases

Residuals = Callable[[Gpu], jax.Array]

PRIOR = 0.3  # a starting value is believed to within about 30%
CAUCHY = 2.385  # keeps 95% of the efficiency of plain least squares on Gaussian noise
EXPECTED_NOISE = 0.03  # weighs as much as one residual, and so matters only when there are few
DETERMINED = 0.5  # the data determine a parameter if they leave at most this share of the prior's doubt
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


def _linearizer(residuals: Residuals, gpu: Gpu, keys: Sequence[str]) -> Callable[[np.ndarray], Any]:
    """A function from the values of `keys` to the Jacobian [residuals, keys] and the residuals."""

    def changed(values: Any) -> Gpu:
        return gpu.set({key: values[index, ...] for index, key in enumerate(keys)})

    if isinstance(residuals, Cases):
        return lambda values: residuals.linearize(changed(values), keys)

    def linearize(function: Residuals, values: jax.Array) -> Any:
        return jax.jacfwd(lambda values: (jnp.ravel(function(changed(values))),) * 2, has_aux=True)(values)

    function = jax.device_put(Partial(residuals) if jax.tree_util.all_leaves([residuals]) else residuals)
    compiled = compile_for(linearize, {"function": function, "values": np.zeros(len(keys))}, quick=True)
    return lambda values: compiled(function=function, values=values)


class _Problem:
    """The residuals and their Jacobian, as functions of x."""

    def __init__(self, residuals: Residuals, gpu: Gpu, keys: Sequence[str], prior: float) -> None:
        self._linearize = _linearizer(residuals, gpu, keys)
        self._last: tuple[bytes, np.ndarray, np.ndarray] | None = None
        self.prior = prior
        self.start = np.array([float(gpu[key]) for key in keys])
        self.low, self.high = np.array([(KEYS[key].low, KEYS[key].high) for key in keys], float).T
        self.whole = np.array([is_whole(KEYS[key]) for key in keys])
        # A parameter that starts at zero has no logarithm, so it is shifted by a size that is typical of it.
        typical = np.array([KEYS[key].default or min(10, KEYS[key].high / 10) for key in keys])
        self.shift = np.where(self.start > 0, 0, typical)
        self.bounds = np.array([self.position(np.maximum(self.low, self.start * 1e-6)), self.position(self.high)])

    def position(self, values: np.ndarray) -> np.ndarray:
        return np.log((values + self.shift) / (self.start + self.shift))

    def values(self, x: np.ndarray) -> np.ndarray:
        return np.clip((self.start + self.shift) * np.exp(x) - self.shift, self.low, self.high)

    def __call__(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if self._last is None or self._last[0] != x.tobytes():
            values = self.values(x)
            slopes, residuals = (np.asarray(array, float) for array in self._linearize(values))
            self._last = x.tobytes(), residuals, np.nan_to_num(slopes, posinf=0, neginf=0) * (values + self.shift)
        return self._last[1:]

    def minimise(self, x: np.ndarray, free: np.ndarray, rows: np.ndarray, noise: float) -> np.ndarray:
        count = int(rows.sum())

        def whole_x(part: np.ndarray) -> np.ndarray:
            result = x.copy()
            result[free] = part
            return result

        def terms(part: np.ndarray) -> np.ndarray:
            # Cauchy's loss as a residual, so that the prior's terms stay quadratic.
            scaled = self(whole_x(part))[0][rows] / (CAUCHY * noise)
            return np.concatenate([CAUCHY * np.sign(scaled) * np.sqrt(np.log1p(scaled**2)), part / self.prior])

        def slopes(part: np.ndarray) -> np.ndarray:
            residuals, jacobian = self(whole_x(part))
            squares = np.maximum((residuals[rows] / (CAUCHY * noise)) ** 2, 1e-12)
            factors = np.sqrt(squares / np.log1p(squares)) / (1 + squares) / noise
            return np.vstack([jacobian[rows][:, free] * factors.reshape(count, 1), np.eye(len(part)) / self.prior])

        if not free.any():
            return x
        # The first trust region is as large as the starting point, so the variable is 1 + x.
        result = least_squares(
            lambda y: terms(y - 1),
            x[free] + 1,
            lambda y: slopes(y - 1),
            bounds=self.bounds[:, free] + 1,
            x_scale=1.0,
            ftol=1e-4,
            xtol=1e-5,
            max_nfev=60,
        )
        return whole_x(result.x - 1)

    def deviations(self, x: np.ndarray, free: np.ndarray, rows: np.ndarray, noise: float) -> np.ndarray:
        """The posterior standard deviation of each free x; 0 for the others."""
        residuals, jacobian = self(x)
        weighted = jacobian[rows][:, free] / np.sqrt(noise**2 + (residuals[rows, None] / CAUCHY) ** 2)
        result = np.zeros(len(x))
        result[free] = np.sqrt(np.diag(np.linalg.inv(weighted.T @ weighted + np.eye(free.sum()) / self.prior**2)))
        return result


def _noise(residuals: np.ndarray, fitted: float) -> float:
    """A standard deviation from the median residual, allowing for the degrees of freedom that the fit used up."""
    spare = max(len(residuals) - fitted, 0)
    variance = (1.4826 * np.median(np.abs(residuals))) ** 2
    return float(np.sqrt((EXPECTED_NOISE**2 + len(residuals) * variance) / (1 + spare)))


@threadpool_limits.wrap(limits=1, user_api="blas")  # on matrices this small, threads only wait for each other
def _solve(problem: _Problem, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """x, its standard deviation (NaN where undetermined) and the noise, from some of the rows."""
    x, free = np.zeros(len(problem.start)), np.ones(len(problem.start), bool)
    # Starting wide, the loss first sees what most rows agree on, and only then discounts the rest.
    noise = max(_noise(problem(x)[0][rows], 0), 0.1)
    for _ in range(6):
        x = problem.minimise(x, free, rows, noise)
        fitted = np.sum(1 - (problem.deviations(x, free, rows, noise) / problem.prior) ** 2)
        previous, noise = noise, max(_noise(problem(x)[0][rows], fitted), noise / 3)
        if abs(np.log(noise / previous)) < 0.2:
            break
    deviations = conditional = problem.deviations(x, free, rows, noise)
    # One at a time: of two parameters that only act together, one can be fitted once the other stays put.
    while conditional.max() > problem.prior * DETERMINED:
        free[conditional.argmax()] = False
        conditional = problem.deviations(x, free, rows, noise)
    x = problem.minimise(np.where(free, x, 0), free, rows, noise)
    if (free & problem.whole).any():
        rounded = np.where(problem.whole, np.round(problem.values(x)), problem.values(x))
        x = problem.minimise(problem.position(np.maximum(rounded, 1e-9)), free & ~problem.whole, rows, noise)
    return x, np.where(free, deviations, np.nan), noise


def fit(
    residuals: Residuals,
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
    problem = _Problem(residuals, gpu, names, prior)
    first = problem(np.zeros(len(names)))[0]
    if not np.isfinite(first).all():
        raise InputError(f"residual {np.flatnonzero(~np.isfinite(first))[0]} is not finite on the starting GPU")
    numbers = {group: number for number, group in enumerate(dict.fromkeys(() if groups is None else groups))}
    folds = min(folds, len(numbers)) if min(folds, len(numbers)) > 1 else 0
    x, deviations, noise = _solve(problem, np.ones(len(first), bool))
    held_out = np.zeros(len(first))
    for fold in range(folds):
        if progress:
            progress(fold + 1, folds + 1)
        left_out = np.array([numbers[group] % folds == fold for group in groups])  # type: ignore[union-attr]
        held_out[left_out] = problem(_solve(problem, ~left_out)[0])[0][left_out]
    parameters = tuple(
        Parameter(name, float(start), float(start), None)
        if np.isnan(deviation)
        else Parameter(name, float(start), round(value) if whole else float(f"{value:.5g}"), float(deviation))
        for name, start, value, deviation, whole in zip(
            names, problem.start, problem.values(x), deviations, problem.whole, strict=True
        )
    )
    fitted = gpu.set({p.key: p.value for p in parameters if p.determined}, source)
    return Fit(fitted, parameters, noise, problem(x)[0], held_out if folds else None, folds)
