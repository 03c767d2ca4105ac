"""A prediction joined to its launches' names: for JSON, Arrow, the terminal and the page."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxmodel.model.advice.fixes import fixes
from jaxmodel.model.advice.lines import time_by_line
from jaxmodel.model.energy import PARTS, power_is_estimate
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import MODELS, ModelLike, model_name, predict
from jaxmodel.model.prediction import Prediction
from jaxmodel.notebook import MOST_ROWS, html_table
from jaxmodel.profiles.profile import Kernel
from jaxmodel.reports.caveats import caveats, generation_caveats
from jaxmodel.reports.energy import power_notes
from jaxmodel.reports.wording import advice, verdict
from jaxmodel.study.launches import Builds, Record, builds_of, identity, ranked
from jaxmodel.study.refusals import require_launch
from jaxmodel.text import counted, quantity

if TYPE_CHECKING:
    import pyarrow as pa

MOST_ADVISED = 64  # launches whose fixes are tried
_NAMED_SHARE = 0.2  # of a key's time, from which a cause is named
_BATCH = 256  # records that are made at a time
_COUNTS = ("resident_blocks", "l1_size", "_requests", "_sectors")  # the endings of whole numbers' names


@dataclass(frozen=True)
class Summary:
    """What `jaxmodel predict` shows. `kernels` holds a dictionary of plain numbers for each launch.

    Such a record takes 20 KB, so the figures stay arrays until one is asked for.
    """

    gpu: str
    model: str
    warm: bool
    launches: Sequence[Kernel]
    # The prediction's arrays by name, with `sms`. Some are dictionaries of arrays, as `cycle_stack` is.
    figures: Mapping[str, Any] = field(default_factory=dict)
    fixes: Mapping[int, list[Record]] = field(default_factory=dict)  # by launch, where they were tried
    notes: tuple[str, ...] = ()  # what makes the prediction less sure
    power_is_estimate: bool = True  # no watts were measured on this card

    def total(self, name: str, part: str | None = None) -> float:
        """A figure, or a part of one, summed over the launches."""
        if not self.launches:
            return 0.0
        return float(np.sum(self.figures[name] if part is None else self.figures[name][part], dtype=float))

    @property
    def cycles(self) -> float:
        return self.total("cycles")

    @property
    def seconds(self) -> float:
        return self.total("seconds")

    @property
    def joules(self) -> float:
        return self.total("joules")

    @property
    def watts(self) -> float:
        return self.joules / self.seconds if self.launches else 0.0

    @property
    def energy(self) -> dict[str, float]:
        """The joules by part."""
        return {part: self.total("energy", part) for part in PARTS}

    @property
    def seconds_range(self) -> tuple[float, float]:
        """The sum of the launches' intervals: the errors of one program's kernels tend to go the same way."""
        cycle = self.times / self.figures["cycles"]
        return float(cycle @ self.figures["cycles_low"]), float(cycle @ self.figures["cycles_high"])

    @cached_property
    def times(self) -> np.ndarray:
        """Each launch's seconds."""
        return np.asarray(self.figures["seconds"], float)

    @cached_property
    def builds(self) -> Builds:
        return builds_of(self.launches)

    def main_bottleneck(self, launches: np.ndarray | slice = slice(None)) -> str:
        """The bottleneck of the most time, among some launches."""
        seconds = np.bincount(self.figures["bottleneck"][launches].astype(int), self.times[launches])
        return sorted(self.figures["time_shares"])[seconds.argmax()]

    def most_telling(self, count: int = MOST_ADVISED) -> list[int]:
        return most_telling(self.times, self.builds.of_launch, count)

    def records(self, launches: Sequence[int] | None = None) -> Iterator[Record]:
        """The entries of `kernels`, or some of them, without keeping any."""
        chosen = range(len(self.launches)) if launches is None else launches
        for start in range(0, len(chosen), _BATCH):
            yield from self._records(list(chosen[start : start + _BATCH]))

    def _records(self, launches: list[int]) -> Iterator[Record]:
        figures = _taken(self.figures, np.array(launches))
        causes, sms, keys = figures.pop("causes"), figures.pop("sms").tolist(), sorted(figures["time_shares"])
        for place, (launch, row) in enumerate(zip(launches, _rows(figures, len(launches)), strict=True)):
            kernel, of_key = self.launches[launch], partial(_main_causes, causes, place=place)
            record = _facts(kernel) | row | {"bottleneck": keys[int(row["bottleneck"])]}
            found = self.fixes.get(launch)
            yield record | {
                "cause": next(iter(of_key(record["bottleneck"]))),
                "verdict": verdict(record, sms[place], of_key),
                "lines": time_by_line(kernel.lines, record),
                "fixes": found and [fix | {"advice": advice(fix, record)} for fix in found],
            }

    @cached_property
    def kernels(self) -> list[Record]:
        return list(self.records())

    def totals(self) -> Record:
        """All of `to_dict` but the kernels."""
        names = "gpu", "model", "warm", "cycles", "seconds", "joules", "watts", "energy", "power_is_estimate"
        return {name: getattr(self, name) for name in names} | {"notes": list(self.notes)}

    def to_dict(self) -> Record:
        return self.totals() | {"kernels": self.kernels}

    def to_arrow(self) -> "pa.Table":
        """A row for each launch. Nested fields become dotted columns: `cycle_stack.base`."""
        import pyarrow as pa

        rows = [record | {"unknown_opcodes": list(record["unknown_opcodes"])} for record in self.records()]
        return pa.Table.from_pylist(rows).flatten()

    def __repr__(self) -> str:
        return f"<Summary of {counted(len(self.launches), 'launch')} on {self.gpu}: {quantity(self.seconds, 's')}>"

    def _repr_html_(self) -> str:
        shown = list(self.records(range(min(len(self.launches), MOST_ROWS))))
        names = ("cycles", "seconds", "ipc", "achieved_occupancy", "l1_hit_rate", "l2_hit_rate", "bottleneck")
        columns = {name: [record[name] for record in shown] for name in ("id", "short_name", *names)}
        return html_table(
            columns, f"{self.gpu}, {counted(len(self.launches), 'launch')}: {quantity(self.seconds, 's')}"
        )


