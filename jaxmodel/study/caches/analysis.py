"""Cache analysis: hit rates and traffic on one GPU, the same at every other size, and the instructions behind them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
from numpy.typing import NDArray

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.specs import gpu as load_gpu
from jaxmodel.model.caches.copies import with_copies_of
from jaxmodel.model.inputs import GpuLike
from jaxmodel.model.prediction import Traffic
from jaxmodel.notebook import html_table
from jaxmodel.profiles import Profile
from jaxmodel.profiles.demand.coalescing import SECTOR
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.pipeline.many_traces import Progress, profile_with
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.profiles.schema import LINE_SIZES, Arrays
from jaxmodel.study.caches.curves import DISTANCES, L1_SIZES, L2_SIZES, knees, over_sizes
from jaxmodel.study.caches.figures import FIGURES
from jaxmodel.study.caches.instructions import ranked_instructions
from jaxmodel.study.launches import Record, identity
from jaxmodel.study.refusals import require_launch
from jaxmodel.text import counted
from jaxmodel.traces import open_traces
from jaxmodel.traces.schema import Trace

if TYPE_CHECKING:
    import pyarrow as pa

MOST_EXACT_ACCESSES = 10**8  # of one kernel, to lines: an exact analysis holds them all in memory


class Level(NamedTuple):
    """One cache, for every kernel. NaN where a kernel makes no such access."""

    sizes: NDArray  # bytes
    miss_ratio: NDArray  # [kernels, sizes] 1 - the hit rate
    missed_sectors: NDArray  # [kernels, sizes] reads that go on to the next level
    distances: NDArray  # lines: bin i holds the reuse distances below distances[i] that no earlier bin holds
    reuse: NDArray  # [kernels, distances] share of the sectors loaded
    first_touch: NDArray  # [kernels] the rest of them


@dataclass(frozen=True, repr=False)
class CacheAnalysis:
    """What `jaxmodel cache` shows. Each of `figures` also reads as an attribute: `analysis.l1_hit_rate`."""

    profile: Profile
    gpu: Gpu
    warm: bool
    exact: bool
    figures: dict[str, NDArray]  # [kernels], by the names of FIGURES
    l1: Level
    l2: Level

    def __getattr__(self, name: str) -> NDArray:
        if name not in FIGURES:
            raise AttributeError(name)
        return self.figures[name]

    @cached_property
    def instructions(self) -> list[list[Record]]:
        """For each launch, its memory instructions, ranked by traffic."""
        return list(ranked_instructions(self.profile, self.gpu, self.l1_size, self.warm))

    @cached_property
    def kernels(self) -> list[Record]:
        """A dictionary of plain numbers for each launch, with None for NaN: its figures, `l1`, `l2`, `instructions`."""
        return [
            row | {"l1": _level_record(self.l1, index), "l2": _level_record(self.l2, index), "instructions": listed}
            for index, (row, listed) in enumerate(zip(self.rows(), self.instructions, strict=True))
        ]

    def rows(self) -> list[Record]:
        """The name and the figures of each launch."""
        columns = {
            name: values.astype(np.int64).tolist() if FIGURES[name].unit in ("count", "bytes") else _plain(values)
            for name, values in self.figures.items()
        }
        return [
            identity(kernel) | {name: values[index] for name, values in columns.items()}
            for index, kernel in enumerate(self.profile.kernels)
        ]

    def to_dict(self) -> Record:
        names = {name: figure.nsight for name, figure in FIGURES.items()}
        return {"gpu": self.gpu.name, "warm": self.warm, "exact": self.exact, "nsight": names, "kernels": self.kernels}

    def to_arrow(self) -> "pa.Table":
        """A row of figures for each launch."""
        import pyarrow as pa

        return pa.Table.from_pylist(self.rows())

    def __repr__(self) -> str:
        return f"<CacheAnalysis of {counted(len(self.profile), 'launch')} on {self.gpu.name}>"

    def _repr_html_(self) -> str:
        fields = "id", "short_name", "l1_hit_rate", "l2_hit_rate", "dram_read_sectors", "footprint"
        rows = self.rows()
        return html_table({field: [row[field] for row in rows] for field in fields}, f"Caches of {self.gpu.name}")


def cache(
    traces: Any,
    gpu: GpuLike,
    *,
    warm: bool = False,
    exact: bool = False,
    progress: Progress | None = None,
    **reading: Any,
) -> CacheAnalysis:
    """Analyse the caches of a `Profile`, or of traces as `jaxmodel.profile` takes them.

    `warm` keeps L2 from one launch or copy to the next. `exact` replays every access, with this GPU's own SM count and
    occupancy, so it needs the traces. A kernel that cannot launch is an InputError.
    """
    gpu = load_gpu(gpu)
    if isinstance(traces, Profile):
        if exact or reading:
            raise InputError(f"{'exact' if exact else next(iter(reading))} needs the traces, not their profile")
        profile, opened = traces, []
    else:
        opened = open_traces(traces, **reading)
        profile = profile_with(opened, [Fidelity()] * len(opened), progress, warm=warm)
    profile = _with_copies_of(gpu, profile)
    fit, traffic = over_sizes(profile.arrays, gpu, warm)
    require_launch(profile, gpu, fit)  # type: ignore[arg-type]
    if exact:
        _require_small(opened, profile)
        fidelities = [Fidelity(False, round(float(gpu["sms"])), round(blocks)) for blocks in fit.resident.tolist()]
        profile = _with_copies_of(gpu, profile_with(opened, fidelities, progress, warm=warm))
        traffic = over_sizes(profile.arrays, gpu, warm)[1]
    by_l1, by_l2 = traffic["l1"], traffic["l2"]
    l1 = _level(L1_SIZES, by_l1.l1_hit_rate, by_l1.l2_read_sectors, traffic["l1_reuse"].l1_load_hit_rate)
    l2 = _level(L2_SIZES, by_l2.l2_hit_rate, by_l2.dram_read_sectors, traffic["l2_reuse"].l2_load_hit_rate)
    return CacheAnalysis(profile, gpu, warm, exact, _figures(profile.arrays, traffic["own"]), l1, l2)


def _with_copies_of(gpu: Gpu, profile: Profile) -> Profile:
    if not gpu["l2.copies"]:
        return profile
    return Profile(jax.device_get(with_copies_of(gpu, profile.arrays)), profile.kernels)


def _require_small(traces: Sequence[Trace], profile: Profile) -> None:
    for trace, kernel, lines in zip(traces, profile.kernels, profile.arrays.demand.lines.sum(axis=1), strict=True):
        if lines * kernel.sampled > MOST_EXACT_ACCESSES:
            raise InputError(
                f"{trace.source}: {lines * kernel.sampled:,.0f} line accesses are too many for an exact analysis, "
                f"which takes at most {MOST_EXACT_ACCESSES:,}; leave --exact out"
            )


def _figures(arrays: Arrays, own: Traffic) -> dict[str, NDArray]:
    found = {name: np.asarray(values)[:, 0] for name, values in own._asdict().items()}
    for kind in (Access.LOCAL_LOAD, Access.LOCAL_STORE, Access.ATOMIC):
        found[f"{kind.name.lower()}_requests"] = arrays.demand.requests[:, kind]
        found[f"{kind.name.lower()}_sectors"] = arrays.demand.sectors[:, kind]
    for way in ("load", "store"):
        requests = found[f"global_{way}_requests"]
        found[f"{way}_sectors_per_request"] = found[f"global_{way}_sectors"] / np.where(requests, requests, np.nan)
    # Atomics pass L1 by, and L2 takes a store without reading DRAM.
    found["l1_atomic_hit_rate"] = np.where(found["atomic_sectors"], 0, np.nan)
    found["l2_store_hit_rate"] = np.where(found["l2_write_sectors"], 1, np.nan)
    found["footprint"] = arrays.reuse.footprint[:, LINE_SIZES.index(SECTOR)]
    whole = {name: np.round(found[name]) for name, figure in FIGURES.items() if figure.unit in ("count", "bytes")}
    return {name: np.asarray(whole.get(name, found[name]), float) for name in FIGURES}


def _level(sizes: NDArray, hit_rate: Any, missed: Any, hits_within: Any) -> Level:
    within = np.maximum.accumulate(hits_within, axis=1)
    return Level(sizes, 1 - hit_rate, missed, DISTANCES, np.diff(within, axis=1, prepend=0), 1 - within[:, -1])


def _level_record(level: Level, index: int) -> Record:
    return {
        "sizes": level.sizes.astype(np.int64).tolist(),
        "miss_ratio": _plain(level.miss_ratio[index].round(5)),
        "missed_sectors": level.missed_sectors[index].round().astype(np.int64).tolist(),
        "knees": [knee._asdict() for knee in knees(level.sizes, level.miss_ratio[index])],
        "distances": level.distances.astype(np.int64).tolist(),
        "reuse": _plain(level.reuse[index].round(5)),
        "first_touch": _plain(level.first_touch[index : index + 1].round(5))[0],
    }


def _plain(values: NDArray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in values.tolist()]
