"""Fits a GPU's spec to measured launches."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.area import area, with_area
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.energy import is_power_key
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike, chosen_model
from jaxmodel.notebook import html_table
from jaxmodel.study.calibrate import fitting, power_fit
from jaxmodel.study.calibrate.cards import as_calibrated
from jaxmodel.study.calibrate.intervals import with_own_interval
from jaxmodel.study.calibrate.paired import MOST_CASES, Observed, Paired, pair_with
from jaxmodel.study.calibrate.solver import noise_of
from jaxmodel.study.calibrate.validation import Validation, validation_of
from jaxmodel.study.launches import Record, largest
from jaxmodel.text import first_few, percent

_NEGLIGIBLE = 5e-4  # a change of the mean error that is lost in printing it


@dataclass(frozen=True)
class Calibration:
    """`gpu` is the fitted GPU: give it to `jaxmodel.write_spec`, or predict with it."""

    gpu: Gpu
    parameters: tuple[fitting.Parameter, ...]
    before: Validation
    after: Validation  # its rows also hold `error_before`, `cross_validated_error` and `outlier`
    noise: float
    folds: int  # 0 if there was nothing to leave out
    kept_start: str  # why the fit was no better than its start, which `gpu` then is; otherwise empty
    power: Record | None = None  # if watts were fitted: `mape_before`, `mape`, `cross_validated_mape`, `kept_start`

    @property
    def mape(self) -> float:
        """The mean error on the measurements that were fitted."""
        return self.after.mape

    @property
    def cross_validated_mape(self) -> float | None:
        """The mean error on workloads that were left out of the fit: what to expect of other kernels."""
        return float(np.abs(self.after.column("cross_validated_error")).mean()) if self.folds else None

    def to_dict(self) -> Record:
        return {
            **self.after.to_dict(),
            "mape_before": self.before.mape,
            "cross_validated_mape": self.cross_validated_mape,
            "kept_start": self.kept_start or None,
            **({"power_fit": self.power} if self.power else {}),
            "folds": self.folds,
            "noise": self.noise,
            "parameters": {p.key: p.value for p in self.parameters},
            "fit": [asdict(p) | {"determined": p.determined} for p in self.parameters],
            "undetermined": [p.key for p in self.parameters if not p.determined],
        }

    def _caption(self) -> str:
        errors = (percent(mape, 1) for mape in (self.before.mape, self.mape, self.cross_validated_mape))
        return "mean error {} before, {} after, {} cross-validated".format(*errors)

    def __repr__(self) -> str:
        return f"<Calibration of {self.gpu.name}: {self._caption()}>"

    def _repr_html_(self) -> str:
        names = ("key", "start", "value", "uncertainty")
        return html_table({name: [getattr(p, name) for p in self.parameters] for name in names}, self._caption())


def calibrate(
    profile: ProfileLike,
    gpu: GpuLike,
    measured: Observed,
    fit: Sequence[str] | None = None,
    *,
    model: ModelLike = "default",
    warm: bool | None = None,
    folds: int = 5,
    progress: Callable[[int, int], None] | None = None,
) -> Calibration:
    """Fit the keys in `fit` to measurements, starting from `gpu`. `measured` and `warm` are as for `validate`.

    By default it fits every key that only measurement can tell. Those that the data do not determine stay put, and
    so do all if the fit is no better than its start. The result has the card's clock and figures as they were measured.
    Times fit the timing keys, and then watts the power keys.
    """
    keys = fitting.fittable(fit)
    profile, gpu = loaded(profile, gpu)
    paired = Paired(profile, pair_with(profile, measured), chosen_model(model), warm)
    gpu, notes = as_calibrated(gpu, paired.rows)
    before = validation_of(paired, gpu, notes)
    timing_keys = [key for key in keys if not is_power_key(key)]
    power_keys = [key for key in keys if is_power_key(key)] if fit else power_fit.DEFAULT_KEYS
    if not (before.kernels and timing_keys) and not (before.power and power_keys):
        lacking = "watts" if before.kernels else "times"
        raise InputError(f"the measurements hold no {lacking}, which {first_few(keys)} would be fitted to")

    start = np.log1p(before.column("error"))
    times = fitting.Fit(gpu, (), noise_of(start) if before.kernels else np.nan, start, None, 0)
    kept_start, power = "no timing key was to be fitted" * bool(before.kernels), None
    if before.kernels and timing_keys:
        timed = paired.take(place for place, row in enumerate(paired.rows) if row.has_time)
        times, kept_start = _fit_times(timed, before.kernels, gpu, timing_keys, folds, progress)
    fitted, parameters = times.gpu, times.parameters
    if before.power and power_keys:
        metered = paired.take(place for place, row in enumerate(paired.rows) if row.watts)
        watts, reason = _fit_watts(metered, fitted, power_keys, folds)
        fitted, parameters = watts.gpu, parameters + watts.parameters
        power = {"mape_before": before.watts_mape, "mape": _mape(watts.residuals), "kept_start": reason or None}
        power["cross_validated_mape"] = None if watts.held_out is None else _mape(watts.held_out)

    after = validation_of(paired, fitted, notes)
    for case, (kernel, outlier) in enumerate(zip(after.kernels, times.outliers.tolist(), strict=True)):
        kernel["error_before"] = before.kernels[case]["error"]
        kernel["cross_validated_error"] = None if times.held_out is None else float(np.expm1(times.held_out[case]))
        kernel["outlier"] = outlier
    return Calibration(fitted, parameters, before, after, times.noise, times.folds, kept_start, power)


def _fit_times(
    timed: Paired,
    before: list[Record],
    gpu: Gpu,
    keys: list[str],
    folds: int,
    progress: Callable[[int, int], None] | None,
) -> tuple[fitting.Fit, str]:
    """The fit, with an interval of its own; or the start, and why that is kept."""
    groups, data = _groups(before), _data(timed, "measured launches")
    chosen = _sample(groups)
    cases, own = timed.take(chosen).cases(gpu), [groups[place] for place in chosen]
    result = fitting.fit(cases, gpu, keys, groups=own, folds=folds, source=f"fitted to {data}", progress=progress)
    result = _on_all_rows(result, timed, groups, lambda found: found.column("error"))
    start = np.log1p([row["error"] for row in before])
    if reason := _why_not(start, result):
        return _unchanged(result, gpu, start), reason
    errors = result.residuals if result.held_out is None else result.held_out
    fitted = with_own_interval(replace(result.gpu, fitted_to=data), cases, errors[chosen], data)
    if not math.isclose(area(fitted), area(gpu)):  # the die is no larger for a bandwidth that was fitted
        fitted = with_area(fitted, area(gpu), gpu.sources["area.scale"])
    return replace(result, gpu=fitted), ""


def _fit_watts(metered: Paired, gpu: Gpu, keys: list[str], folds: int) -> tuple[fitting.Fit, str]:
    """The fit; or the start, and why that is kept."""

    def errors(found: Validation) -> np.ndarray:
        return np.array([row["watts_error"] for row in found.power])

    before = validation_of(metered, gpu)
    groups, start = _groups(before.power), np.log1p(errors(before))
    chosen, source = _sample(groups), f"fitted to {_data(metered, 'measured watts')}"
    some, own = metered.take(chosen), [groups[place] for place in chosen]
    watts = np.array([row.watts for row in some.rows])
    result = power_fit.fit_power(some.cases(gpu), watts, gpu, keys, own, folds, source)
    result = _on_all_rows(result, metered, groups, errors)
    reason = _why_not(start, result)
    return _unchanged(result, gpu, start) if reason else result, reason


def _sample(groups: list[Hashable]) -> list[int]:
    """The rows to fit: all, or of too many an equal number from each group, drawn at random."""
    drawn: Counter[Hashable] = Counter()
    turns = np.zeros(len(groups), int)
    for place in np.random.default_rng(0).permutation(len(groups)).tolist():
        turns[place] = drawn[groups[place]] = drawn[groups[place]] + 1
    return largest(-turns, MOST_CASES)


def _on_all_rows(
    result: fitting.Fit, paired: Paired, groups: list[Hashable], errors: Callable[[Validation], np.ndarray]
) -> fitting.Fit:
    """A fit to a sample, with the residuals of every row."""
    if len(result.residuals) == len(groups):
        return result
    residuals = np.log1p(errors(validation_of(paired, result.gpu)))
    held_out = residuals.copy()  # right for a group that is not in the sample
    for gpu in {id(gpu): gpu for gpu in result.unseen_by.values()}.values():
        unseen = [place for place, group in enumerate(groups) if result.unseen_by.get(group) is gpu]
        held_out[unseen] = np.log1p(errors(validation_of(paired.take(unseen), gpu)))
    return replace(result, residuals=residuals, held_out=held_out if result.folds else None)


def _data(paired: Paired, what: str) -> str:
    files = ", ".join(Path(file).name for file in dict.fromkeys(row.file for row in paired.rows) if file)
    return f"{len(paired.rows):,} {what}" + (f" in {files}" if files else "")


def _mape(residuals: np.ndarray) -> float:
    return float(np.abs(np.expm1(residuals)).mean())


def _unchanged(result: fitting.Fit, start: Gpu, residuals: np.ndarray) -> fitting.Fit:
    """A fit that keeps its start, whose residuals are given."""
    parameters = tuple(fitting.Parameter(p.key, p.start, p.start, None) for p in result.parameters)
    return fitting.Fit(
        start, parameters, noise_of(residuals), residuals, residuals if result.folds else None, result.folds
    )


def _why_not(start: np.ndarray, result: fitting.Fit) -> str:
    """Why the fit is no better than its start, whose residuals are given; empty if it is better."""

    def mean_error(residuals: np.ndarray) -> float:
        return float(np.minimum(np.abs(np.expm1(residuals)), 1).mean())  # one wild row must not decide

    before, held_out = mean_error(start), result.held_out
    if not any(parameter.determined for parameter in result.parameters):
        return "the measurements determine none of the keys"
    if (after := mean_error(result.residuals)) > before - _NEGLIGIBLE:
        return f"its mean error is {percent(after, 1)}, and the start's {percent(before, 1)}"
    # A key that only one workload shows gains nothing when that is left out, so a small loss there is allowed.
    if held_out is not None and (unseen := mean_error(held_out)) > before + (before - after) / 4:
        return (
            f"its mean error on workloads left out is {percent(unseen, 1)}, and the start's {percent(before, 1)} "
            "(--folds 0 skips this test)"
        )
    return ""


def _groups(rows: list[Record]) -> list[Hashable]:
    """What cross-validation leaves out whole: workloads or, within a single one, all the launches of a kernel."""
    workloads = [kernel["workload"] for kernel in rows]
    return workloads if len(set(workloads)) > 1 else [kernel["name"] for kernel in rows]
