"""The fit's method: bounded, robust least squares with a prior.

With x the logarithm of each parameter over its starting value, and r the residuals (differences of logarithms),

    minimise  sum_i c^2 log(1 + (r_i / (c noise))^2)  +  sum_k doubt(x_k / prior)

The first sum is Cauchy's loss, which all but ignores an outlier. doubt(z) is z^2 up to |z| = 2 and grows as log |z|
beyond, since a starting value that is wrong may be far wrong. `noise` is estimated from the residuals, and the fit is
repeated until it settles. The posterior covariance of x is (J' W J / noise^2 + I / prior^2)^-1.

A few rows that are all far off can pass for noise, and a key that is far off may have no slope. So a small problem is
also solved from other starts, and a closer solution with more evidence wins.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from scipy.optimize import least_squares
from threadpoolctl import threadpool_limits

from jaxmodel.compiled.conventions import own_conventions
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import is_whole
from jaxmodel.study.calibrate.cases import Cases

Residuals = Callable[[Gpu], jax.Array]

PRIOR = 0.3  # a starting value is believed to within about 30%
CAUCHY = 2.385  # keeps 95% of the efficiency of plain least squares on Gaussian noise
EXPECTED_NOISE = 0.03  # weighs as much as one residual, and so matters only when there are few
DETERMINED = 0.5  # the data determine a parameter if they leave at most this share of the prior's doubt
TAIL = 2  # the prior is Gaussian within this many standard deviations
SMALL = 5000  # residuals x keys: up to here, other starts are tried
PROBES = np.log([1 / 9, 1 / 3, 3, 9])  # where each key is tried alone
PURSUED = 3  # of those keys


def _linearizer(residuals: Residuals | Cases, gpu: Gpu, keys: Sequence[str]) -> Callable[[np.ndarray], Any]:
    """A function from the values of `keys` to the Jacobian [residuals, keys] and the residuals."""

    def changed(values: Any) -> Gpu:
        return gpu.set({key: values[index, ...] for index, key in enumerate(keys)})

    if isinstance(residuals, Cases):
        return lambda values: residuals.linearize(changed(values), keys)

    def linearize(function: Residuals, values: jax.Array) -> Any:
        return jax.jacfwd(lambda values: (jnp.ravel(function(changed(values))),) * 2, has_aux=True)(values)

    function = jax.device_put(Partial(residuals) if jax.tree_util.all_leaves([residuals]) else residuals)
    return own_conventions()(partial(jax.jit(linearize), function))


class Problem:
    """The residuals and their Jacobian, as functions of x."""

    def __init__(self, residuals: Residuals | Cases, gpu: Gpu, keys: Sequence[str], prior: float) -> None:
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

    def doubt(self, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The prior's terms as residuals, and their slopes. Beyond TAIL, z^2 becomes TAIL^2 (1 + 2 ln(z / TAIL))."""
        z = x / self.prior
        excess = np.maximum(np.abs(z) / TAIL, 1)
        root = np.sqrt(1 + 2 * np.log(excess))
        return np.clip(z, -TAIL, TAIL) * root, 1 / (self.prior * excess * root)

    @cached_property
    def probes(self) -> list[tuple[int, float, np.ndarray, np.ndarray]]:
        """Each key alone at its start and at PROBES: its index and x, the residuals, and their slopes to it."""
        origin = self(np.zeros(len(self.start)))
        found = [(key, 0.0, origin[0], slopes) for key, slopes in enumerate(origin[1].T)]
        for key, along in enumerate(np.eye(len(self.start))):
            for x in np.unique(np.clip(PROBES, *self.bounds[:, key])):
                residuals, jacobian = self(x * along)
                if np.isfinite(residuals).all():
                    found.append((key, x, residuals, jacobian[:, key]))
        return found

    def minimise(self, x: np.ndarray, free: np.ndarray, rows: np.ndarray, noise: float) -> np.ndarray:
        count = int(rows.sum())

        def whole_x(part: np.ndarray) -> np.ndarray:
            result = x.copy()
            result[free] = part
            return result

        def terms(part: np.ndarray) -> np.ndarray:
            # Cauchy's loss as a residual, so that the prior's terms stay quadratic.
            scaled = self(whole_x(part))[0][rows] / (CAUCHY * noise)
            return np.concatenate([CAUCHY * np.sign(scaled) * np.sqrt(np.log1p(scaled**2)), self.doubt(part)[0]])

        def slopes(part: np.ndarray) -> np.ndarray:
            residuals, jacobian = self(whole_x(part))
            squares = np.maximum((residuals[rows] / (CAUCHY * noise)) ** 2, 1e-12)
            factors = np.sqrt(squares / np.log1p(squares)) / (1 + squares) / noise
            return np.vstack([jacobian[rows][:, free] * factors.reshape(count, 1), np.diag(self.doubt(part)[1])])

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


