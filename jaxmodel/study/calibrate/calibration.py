"""Fits a GPU's spec to measured launches."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike
from jaxmodel.notebook import html_table
from jaxmodel.study.calibrate import fitting
from jaxmodel.study.calibrate.cards import as_calibrated
from jaxmodel.study.calibrate.cases import Observed, lay_out, pair_with
from jaxmodel.study.calibrate.intervals import with_own_interval
from jaxmodel.study.calibrate.solver import noise_of
from jaxmodel.study.calibrate.validation import Record, Validation, compare
from jaxmodel.text import percent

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
    """
    keys = fitting.fittable(fit)
    profile, gpu = loaded(profile, gpu)
    pairing = pair_with(profile, measured)
    gpu, notes = as_calibrated(gpu, [row for _, row in pairing.pairs])
    cases = lay_out(profile, gpu, pairing, model, warm)
    before = compare(profile, gpu, pairing, cases, notes)
    files = ", ".join(dict.fromkeys(Path(row.file).name for _, row in pairing.pairs if row.file))
    data = f"{len(pairing.pairs):,} measured launches" + (f" in {files}" if files else "")
    result = fitting.fit(
        cases, gpu, keys, groups=_groups(before), folds=folds, source=f"fitted to {data}", progress=progress
    )
    start = np.log1p(before.column("error"))
    if kept_start := _why_not(start, result):
        unchanged = tuple(fitting.Parameter(p.key, p.start, p.start, None) for p in result.parameters)
        result = fitting.Fit(gpu, unchanged, noise_of(start), start, start if result.folds else None, result.folds)
    fitted = gpu if kept_start else replace(result.gpu, fitted_to=data)
    if not kept_start:
        fitted = with_own_interval(
            fitted, cases, result.residuals if result.held_out is None else result.held_out, data
        )
    after = compare(profile, fitted, pairing, cases, notes)
    for case, (kernel, outlier) in enumerate(zip(after.kernels, result.outliers.tolist(), strict=True)):
        kernel["error_before"] = before.kernels[case]["error"]
        kernel["cross_validated_error"] = None if result.held_out is None else float(np.expm1(result.held_out[case]))
        kernel["outlier"] = outlier
    return Calibration(fitted, result.parameters, before, after, result.noise, result.folds, kept_start)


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


def _groups(validation: Validation) -> list[Hashable]:
    """What cross-validation leaves out whole: workloads or, within a single one, all the launches of a kernel."""
    workloads = [kernel["workload"] for kernel in validation.kernels]
    return workloads if len(set(workloads)) > 1 else [kernel["name"] for kernel in validation.kernels]
