"""The best buildable design within budgets of area and power."""

import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pyarrow as pa
from jax import Array

from jaxmodel.compiled.conventions import own_conventions
from jaxmodel.errors import InputError
from jaxmodel.hardware.area import area
from jaxmodel.hardware.buildable import corrections, ladder, rounded
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike, predict
from jaxmodel.model.prediction import Prediction
from jaxmodel.study.comparison import compare
from jaxmodel.study.explore.axes import Axis, Columns, Derive, parse_axes, with_derived
from jaxmodel.study.explore.cautions import Cautions
from jaxmodel.study.explore.designs import at_positions
from jaxmodel.study.explore.evaluate import Study
from jaxmodel.study.explore.objective import Weights, kernel_weights, shares_of_cost
from jaxmodel.study.explore.results import design_columns, rows
from jaxmodel.study.explore.search import CANDIDATES, Judged, Search
from jaxmodel.text import first_few

Figure = Callable[[Prediction, Gpu], Any]  # one number, from a design and its prediction for every kernel

# The powers of time and of energy in each objective.
OBJECTIVES = {"time": (1, 0), "energy": (0, 1), "edp": (1, 1)}
AREA_PRICE = 1e-3  # in the score, for the largest design: of two that are equally good, the smaller wins
_USERS_PAIRS = 2**10  # of designs and kernels, in one call of a user's functions

log = logging.getLogger("jaxmodel")


def optimize(
    profile: ProfileLike,
    gpu: GpuLike,
    vary: Mapping[str, Any],
    max_area: float = math.inf,
    *,
    max_power: float = math.inf,
    minimize: str | Figure = "time",
    constraints: Sequence[Figure] = (),
    derive: Derive | None = None,
    weights: Weights = None,
    geomean: bool = False,
    starts: int = 8,
    seed: int = 0,
    model: ModelLike = "default",
    warm: bool = False,
    on_tried: Callable[[pa.Table], object] | None = None,
) -> pa.Table:
    """The best buildable design, as one row with the columns of `sweep` and the interval of its `speedup`.

    `apply_design` makes the row a `Gpu`.

    Args:
        profile, gpu, model, warm: As for `predict`. The keys that are not varied stay those of `gpu`.
        vary: For each key to choose, `(low, high)`, some values, or the text of `--vary`.
        max_area: In mm2.
        max_power: For the kernels' mean watts. To hold every kernel to a limit by its clock, set `power.limit`.
        minimize: "time", "energy", their product "edp", or a JAX function of a design's `Prediction` and `Gpu`.
        constraints: More such functions, each of which must be at most 0.
        derive: For keys that follow from the others, a function of the design's `Gpu`.
        weights, geomean: How the kernels count towards time and energy, as for `sweep`.
        starts, seed: The descents that the search begins with, and its random numbers.
        on_tried: Called with the rows of each batch of designs that the search tries.
    """
    if not callable(minimize) and minimize not in OBJECTIVES:
        raise InputError(f"cannot minimize {minimize!r}: choose one of {', '.join(OBJECTIVES)}, or pass a function")
    if not max_power > 0:
        raise InputError(f"--max-power is {max_power:g}; it must be above 0")
    profile, gpu = loaded(profile, gpu)
    study = Study(profile, gpu, kernel_weights(profile, weights), model, warm, geomean, designs=2 * CANDIDATES)
    space = _Space(gpu, [axis.sorted() for axis in parse_axes(gpu, vary, ranges=True)], derive)
    smallest, largest = space.area(np.repeat([[0.0], [1.0]], len(space.axes), axis=1))
    if not smallest <= max_area:
        raise InputError(
            f"the smallest design in these ranges takes an estimated {smallest:,.1f} mm2, over --max-area "
            f"{max_area:g}; raise it, or lower the ranges"
        )
    own = study.evaluate_own(list(space.designs(np.zeros((1, len(space.axes))))))
    users = _UsersFigures(study, minimize if callable(minimize) else None, constraints)
    budget = min(max_area, max(largest, 1))

    def judge(points: np.ndarray) -> Judged:
        designs = space.designs(points)
        outputs, areas = study.evaluate(designs), space.area(points)
        if on_tried:
            on_tried(rows(study, designs, outputs, own))
        users_score, excesses = users(designs)
        time_power, energy_power = (0, 0) if callable(minimize) else OBJECTIVES[minimize]
        scores = users_score + time_power * np.log(outputs["cost"]) + energy_power * np.log(outputs["energy_cost"])
        budgets = [areas / max_area - 1, outputs["mean_watts"] / max_power - 1]
        return Judged(points, scores + AREA_PRICE * areas / budget, np.column_stack([*budgets, *excesses]))

    best = Search(judge, space.area, max_area, len(space.axes), seed).run(max(starts, 1))
    design = space.designs(best.points)
    outputs = study.evaluate(design)
    if not best.is_allowed[0]:
        raise InputError(_why_none(best, float(outputs["mean_watts"][0]), max_power))
    table = rows(study, space.without_unchanged(design), outputs, own)
    if callable(minimize):
        table = table.append_column("objective", pa.array(users.values(design)[0]))
    Cautions(gpu).see(design, outputs).log("the best design")
    if free := [] if derive or users.functions else space.free_keys():
        log.warning(f"no area or power is charged for {first_few(free)}, so nothing holds the search back there")
    return _with_interval(table, study, minimize, own, outputs)


