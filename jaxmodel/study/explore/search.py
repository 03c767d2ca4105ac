"""A search of the unit cube for the least of a stepped function, within an area budget and other constraints.

Area is quick to work out and never falls along an axis, so candidates are moved onto the budget before they are judged.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog

CANDIDATES = 1024  # designs tried in a round
ROUNDS = 32
DESCENT_STEPS = 10
BISECTIONS = 16
FEWEST_PARENTS = 8
_LINE = 65  # points along an axis


class Judged(NamedTuple):
    """A row for each point."""

    points: np.ndarray
    scores: np.ndarray  # lower is better, by about the relative change; NaN if a kernel cannot launch
    excesses: np.ndarray  # [points, constraints] each must be at most 0

    @property
    def is_allowed(self) -> np.ndarray:
        return np.isfinite(self.scores) & (self.excesses <= 0).all(axis=1)

    def best(self, count: int) -> "Judged":
        """Those that differ, best first. Points that are not allowed follow, by how far they are from it."""
        beyond = np.nan_to_num(np.maximum(self.excesses, 0).sum(axis=1) + 0 * self.scores, nan=np.inf)
        _, index = np.unique(np.stack([beyond, np.nan_to_num(self.scores)], axis=1), axis=0, return_index=True)
        return Judged(*(figure[index[:count]] for figure in self))

    def plus(self, other: "Judged") -> "Judged":
        return Judged(*map(np.concatenate, zip(self, other, strict=True)))


class Search:
    def __init__(
        self,
        judge: Callable[[np.ndarray], Judged],
        area: Callable[[np.ndarray], np.ndarray],
        budget: float,
        axes: int,
        seed: int,
    ) -> None:
        self.judge, self.area, self.budget, self.axes = judge, area, budget, axes
        self.random = np.random.default_rng(seed)
        smallest, *largest = area(np.vstack([np.zeros(axes), np.eye(axes)]))
        self.takes_area = np.array(largest) > smallest

    def run(self, starts: int) -> Judged:
        """The best point found, which may not be allowed."""
        points = self.random.random((2 * CANDIDATES, self.axes))
        points[:2] = [[0], [1]]
        # Under a power cap, the best design may leave area unused.
        on_budget = (np.arange(len(points)) % 2 == 1) | (self.area(points) > self.budget)
        first = self.judge(self.spend(points, np.broadcast_to(on_budget[:, None], points.shape)))
        parents = first.plus(self.descend(first.best(starts))).best(4 * ROUNDS)
        for round_ in range(ROUNDS):
            children = self.judge(self.neighbours(parents.points))
            parents = parents.plus(children).best(max(4 * (ROUNDS - 1 - round_), FEWEST_PARENTS))
        return self.along_axes(parents.best(1))

    def spend(self, points: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Move each point along its direction, forwards or back, to the largest design within the budget."""
        direction = direction * self.takes_area
        low, high = np.full((len(points), 1), -1.0), np.full((len(points), 1), float(np.isfinite(self.budget)))
        for _ in range(BISECTIONS if np.isfinite(self.budget) else 0):
            middle = (low + high) / 2
            fits = self.area((points + middle * direction).clip(0, 1))[:, None] <= self.budget
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
        return (points + low * direction).clip(0, 1) if np.isfinite(self.budget) else points

    def within_budget(self, points: np.ndarray) -> np.ndarray:
        return self.spend(points, np.broadcast_to(self.area(points)[:, None] > self.budget, points.shape))

    def descend(self, starts: Judged) -> Judged:
        """Every point on the paths of descents, all taken at once, in shrinking steps.

        Slopes are taken across the whole step, so they see through the stairs that waves and rounding make. The step
        is the best within its size if the score and the constraints were linear.
        """
        path = here = starts
        for size in np.geomspace(0.3, 0.02, DESCENT_STEPS):
            ends = (here.points[:, None, None] + size * np.array([[[-1]], [[1]]]) * np.eye(self.axes)).clip(0, 1)
            tried = self.judge(ends.reshape(-1, self.axes))
            figures = np.column_stack([tried.scores, tried.excesses]).reshape(*ends.shape[:3], -1)
            spans = np.einsum("sii->si", ends[:, 1] - ends[:, 0])
            slopes = np.nan_to_num((figures[:, 1] - figures[:, 0]) / spans[..., None])
            steps = [_best_step(*each, size) for each in zip(here.points, here.excesses, slopes, strict=True)]
            here = self.judge(self.within_budget((here.points + steps).clip(0, 1)))
            path = path.plus(tried).plus(here)
        return path

    def neighbours(self, parents: np.ndarray) -> np.ndarray:
        """Move a few axes by a little or a lot, or by the difference of two parents, which follows a constraint's
        edge. Then, for most, let one other axis or all settle the area's budget."""
        random, shape = self.random, (CANDIDATES, self.axes)
        moved = random.random(shape) < random.uniform(1 / self.axes, 1, (CANDIDATES, 1)) ** 2
        moved[np.arange(CANDIDATES), random.integers(self.axes, size=CANDIDATES)] = True
        jumps = moved * 10 ** random.uniform(-2.5, -0.3, shape) * random.normal(size=shape)
        one, another, parent = random.choice(parents, (3, CANDIDATES))
        along_edge = random.uniform(0.3, 1.5, (CANDIDATES, 1)) * (one - another) + jumps / 10
        near = (parent + np.where(random.random((CANDIDATES, 1)) < 0.3, along_edge, jumps)).clip(0, 1)
        one_axis = np.eye(self.axes)[random.integers(self.axes, size=CANDIDATES)]
        kind = random.random((CANDIDATES, 1))
        return self.within_budget(self.spend(near, np.where(kind < 0.45, one_axis, kind < 0.6)))

    def along_axes(self, best: Judged) -> Judged:
        """Try the whole of each axis in turn. That also gives back the area that buys nothing."""
        for axis in range(self.axes):
            line = np.tile(best.points, (2 * _LINE, 1))
            line[:, axis] = np.outer([1, best.points[0, axis]], np.linspace(0, 1, _LINE)).ravel()
            best = best.plus(self.judge(line)).best(1)
        return best


def _best_step(point: np.ndarray, excesses: np.ndarray, slopes: np.ndarray, size: float) -> np.ndarray:
    """`slopes` is [axes, 1 + constraints]. If no step meets the constraints, it only comes nearer to them."""
    bounds = np.stack([np.maximum(-size, -point), np.minimum(size, 1 - point)], axis=1)
    step = linprog(slopes[:, 0], slopes[:, 1:].T, -np.nan_to_num(excesses), bounds=bounds).x
    return np.where(slopes[:, 1:] @ (excesses > 0) > 0, *bounds.T) if step is None else step
