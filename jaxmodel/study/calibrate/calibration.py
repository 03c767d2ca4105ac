"""Fits a GPU's spec to measured launches."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxmodel.hardware.gpu import SET_BY_USER, Gpu
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.notebook import html_table
from jaxmodel.study.calibrate import fitting
from jaxmodel.study.calibrate.cases import Observed, lay_out, pair_with, settings_of
from jaxmodel.study.calibrate.measurements import card_of
from jaxmodel.study.calibrate.pairing import Pairing
from jaxmodel.study.calibrate.validation import Record, Validation, compare
from jaxmodel.text import percent

if TYPE_CHECKING:
    pass


@dataclass(frozen=True)
class Calibration:
    """`gpu` is the fitted GPU: give it to `jaxmodel.write_spec`, or predict with it."""

    gpu: Gpu
    parameters: tuple[fitting.Parameter, ...]
    before: Validation
    after: Validation  # its rows also hold `error_before`, `cross_validated_error` and `outlier`
    noise: float
    folds: int  # 0 if there was nothing to leave out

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
    model: str = "default",
    warm: bool | None = None,
    folds: int = 5,
    progress: Callable[[int, int], None] | None = None,
) -> Calibration:
    """Fit the keys in `fit` to measurements, starting from `gpu`. `measured` and `warm` are as for `validate`.

    By default it fits every key that only measurement can tell. Those that the data do not determine stay put.
    """
    keys = fitting.fittable(fit)
    profile, gpu = loaded(profile, gpu)
    pairing = pair_with(profile, measured)
    gpu = _as_measured(gpu, pairing, keys)
    cases = lay_out(profile, gpu, pairing, model, warm)
    before = compare(profile, gpu, pairing, cases)
    files = ", ".join(dict.fromkeys(Path(row.file).name for _, row in pairing.pairs if row.file))
    data = f"{len(pairing.pairs):,} measured launches" + (f" in {files}" if files else "")
    result = fitting.fit(
        cases, gpu, keys, groups=_groups(before), folds=folds, source=f"fitted to {data}", progress=progress
    )
    fitted = replace(result.gpu, fitted_to=data) if any(p.determined for p in result.parameters) else result.gpu
    after = compare(profile, fitted, pairing, cases)
    for case, (kernel, outlier) in enumerate(zip(after.kernels, result.outliers.tolist(), strict=True)):
        kernel["error_before"] = before.kernels[case]["error"]
        kernel["cross_validated_error"] = None if result.held_out is None else float(np.expm1(result.held_out[case]))
        kernel["outlier"] = outlier
    return Calibration(fitted, result.parameters, before, after, result.noise, result.folds)


def _as_measured(gpu: Gpu, pairing: Pairing, fitted: Sequence[str]) -> Gpu:
    """What a profiler states of the card, which may differ from the spec that the fit starts from."""
    rows = [row for _, row in pairing.pairs]
    stated = {}
    if card := card_of(rows):
        gpu = replace(gpu, description=card)
        stated = {
            key: value
            for key, value in rows[0].card_figures.items()
            if key not in fitted and gpu.sources[key] != SET_BY_USER and not math.isclose(value, gpu[key], rel_tol=0.01)
        }
    counts = [settings_of(row, gpu).get("sms", 0) if row.profiled else 0 for row in rows]
    if all(counts) and max(counts) != gpu["sms"]:
        stated["sms"] = max(counts)
    return gpu.set(stated, "Nsight Compute on the card")


def _groups(validation: Validation) -> list[Hashable]:
    """What cross-validation leaves out whole: workloads or, within a single one, all the launches of a kernel."""
    workloads = [kernel["workload"] for kernel in validation.kernels]
    return workloads if len(set(workloads)) > 1 else [kernel["name"] for kernel in validation.kernels]
