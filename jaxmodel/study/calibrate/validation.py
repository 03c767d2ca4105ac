"""Predicted against measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import jax
import numpy as np

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike, chosen_model, model_name
from jaxmodel.names import folder_name
from jaxmodel.notebook import html_table
from jaxmodel.study.calibrate.cards import as_validated
from jaxmodel.study.calibrate.cases import settings_of
from jaxmodel.study.calibrate.measurements import COUNTERS
from jaxmodel.study.calibrate.paired import MOST_CASES, Observed, Paired, pair_with
from jaxmodel.study.launches import Record, identity
from jaxmodel.study.refusals import require_launch
from jaxmodel.text import counted, percent

# With less traffic than this, a counter mostly sees instruction fetches and the profiler itself.
FEWEST_SECTORS = 1000


@dataclass(frozen=True)
class Validation:
    """`kernels` has a row for each measured time that was paired. Its `error` is predicted / measured - 1.

    `power` has one for each with measured watts, and its `watts_error`. A figure of no rows is NaN.
    """

    gpu: str
    model: str
    kernels: list[Record]
    unpaired_traces: list[Record]
    unpaired_measurements: list[Record]  # with a `reason`, unless no trace has the name
    notes: list[str]  # how the card that was measured differs from the spec
    power: list[Record]

    def column(self, name: str) -> np.ndarray:
        return np.array([kernel[name] for kernel in self.kernels])

    @property
    def mape(self) -> float:
        """The mean absolute error, as a fraction."""
        return _mean(np.abs(self.column("error")))

    @property
    def watts_mape(self) -> float:
        return _mean(np.abs([row["watts_error"] for row in self.power]))

    @property
    def worst(self) -> float:
        return float(max(np.abs(self.column("error")), default=np.nan))

    @property
    def coverage(self) -> float:
        """The share of the measurements that fall inside their prediction's interval."""
        measured = self.column("measured_cycles")
        return _mean((self.column("cycles_low") <= measured) & (measured <= self.column("cycles_high")))

    @property
    def bias(self) -> float:
        """The geometric mean of predicted / measured, less 1."""
        return float(np.expm1(_mean(np.log1p(self.column("error")))))

    @property
    def correlation(self) -> float | None:
        """Pearson's, of the logarithms of the cycles, so that the longest kernel does not decide it."""
        logs = np.log([self.column("measured_cycles"), self.column("predicted_cycles")])
        return float(np.corrcoef(logs)[0, 1]) if len(self.kernels) > 2 and np.ptp(logs, axis=1).all() else None

    @property
    def counter_errors(self) -> dict[str, Record]:
        """For each measured counter, the mean absolute error: a difference for hit rates, a fraction for traffic."""
        result = {}
        for name in COUNTERS:
            pairs = [kernel["counters"][name] for kernel in self.kernels if name in kernel["counters"]]
            measured, predicted = np.array([(p["measured"], p["predicted"]) for p in pairs], float).reshape(-1, 2).T
            is_rate = name.endswith("_rate")
            kept = ~np.isnan(predicted) & (measured <= 1 if is_rate else measured >= FEWEST_SECTORS)
            if kept.any():
                errors = np.abs(predicted - measured)[kept] / (1 if is_rate else measured[kept])
                result[name] = {"error": float(errors.mean()), "kernels": int(kept.sum())}
        return result

    def to_dict(self) -> Record:
        figures = ("gpu", "model", "mape", "worst", "bias", "coverage", "correlation", "counter_errors")
        lists = ("kernels", "unpaired_traces", "unpaired_measurements", "notes")
        return {name: getattr(self, name) for name in figures + ("watts_mape", "power") * bool(self.power) + lists}

    def __repr__(self) -> str:
        launches = counted(len(self.kernels), "launch")
        return f"<Validation of {launches} on {self.gpu}: mean error {percent(self.mape, 1)}>"

    def _repr_html_(self) -> str:
        names = ("workload", "short_name", "measured_cycles", "predicted_cycles", "error", "bottleneck")
        caption = f"{self.gpu}: mean error {percent(self.mape, 1)}, worst {percent(self.worst, 1)}"
        return html_table({name: self.column(name) for name in names}, caption)