def noise_of(residuals: np.ndarray, fitted: float = 0) -> float:
    """A standard deviation from the median residual, allowing for the degrees of freedom that the fit used up."""
    spare = max(len(residuals) - fitted, 0)
    variance = (1.4826 * np.median(np.abs(residuals))) ** 2
    return float(np.sqrt((EXPECTED_NOISE**2 + len(residuals) * variance) / (1 + spare)))


class Solution(NamedTuple):
    x: np.ndarray
    deviations: np.ndarray  # of x; NaN where undetermined
    noise: float
    misfit: float  # the mean absolute residual
    surprise: float  # -log evidence, but for a constant


@threadpool_limits.wrap(limits=1, user_api="blas")  # on matrices this small, threads only wait for each other
def solve(problem: Problem, rows: np.ndarray) -> Solution:
    """The best solution from some of the rows."""
    origin, every = np.zeros(len(problem.start)), np.ones(len(problem.start), bool)
    scatter = noise_of(problem(origin)[0][rows])
    # Starting wide, the loss first sees what most rows agree on, and only then discounts the rest.
    best = _settle(problem, rows, origin, every, max(scatter, 0.1))
    if len(rows) * len(origin) > SMALL or np.abs(problem(origin)[0][rows]).max() < EXPECTED_NOISE:
        return best
    starts = [(x, x != 0) for x in _single_changes(problem, rows)] + [(origin, every)] * int(len(origin) < rows.sum())
    for x, free in starts:
        other = _settle(problem, rows, x, free, EXPECTED_NOISE)
        if other.surprise < best.surprise - 1:  # less is no reason to leave the first
            # One key explains the most; the others may explain the rest.
            widened = _settle(problem, rows, other.x, every, other.noise)
            # Evidence alone would trade many small corrections for one large one.
            closer = [solution for solution in (other, widened) if solution.misfit < best.misfit]
            best = min([best, *closer], key=lambda solution: solution.surprise)
    return best


def _single_changes(problem: Problem, rows: np.ndarray) -> list[np.ndarray]:
    """Values of x with one key changed, for the keys that promise most: a step of Gauss-Newton from each probe."""
    promises: dict[int, tuple[float, float]] = {}
    for key, x, residuals, slopes in problem.probes:
        residuals, slopes = residuals[rows], slopes[rows]
        step = np.clip(-(slopes @ residuals) / (slopes @ slopes + 1e-9), -0.6, 0.6)  # halfway to the next probe
        step = np.clip(x + step, *problem.bounds[:, key]) - x
        promise = float(np.abs(residuals + step * slopes).sum()), x + step
        promises[key] = min(promise, promises.get(key, promise), key=lambda each: each[0])
    best = sorted(promises, key=promises.__getitem__)[:PURSUED]
    return [promises[key][1] * np.eye(len(problem.start))[key] for key in best]


def _settle(problem: Problem, rows: np.ndarray, x: np.ndarray, free: np.ndarray, noise: float) -> Solution:
    """The nearest solution in the `free` keys, less those that the rows turn out not to determine."""
    free = free.copy()
    for _ in range(6):
        x = problem.minimise(x, free, rows, noise)
        fitted = np.sum(1 - (problem.deviations(x, free, rows, noise)[free] / problem.prior) ** 2)
        previous, noise = noise, max(noise_of(problem(x)[0][rows], fitted), noise / 3)
        if abs(np.log(noise / previous)) < 0.2:
            break
    deviations = conditional = problem.deviations(x, free, rows, noise)
    # One at a time: of two parameters that only act together, one can be fitted once the other stays put.
    near = np.abs(x) < TAIL * problem.prior  # one that the rows pulled further is needed, however unsure its value
    while (doubtful := conditional * near).max() > problem.prior * DETERMINED:
        free[doubtful.argmax()] = False
        conditional = problem.deviations(x, free, rows, noise)
    x = problem.minimise(np.where(free, x, 0), free, rows, noise)
    if (free & problem.whole).any():
        rounded = np.where(problem.whole, np.round(problem.values(x)), problem.values(x))
        x = problem.minimise(problem.position(np.maximum(rounded, 1e-9)), free & ~problem.whole, rows, noise)
    misfit = float(np.abs(problem(x)[0][rows]).mean())
    return Solution(x, np.where(free, deviations, np.nan), noise, misfit, _surprise(problem, rows, x, free))


def _surprise(problem: Problem, rows: np.ndarray, x: np.ndarray, free: np.ndarray) -> float:
    """By Laplace's approximation, for n rows and a free key's standard deviation s:

    (n + 1) log noise + (EXPECTED_NOISE / noise)^2 / 2 + (the sum that is minimised) / 2 + sum of log(prior / s)
    """
    residuals = problem(x)[0][rows]
    noise = noise_of(residuals, free.sum())
    loss = CAUCHY**2 * np.log1p((residuals / (CAUCHY * noise)) ** 2).sum() + np.sum(problem.doubt(x)[0] ** 2)
    narrowing = np.log(problem.prior / problem.deviations(x, free, rows, noise)[free]).sum()
    return float((len(residuals) + 1) * np.log(noise) + ((EXPECTED_NOISE / noise) ** 2 + loss) / 2 + narrowing)
