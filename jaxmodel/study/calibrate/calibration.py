"""Fits a GPU's spec to measured launches."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.area import area, with_area
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.energy import is_power_key
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike
from jaxmodel.notebook import html_table
from jaxmodel.study.calibrate import fitting, power_fit
from jaxmodel.study.calibrate.cards import as_calibrated
from jaxmodel.study.calibrate.cases import Observed, lay_out, pair_with
from jaxmodel.study.calibrate.intervals import with_own_interval
from jaxmodel.study.calibrate.measurements import Measurement
from jaxmodel.study.calibrate.pairing import Pairing
from jaxmodel.study.calibrate.solver import noise_of
from jaxmodel.study.calibrate.validation import Validation, validation_of
from jaxmodel.study.launches import Record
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
    pairing = pair_with(profile, measured)
    gpu, notes = as_calibrated(gpu, [row for _, row in pairing.pairs])
    cases = lay_out(profile, gpu, pairing, model, warm)
    before = validation_of(profile, gpu, pairing, cases, notes)
    fitted, times, power = gpu, fitting.Fit(gpu, (), np.nan, np.zeros(0), None, 0), None
    kept_start, timing_keys = "", [key for key in keys if not is_power_key(key)]
    power_keys = [key for key in keys if is_power_key(key)] if fit else power_fit.DEFAULT_KEYS
    if not (before.kernels and timing_keys) and not (before.power and power_keys):
        lacking = "watts" if before.kernels else "times"
        raise InputError(f"the measurements hold no {lacking}, which {first_few(keys)} would be fitted to")

    if before.kernels:
        timed = _only(pairing, lambda row: row.has_time)
        own_cases, data = lay_out(profile, gpu, timed, model, warm), _data(timed, "measured launches")
        start = np.log1p(before.column("error"))
        kept_start, times = "no timing key was to be fitted", _unchanged(times, gpu, start)
        if timing_keys:
            settings: dict[str, Any] = {"groups": _groups(before.kernels), "folds": folds, "progress": progress}
            times = fitting.fit(own_cases, gpu, timing_keys, source=f"fitted to {data}", **settings)
            kept_start = _why_not(start, times)
        if kept_start:
            times = _unchanged(times, gpu, start)
        else:
            errors = times.residuals if times.held_out is None else times.held_out
            fitted = with_own_interval(replace(times.gpu, fitted_to=data), own_cases, errors, data)
            if not math.isclose(area(fitted), area(gpu)):  # the die is no larger for a bandwidth that was fitted
                fitted = with_area(fitted, area(gpu), gpu.sources["area.scale"])

    parameters = times.parameters
    if before.power and power_keys:
        metered = _only(pairing, lambda row: row.watts is not None)
        own_cases = lay_out(profile, fitted, metered, model, warm)
        start = np.log1p([row["watts_error"] for row in validation_of(profile, fitted, metered, own_cases, []).power])
        watts, source = (
            np.array([row.watts for _, row in metered.pairs]),
            f"fitted to {_data(metered, 'measured watts')}",
        )
        result = power_fit.fit_power(own_cases, watts, fitted, power_keys, _groups(before.power), folds, source)
        if reason := _why_not(start, result):
            result = _unchanged(result, fitted, start)
        fitted, parameters = result.gpu, parameters + result.parameters
        power = {"mape_before": before.watts_mape, "mape": _mape(result.residuals), "kept_start": reason or None}
        power["cross_validated_mape"] = None if result.held_out is None else _mape(result.held_out)

    after = validation_of(profile, fitted, pairing, cases, notes)
    for case, (kernel, outlier) in enumerate(zip(after.kernels, times.outliers.tolist(), strict=True)):
        kernel["error_before"] = before.kernels[case]["error"]
        kernel["cross_validated_error"] = None if times.held_out is None else float(np.expm1(times.held_out[case]))
        kernel["outlier"] = outlier
    return Calibration(fitted, parameters, before, after, times.noise, times.folds, kept_start, power)


def _only(pairing: Pairing, is_wanted: Callable[[Measurement], bool]) -> Pairing:
    return Pairing([(index, row) for index, row in pairing.pairs if is_wanted(row)], [], [])


def _data(pairing: Pairing, what: str) -> str:
    files = ", ".join(dict.fromkeys(Path(row.file).name for _, row in pairing.pairs if row.file))
    return f"{len(pairing.pairs):,} {what}" + (f" in {files}" if files else "")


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