def _mean(values: np.ndarray) -> float:
    return float(values.mean()) if values.size else np.nan


def validate(
    profile: ProfileLike, gpu: GpuLike, measured: Observed, *, model: ModelLike = "default", warm: bool | None = None
) -> Validation:
    """Compare predictions with measurements.

    `measured` is one or more files, or cycles: a mapping by kernel name, or one number for each kernel. By default
    Nsight Compute's launches and plain tables count as flushed, and nvprof's and Accel-Sim's as warm. What a profiler
    states of the card replaces a shipped spec's figures.
    """
    profile, gpu = loaded(profile, gpu)
    pairing = pair_with(profile, measured)
    gpu, notes = as_validated(gpu, [row for _, row in pairing.pairs])
    return validation_of(Paired(profile, pairing, chosen_model(model), warm), gpu, notes)


def validation_of(paired: Paired, gpu: Gpu, notes: Sequence[str] = ()) -> Validation:
    kernels, power, pairing = [], [], paired.pairing
    for start in range(0, len(pairing.pairs), MOST_CASES):
        for record, times in _compared(paired.take(range(start, min(start + MOST_CASES, len(pairing.pairs)))), gpu):
            power += [record] * ("watts_error" in record)
            kernels += [record | times] * bool(times)
    lone_traces = [identity(paired.profile.kernels[index]) for index in pairing.lone_traces]
    lone_rows = [
        {"name": row.name, "workload": row.workload, "measured_in": row.place, "reason": row.flaw or None}
        for row in pairing.lone_rows
    ]
    return Validation(gpu.name, model_name(paired.model), kernels, lone_traces, lone_rows, list(notes), power)


def _compared(paired: Paired, gpu: Gpu) -> Iterator[tuple[Record, Record]]:
    """For each measurement: its launch and any watts, and any times."""
    profile, pairs, cases = paired.profile, paired.pairing.pairs, paired.cases(gpu)
    predictions = jax.device_get(cases.predict(gpu))
    prediction = predictions[cases.modes[0]]
    for case in np.flatnonzero(prediction.refusal)[:1]:
        index, row = pairs[case]
        alone = prediction._replace(refusal=prediction.refusal[case : case + 1])
        require_launch(profile.take([index]), gpu.set(settings_of(row, gpu)), alone)
    measured, keys = np.exp(cases.log_cycles) * float(gpu["clock"]) ** cases.clock_power, sorted(prediction.time_shares)
    for case, ((index, row), warm) in enumerate(zip(pairs, cases.warm.tolist(), strict=True)):
        kernel, settings, prediction = profile.kernels[index], settings_of(row, gpu), predictions[warm]
        clock = settings.pop("clock", float(gpu["clock"]))
        record = identity(kernel) | {
            "workload": row.workload or folder_name(kernel.source),
            "clock": clock,
            "settings": {key: value for key, value in settings.items() if value != gpu[key]},
            "warm": warm,
            "measured_in": row.place,
        }
        if row.watts:
            watts = float(prediction.watts[case])
            record |= {"measured_watts": row.watts, "predicted_watts": watts, "watts_error": watts / row.watts - 1}
        in_own_cycles = float(np.float32(clock) / prediction.clock[case])  # 1, unless a power limit lowered the clock
        cycles, measured_cycles = float(prediction.cycles[case]) * in_own_cycles, row.cycles or float(measured[case])
        times = {
            "measured_cycles": measured_cycles,
            "predicted_cycles": cycles,
            "cycles_low": float(prediction.cycles_low[case]) * in_own_cycles,
            "cycles_high": float(prediction.cycles_high[case]) * in_own_cycles,
            "error": cycles / measured_cycles - 1,
            "measured_seconds": row.seconds or measured_cycles / clock,
            "predicted_seconds": cycles / clock,
            "bottleneck": keys[int(prediction.bottleneck[case])],
            "counters": {
                name: {"measured": value, "predicted": float(getattr(prediction, name)[case])}
                for name, value in row.counters.items()
            },
        }
        yield record, times if row.has_time else {}