def summarize(
    profile: ProfileLike,
    gpu: GpuLike,
    prediction: Prediction | None = None,
    model: ModelLike = "default",
    warm: bool = False,
    advised: Callable[[Summary], Iterable[int]] = Summary.most_telling,
) -> Summary:
    """Predict, unless given the prediction, and name the rows. A kernel that cannot launch is an InputError.

    `advised` chooses the launches whose fixes are tried.
    """
    profile, gpu = loaded(profile, gpu)
    prediction = jax.device_get(predict(profile, gpu, model=model, warm=warm) if prediction is None else prediction)
    require_launch(profile, gpu, prediction)
    figures = prediction._asdict() | prediction.traffic._asdict()
    figures |= {"sms": np.broadcast_to(gpu["sms"], len(profile)), "busy_cycle_stack": _busy(prediction.cycle_stack)}
    del figures["refusal"], figures["traffic"]
    notes = *caveats(profile), *generation_caveats(profile, gpu), *power_notes(prediction, gpu)
    summary = Summary(gpu.name, model_name(model), warm, profile.kernels, figures, {}, notes, power_is_estimate(gpu))
    if summary.model in MODELS.keys() - {
        "default"
    }:  # the papers' models read other parts of a profile than fixes change
        return summary
    return replace(summary, fixes=fixes(profile, gpu, prediction, advised(summary), model, warm))


def most_telling(seconds: np.ndarray, builds: np.ndarray, count: int) -> list[int]:
    """The longest launch of each build, by the builds' time, and then the longest of the others."""
    by_time = ranked(seconds)
    longest = by_time[np.unique(builds[by_time], return_index=True)[1]]
    leaders = longest[ranked(np.bincount(builds, seconds))]
    return [*dict.fromkeys([*leaders[:count].tolist(), *by_time[:count].tolist()])][:count]


def _facts(kernel: Kernel) -> Record:
    """What the trace says of a launch."""
    launch = kernel.launch
    return identity(kernel) | {
        "grid": list(launch.grid),
        "block": list(launch.block),
        "sm_version": launch.sm_version or None,
        "build": kernel.build or None,
        "registers": launch.registers,
        "shared_bytes": launch.shared_bytes,
        "warp_instructions": kernel.warp_instructions,
        "thread_instructions": kernel.thread_instructions,
        "sampled": kernel.sampled,
        "unknown_opcodes": dict(kernel.unknown_opcodes),
    }


def _taken(figures: Mapping[str, Any], launches: np.ndarray) -> Record:
    return {
        name: _taken(each, launches) if isinstance(each, dict) else each[launches] for name, each in figures.items()
    }


def _rows(figures: Record, count: int) -> list[Record]:
    """A dictionary for each launch, from one of arrays or of more such dictionaries."""
    columns = [
        _rows(each, count) if isinstance(each, dict) else _values(each, name.endswith(_COUNTS))
        for name, each in figures.items()
    ]
    rows = zip(*columns, strict=True) if columns else [()] * count
    return [dict(zip(figures, row, strict=True)) for row in rows]


def _values(array: np.ndarray, is_count: bool) -> list:
    """NaN and infinities become None."""
    values = array.astype(float).tolist()
    if np.isfinite(array).all() and not is_count:
        return values
    return [(round(value) if is_count else value) if math.isfinite(value) else None for value in values]


def _main_causes(causes: Record, key: str, place: int) -> dict[str, float]:
    """The cycles of a key's largest causes, the very largest first."""
    by_size = sorted(((float(cycles[place]), cause) for cause, cycles in causes[key].items()), reverse=True)
    least = min(_NAMED_SHARE * sum(cycles for cycles, _ in by_size), by_size[0][0])
    return {cause: cycles for cycles, cause in by_size[:2] if cycles >= least}


def _busy(stack: Record) -> Record:
    """The cycle stack of the busiest SM, which does for all of the time what the mean one does while it has work."""
    working = {part: cycles.astype(float) for part, cycles in stack.items() if part not in ("launch", "idle")}
    total = sum(working.values())
    stretch = 1 + stack["idle"] / np.where(total, total, np.inf)
    return stack | {part: cycles * stretch for part, cycles in working.items()} | {"idle": 0 * stack["idle"]}
