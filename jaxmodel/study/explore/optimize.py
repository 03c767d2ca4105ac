"""The fastest design within an area budget.

Designs are points of a unit cube, one axis for each entry of `vary`. Area never falls along an axis.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.hardware.area import area
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike
from jaxmodel.study.explore.axes import Axis, parse_axes
from jaxmodel.study.explore.designs import at_positions
from jaxmodel.study.explore.evaluate import Study
from jaxmodel.study.explore.objective import Weights, kernel_weights, shares_of_cost
from jaxmodel.study.explore.results import design_columns, rows

CANDIDATES = 1024  # designs tried in a round
ROUNDS = 16
DESCENT_STEPS = 20
BISECTIONS = 24
AREA_PRICE = 1e-3  # in log time, for the whole budget: of two designs that are equally fast, the smaller wins


def optimize(
    profile: ProfileLike,
    gpu: GpuLike,
    vary: Mapping[str, Any],
    max_area: float,
    *,
    weights: Weights = None,
    geomean: bool = False,
    starts: int = 8,
    seed: int = 0,
    model: ModelLike = "default",
    warm: bool = False,
) -> pa.Table:
    """The fastest buildable design of at most `max_area` mm2, as one row with the columns of `sweep`.

    `vary` maps keys to `(low, high)`, or to the text of `--vary`. The best of some random designs start gradient
    descents, rounded to buildable values. Their best are then improved by trying designs around them, since the
    steps that whole waves and blocks put in the time are invisible to a slope. `apply_design` makes the row a `Gpu`.
    """
    profile, gpu = loaded(profile, gpu)
    starts = max(starts, 1)
    study = Study(profile, gpu, kernel_weights(profile, weights), model, warm, geomean, designs=2 * CANDIDATES)
    search = _Search(study, [axis.sorted() for axis in parse_axes(gpu, vary, ranges=True)], max_area, seed)
    points, scores = search.best(search.first_candidates(), starts)
    if not np.isfinite(scores[0]):
        raise InputError("no design was found within the budget on which every kernel can launch; widen --vary")
    points, _ = search.best(np.vstack([points, search.descend(points[np.isfinite(scores)])]), 2 * ROUNDS)
    for round_ in range(ROUNDS):
        points, _ = search.best(np.vstack([points, search.neighbours(points)]), max(2 * (ROUNDS - 1 - round_), 1))
    design = at_positions(search.axes, search.trimmed(points[0]))
    return rows(study, design, study.evaluate(design), study.evaluate_own(list(design)))


def apply_design(gpu: Gpu, table: pa.Table, row: int = 0, source: str = "chosen by optimize") -> Gpu:
    """`gpu`, changed to the design in a row of `optimize` or `sweep`."""
    design = design_columns(table.slice(row, 1))
    return gpu.set({name: float(values[0]) for name, values in design.items() if name in gpu.parameters}, source)


class _Search:
    def __init__(self, study: Study, axes: list[Axis], budget: float, seed: int) -> None:
        self.study, self.axes, self.budget = study, axes, budget
        self.random = np.random.default_rng(seed)
        smallest, *largest = self.area(np.vstack([np.zeros(len(axes)), np.eye(len(axes))]))
        if not smallest <= budget:
            raise InputError(
                f"the smallest design in these ranges takes an estimated {smallest:,.1f} mm2, over --max-area "
                f"{budget:g}; raise it, or lower the ranges"
            )
        self.takes_area = np.array(largest) > smallest
        self.budget = min(budget, self.area(np.ones((1, len(axes))))[0])

    def area(self, points: np.ndarray) -> np.ndarray:
        return np.broadcast_to(area(self.study.gpu.set(at_positions(self.axes, points))), len(points))

    def scores(self, points: np.ndarray) -> np.ndarray:
        """Lower is better; infinite for a design that is too large or on which a kernel cannot launch."""
        seconds = self.study.evaluate(at_positions(self.axes, points))["cost"].astype(np.float64)
        areas = self.area(points)
        allowed = (areas <= self.budget) & np.isfinite(seconds)
        return np.where(allowed, np.log(seconds) + AREA_PRICE * areas / max(self.budget, 1), np.inf)

    def best(self, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The best points that differ in score, best first."""
        scores, index = np.unique(self.scores(points), return_index=True)
        return points[index[:count]], scores[:count]

    def spend(self, points: np.ndarray, direction: np.ndarray) -> np.ndarray:
        """Move each point along its direction, forwards or back, to the largest design within the budget."""
        direction = direction * self.takes_area
        low, high = np.full((len(points), 1), -1.0), np.ones((len(points), 1))
        for _ in range(BISECTIONS):
            middle = (low + high) / 2
            fits = self.area((points + middle * direction).clip(0, 1))[:, None] <= self.budget
            low, high = np.where(fits, middle, low), np.where(fits, high, middle)
        return (points + low * direction).clip(0, 1)

    def first_candidates(self) -> np.ndarray:
        points = self.random.random((2 * CANDIDATES, len(self.axes)))
        return self.spend(points, np.ones_like(points))

    def descend(self, points: np.ndarray) -> np.ndarray:
        """Every point on the paths of projected gradient descents, all taken at once, in shrinking steps.

        With g the gradient of log time and a that of area, a step follows -(g - a (g.a) / (a.a)).
        """
        path = []
        for step in np.geomspace(0.2, 0.005, DESCENT_STEPS):
            g, a = self.gradients(points)
            direction = np.zeros_like(points)
            for _ in range(2):  # the second time, without the axes that would leave the cube
                free = ~((points <= 0) & (direction < 0) | (points >= 1) & (direction > 0))
                price = -np.sum(free * g * a, 1, keepdims=True) / (np.sum(free * a * a, 1, keepdims=True) + 1e-30)
                direction = -(g + np.maximum(price, 0) * a) * free
            moved = (points + step * direction / (abs(direction).max(1, keepdims=True) + 1e-30)).clip(0, 1)
            path.append(points := self.spend(moved, np.ones_like(moved)))
        return np.vstack(path)

    def gradients(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of log cost and of area, along the axes of the cube, at the buildable design of each point."""
        study, designs = self.study, at_positions(self.axes, points)
        by_key = []
        for values in zip(*designs.values(), strict=True):
            seconds, slopes = study.slopes(dict(zip(designs, values, strict=True)))
            by_key.append(shares_of_cost(seconds, study.weights, study.geomean) @ slopes)
        spans = [{name: np.ptp(values) for name, values in axis.values.items()} for axis in self.axes]
        of_cost = np.array(by_key) @ np.array([[span.get(name, 0) for span in spans] for name in KEYS])
        further = [designs | {name: designs[name] + span[name] for name in span} for span in spans]
        of_area = np.transpose([area(study.gpu.set(moved)) - self.area(points) for moved in further])
        return np.nan_to_num(of_cost), of_area

    def neighbours(self, points: np.ndarray) -> np.ndarray:
        """Move a few axes by a little or a lot; then, for most, let one other axis or all settle the budget."""
        random, shape = self.random, (CANDIDATES - len(points), len(self.axes))
        moved = random.random(shape) < random.uniform(1 / shape[1], 1, (shape[0], 1)) ** 2
        moved[np.arange(shape[0]), random.integers(shape[1], size=shape[0])] = True
        sizes = 10 ** random.uniform(-2.5, -0.3, shape)
        near = (random.choice(points, shape[0]) + moved * sizes * random.normal(size=shape)).clip(0, 1)
        one_axis = np.eye(shape[1])[random.integers(shape[1], size=shape[0])]
        kind = random.random((shape[0], 1))
        near = self.spend(near, np.where(kind < 0.6, one_axis, kind < 0.8))
        too_large = self.area(near)[:, None] > self.budget
        return self.spend(near, np.broadcast_to(too_large, shape))

    def trimmed(self, point: np.ndarray) -> np.ndarray:
        """Give back, an axis at a time, the area that buys no time. The result is one row."""
        for axis in np.flatnonzero(self.takes_area):
            line = np.tile(point, (65, 1))
            line[:, axis] *= np.linspace(1, 0, len(line))
            point = line[np.argmin(self.scores(line))]
        return point[None]
