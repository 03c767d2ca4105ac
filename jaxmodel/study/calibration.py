"""Fits a GPU's spec to measured launches."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.specs import gpu as load_gpu
from jaxmodel.notebook import html_table
from jaxmodel.study import fitting
from jaxmodel.study.cases import Observed, lay_out, pair_with, settings_of
from jaxmodel.study.pairing import Pairing
from jaxmodel.study.validation import Record, Validation, compare
from jaxmodel.text import percent

if TYPE_CHECKING:
    from jaxmodel.profiles import Profile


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
    profile: "Profile",
    gpu: Gpu | str,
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
    gpu, keys = load_gpu(gpu), fitting.fittable(fit)
    pairing = pair_with(profile, measured)
    gpu = _as_measured(gpu, pairing)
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


def _as_measured(gpu: Gpu, pairing: Pairing) -> Gpu:
    """A profiler's count of SMs is the card's, which may differ from that of the spec that the fit starts from."""
    counts = [settings_of(row, gpu).get("sms") if row.profiled else None for _, row in pairing.pairs]
    most = None if None in counts else max(counts)  # type: ignore[type-var]
    return gpu if most in (None, gpu["sms"]) else gpu.set({"sms": most}, "Nsight Compute on the card")


def _groups(validation: Validation) -> list[Hashable]:
    """What cross-validation leaves out whole: workloads or, within a single one, all the launches of a kernel."""
    workloads = [kernel["workload"] for kernel in validation.kernels]
    return workloads if len(set(workloads)) > 1 else [kernel["name"] for kernel in validation.kernels]
