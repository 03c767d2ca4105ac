"""Measurements, each with its launch of a profile."""

import os
from collections import defaultdict, deque
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.names import short_name
from jaxmodel.profiles.profile import Profile
from jaxmodel.study.calibrate.cases import Cases, lay_out
from jaxmodel.study.calibrate.measurements import Measured, Measurement, read_measurements
from jaxmodel.study.calibrate.pairing import Pairing, Traced, pair
from jaxmodel.text import first_few

# Files; or cycles, by kernel name or one for each kernel of the profile.
Observed = Measured | Mapping[str, float] | Iterable[float]

MOST_CASES = 1024  # that are laid out at once, since each holds a copy of its kernel's arrays


class Paired(NamedTuple):
    """All that is needed to predict some measurements on any GPU."""

    profile: Profile
    pairing: Pairing
    model: Any  # from `chosen_model`
    warm: bool | None  # overrides what each measurement's format implies

    @property
    def rows(self) -> list[Measurement]:
        return [row for _, row in self.pairing.pairs]

    def take(self, places: Iterable[int]) -> "Paired":
        return self._replace(pairing=Pairing([self.pairing.pairs[place] for place in places], [], []))

    def cases(self, gpu: Gpu) -> Cases:
        return lay_out(self.profile, gpu, self.pairing, self.model, self.warm)


def pair_with(profile: Profile, measured: Observed) -> Pairing:
    """Read the measurements and pair them with the profile's kernels. It is an error if none pairs."""
    names = [kernel.launch.name for kernel in profile.kernels]
    items: list[Any]
    if isinstance(measured, Mapping):
        items = [Measurement(name, _positive(cycles)) for name, cycles in measured.items()]
    else:
        items = [measured] if isinstance(measured, str | os.PathLike | Measurement) else list(measured)
    if items and not isinstance(items[0], str | os.PathLike | Measurement):
        if len(items) != len(names):
            raise InputError(f"{len(items)} measured cycles for {len(names)} kernels; give one for each")
        return Pairing([(i, Measurement(names[i], _positive(cycles))) for i, cycles in enumerate(items)], [], [])
    rows = read_measurements(items)
    if not rows:
        raise InputError("no measurements were given")
    pairing = pair(_traced(profile), rows)
    if not pairing.pairs and (row := next((row for row in pairing.lone_rows if row.flaw), None)):
        raise InputError(f"{row.place}: no measurement pairs with a trace: {short_name(row.name)} is {row.flaw}")
    if not pairing.pairs:
        raise InputError(
            f"{rows[0].file or 'measurements'}: no measurement pairs with a trace: measured "
            f"{_some(' '.join(filter(None, (row.workload, short_name(row.name)))) for row in rows)}; "
            f"traced {_some(map(short_name, names))}; give traces of the program that was measured"
        )
    return pairing


def _traced(profile: Profile) -> list[Traced]:
    """The profile's kernels, in their places among the launches that were not chosen."""
    chosen = [Traced(k.launch, k.source, index, k.warp_instructions) for index, k in enumerate(profile.kernels)]
    waiting: dict[tuple, deque[Traced]] = defaultdict(deque)
    for trace in chosen:
        waiting[trace.source, trace.launch].append(trace)
    placed = [
        waiting[source, launch].popleft() if waiting.get((source, launch)) else Traced(launch, source, None)
        for source, launch in profile.kernels[0].among
    ]
    return chosen if any(waiting.values()) else placed


def _positive(cycles: Any) -> float:
    if not 0 < float(cycles) < np.inf:
        raise InputError(f"measured cycles must be positive, not {cycles}")
    return float(cycles)


def _some(names: Iterable[str]) -> str:
    return first_few(list(dict.fromkeys(names)))
