"""One fit of several GPUs to all their rows, in which a key has a factor that they share and one for each card.

    value(card, key) = start(card, key) x exp(shared(key) + own(card, key))

The loss is about the mean absolute error. Priors keep `own` small, so a card with few rows stays near the others.
"""

import numpy as np
from scipy.optimize import least_squares
from scipy.special import expit
from threadpoolctl import threadpool_limits

from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import is_whole

SMALL_ERROR = 0.03  # below this the loss is quadratic, and above it linear
SHARPNESS = 100  # a value starts to bend about 1% from its bound
STEPS = 15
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
    def solve(self, weights, x=None, restarts=4):
        """The x that best fits the rows, each with its weight."""

        def softened(x):
            """Residuals whose squares are the soft absolute errors, and their slopes to the errors."""
            errors = self.linearize(x)[0]
            root = np.sqrt(1 + (errors / SMALL_ERROR) ** 2)
            scale = np.sqrt(2 * weights / (root + 1)) / NOISE
            return errors * scale, scale * (root + 1) / (2 * root)

        def residuals(x):
            return np.append(softened(x)[0], x / self.widths)

        def slopes(x):
            return np.vstack([softened(x)[1][:, None] * self.linearize(x)[1], np.diag(1 / self.widths)])

        # The model has kinks, at which a trust region shrinks for good. Each restart opens it again.
        x, self.cost = np.zeros(len(self.factors)) if x is None else x, np.inf
        for _ in range(restarts):
            start, before = x, self.cost
            result = least_squares(
                lambda step, start=start: residuals(start + step),
                np.zeros(len(x)),
                lambda step, start=start: slopes(start + step),
                x_scale=self.widths * 2,
                ftol=1e-4,
                max_nfev=STEPS,
            )
            x, self.cost = start + result.x, result.cost
            if self.cost > before * (1 - 3e-4):
                break
        return x