def apply_design(gpu: Gpu, table: pa.Table, row: int = 0, source: str = "chosen by optimize") -> Gpu:
    """`gpu`, changed to the design in a row of `optimize` or `sweep`."""
    design = design_columns(table.slice(row, 1))
    return gpu.set({name: float(values[0]) for name, values in design.items() if name in gpu.parameters}, source)


class _Space:
    """Designs as points of a unit cube, with an axis for each entry of `vary`."""

    def __init__(self, gpu: Gpu, axes: list[Axis], derive: Derive | None) -> None:
        self.gpu, self.axes, self.derive = gpu, axes, derive
        self.varied = [name for axis in axes for name in axis.values]

    def designs(self, points: np.ndarray) -> Columns:
        designs = at_positions(self.axes, points)
        for axis in self.axes:
            for name, ends in axis.values.items():
                if axis.is_range and not ladder(KEYS[name]):
                    designs[name] = rounded(KEYS[name], designs[name]).clip(*ends)
        designs = with_derived(self.gpu, designs, self.derive)
        corrected = corrections(self.gpu.set(designs), designs)
        return designs | {name: np.broadcast_to(values, len(points)) for name, values in corrected.items()}

    def area(self, points: np.ndarray) -> np.ndarray:
        return np.broadcast_to(area(self.gpu.set(self.designs(points))), len(points))

    def without_unchanged(self, design: Columns) -> Columns:
        """Less the keys that only a rule could have changed, and did not."""
        asked = {*self.varied, *map(str.lower, self.derive or ())}
        return {name: values for name, values in design.items() if name in asked or values[0] != self.gpu[name]}

    def free_keys(self) -> list[str]:
        """Those that are amounts, and cost nothing. A clock costs power, and shared memory comes out of L1."""
        smallest, *largest = self.area(np.vstack([np.zeros(len(self.axes)), np.eye(len(self.axes))]))
        paid_for = {"clock", "power.limit", "shared.max_size", "shared.carveout"}
        free = [
            a for a, size in zip(self.axes, largest, strict=True) if size == smallest and not paid_for & {*a.values}
        ]
        return [name for axis in free for name in axis.values if not KEYS[name].choices]


