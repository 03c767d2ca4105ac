"""One fit of several GPUs to all their rows, in which a key has a factor that they share and one for each card.

    value(card, key) = start(card, key) x exp(shared(key) + own(card, key))

The loss is about the mean absolute error. Priors keep `own` small, so a card with few rows stays near the others.
"""

import numpy as np
from scipy.special import expit
from threadpoolctl import threadpool_limits

from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import is_whole

SMALL_ERROR = 0.03  # below this the loss is quadratic, and above it linear
SHARPNESS = 100  # a value starts to bend about 1% from its bound
STEPS = 80
DAMPING = 1, 30  # of the first step and of the last, in priors
LONGEST_STEP = 0.2  # in the logarithm
NOISE = 0.07  # the error that weighs as much as a factor that is one prior's width from its start


class JointFit:
    def __init__(self, runs, starts, factors):
        """`starts` holds a GPU by name, and `factors` a (key, the GPUs that it scales, its prior's width) each."""
        self.runs, self.starts, self.factors = runs, starts, factors
        self.card = np.array([list(starts).index(row.gpu) for row in runs.rows])
        self.column = np.array([list(KEYS).index(key) for key, _, _ in factors])
        self.scales = np.array([[name in names for _, names, _ in factors] for name in starts], float)
        self.widths = np.array([width for _, _, width in factors])
        self.start = np.array([list(gpu.parameters.values()) for gpu in starts.values()], float)
        self.low, self.high = np.array([(key.low, key.high) for key in KEYS.values()]).T
        self._last = None

    def values(self, x):
        """[cards, keys] values, and the slopes of their logarithms to the factors'. A value bends away from its bounds,
        since a solver would stall at a corner."""
        by_key = self.column[:, None] == np.arange(len(KEYS))
        with np.errstate(divide="ignore", invalid="ignore"):
            free = np.log(self.start) + (self.scales * x) @ by_key
            above, below = SHARPNESS * (free - np.log(self.high)), SHARPNESS * (np.log(self.low) - free)
            bent = np.exp(free + (np.logaddexp(0, below) - np.logaddexp(0, above)) / SHARPNESS)
        is_fitted = (self.scales @ by_key > 0) & (self.start > 0)
        return np.where(is_fitted, bent, self.start), np.where(is_fitted, 1 - expit(above) - expit(below), 0)

    def gpus(self, x, source="fitted"):
        fitted = {}
        for (name, start), values, scaled in zip(self.starts.items(), self.values(x)[0], self.scales, strict=True):
            keys = {list(KEYS.values())[column]: values[column] for column in self.column[scaled > 0]}
            rounded = {key.name: round(v) if is_whole(key) else float(f"{v:.4g}") for key, v in keys.items()}
            fitted[name] = start.set(rounded, source)
        return fitted

    def linearize(self, x):
        """Each row's log error, and its slopes to x."""
        if self._last is None or self._last[0] != x.tobytes():
            values, bend = (by_card[self.card] for by_card in self.values(x))
            errors, slopes = self.runs.linearize(np.where(np.isnan(self.runs.settings), values, self.runs.settings))
            slopes *= bend
            self._last = x.tobytes(), np.nan_to_num(errors), slopes[:, self.column] * self.scales[self.card]
        return self._last[1:]

    @threadpool_limits.wrap(limits=1, user_api="blas")
    def solve(self, weights, x=None, steps=STEPS):
        """The x that best fits the rows, each with its weight, by reweighted Gauss-Newton steps that shrink.

        Every step is taken, even one that does not gain: the model has kinks, at which a trust region closes for good.
        """
        x, self.cost = np.zeros(len(self.factors)) if x is None else x, np.inf
        prior = 1 / self.widths**2
        for damping in np.geomspace(*DAMPING, steps):
            errors, slopes = self.linearize(x)
            root = np.sqrt(1 + (errors / SMALL_ERROR) ** 2)
            cost = weights @ (errors**2 / (root + 1)) / NOISE**2 + prior @ x**2 / 2
            if cost < self.cost:
                self.cost, best = cost, x
            weighted = slopes.T * (weights / root / NOISE**2)
            step = np.linalg.solve(weighted @ slopes + np.diag(prior * (1 + damping)), weighted @ errors + prior * x)
            x = x - np.clip(step, -LONGEST_STEP, LONGEST_STEP)
        return best