class _UsersFigures:
    """A user's objective and constraints, each divided by its typical size so that they weigh alike."""

    def __init__(self, study: Study, objective: Figure | None, constraints: Sequence[Figure]) -> None:
        self.study, self.has_objective = study, objective is not None
        self.functions = (*([objective] if objective else []), *constraints)
        self._typical = np.zeros(0)
        self._figures = jax.jit(jax.vmap(self._of_one, out_axes=1))

    def values(self, designs: Columns) -> np.ndarray:
        """[functions, designs], from batches of one size."""
        count, width = max(map(len, designs.values())), max(_USERS_PAIRS // len(self.study.profile), 1)
        batches = (np.arange(start, start + width) for start in range(0, count, width))
        with own_conventions():
            results = [
                self._figures({name: np.float32(values).take(batch, mode="clip") for name, values in designs.items()})
                for batch in batches
            ]
        return np.concatenate(results, axis=1, dtype=np.float64)[:, :count]

    def _of_one(self, design: dict[str, Array]) -> Array:
        study = self.study
        gpu = study.gpu.set(design)
        prediction = predict(study.profile, gpu, model=study.model, warm=study.warm)
        figures = [jnp.asarray(function(prediction, gpu), float) for function in self.functions]
        if any(figure.size != 1 for figure in figures):
            raise InputError("an objective or a constraint must give one number, as prediction.seconds.sum() does")
        return jnp.stack([figure.reshape(()) for figure in figures])

    def __call__(self, designs: Columns) -> tuple[np.ndarray | float, list[np.ndarray]]:
        """The score, and the excesses."""
        if not self.functions:
            return 0.0, []
        values = self.values(designs)
        if not self._typical.size:
            medians = np.ma.median(abs(np.ma.masked_invalid(values)), axis=1).filled(1)
            self._typical = np.where(medians > 0, medians, 1)[:, None]
        scaled = list(values / self._typical)
        return (scaled[0], scaled[1:]) if self.has_objective else (0.0, scaled)


def _why_none(nearest: Judged, watts: float, max_power: float) -> str:
    if not math.isfinite(watts):
        return "no design was found within the budget on which every kernel can launch; widen --vary"
    if watts > max_power:
        return (
            f"no design was found within --max-power {max_power:g}: the nearest draws {watts:,.0f} W; "
            "raise it, or let --vary lower the clock or the SMs"
        )
    if not np.isfinite(nearest.scores[0]):
        return "the objective is not finite on any design that was tried"
    return "no design was found that meets the constraints; loosen them, or widen the ranges"


def _with_interval(table: pa.Table, study: Study, minimize: str | Figure, own: Columns, best: Columns) -> pa.Table:
    """Adds `speedup_low` and `speedup_high`, and says if the lead over the GPU as given is within the model's error."""
    errors = {"speedup": math.nan, "energy_gain": math.nan}
    if np.isfinite(own["cost"][0]):
        design = apply_design(study.gpu, table)
        kernels = compare(study.profile, study.gpu, design, model=study.model, warm=study.warm).kernels
        for gain, figure in (("speedup", "seconds"), ("energy_gain", "joules")):
            shares = shares_of_cost(np.array([k["after"][figure] for k in kernels]), study.weights, study.geomean)
            errors[gain] = shares @ np.log([k[f"{gain}_high"] / k[gain] for k in kernels])
    if not callable(minimize):
        powers = np.array(OBJECTIVES[minimize])
        lead = powers @ np.log([own[cost][0] / best[cost][0] for cost in ("cost", "energy_cost")])
        if abs(lead) < (error := powers @ [*errors.values()]):
            log.warning(
                f"the best design's lead in {minimize} over {study.gpu.name}, {math.expm1(lead):+.1%}, is smaller than "
                f"the model's error, {math.expm1(error):.1%}: it cannot tell which of the two is better"
            )
    speedup, place = own["cost"][0] / best["cost"][0], table.column_names.index("speedup") + 1
    for name, sign in (("speedup_high", 1), ("speedup_low", -1)):
        table = table.add_column(
            place, name, pa.array([speedup * math.exp(sign * errors["speedup"])], from_pandas=True)
        )
    return table
