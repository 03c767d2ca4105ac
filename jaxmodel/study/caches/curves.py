"""The cache model at a GPU's own sizes and at every other size, in one compiled call."""

from itertools import pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from jaxmodel.compiled.mapping import mapped
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches import caches
from jaxmodel.model.occupancy import Occupancy, occupancy
from jaxmodel.model.predict import NUMBER, one_of_each
from jaxmodel.model.prediction import Traffic
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.schema import BINS, BINS_AN_OCTAVE, Arrays

L1_SIZES = np.round(2 ** np.arange(10, 24.1, 1 / BINS_AN_OCTAVE))  # bytes: 1 KiB to 16 MiB
L2_SIZES = np.round(2 ** np.arange(14, 34.1, 1 / BINS_AN_OCTAVE))  # 16 KiB to 16 GiB
DISTANCES = 2.0 ** np.arange(BINS // BINS_AN_OCTAVE)  # lines

# A fully associative LRU cache of B lines hits exactly where the reuse distance is below B.
_PLAIN_L1 = {"l1.scatter": 0, "l1.usable": 1, "l1.line": LINE}
_PLAIN_L2 = {"l2.scatter": 0, "l2.partitions": 1, "l2.line": LINE, "dram.fetch": SECTOR}

# What each group of designs changes. "capacity" is the L1 that the carve-out leaves, so occupancy stays as it is.
_GROUPS: dict[str, dict[str, NDArray | float]] = {
    "own": {},
    "l1": {"capacity": L1_SIZES},
    "l2": {"l2.size": L2_SIZES},
    "l1_reuse": {"capacity": LINE * DISTANCES, **_PLAIN_L1},
    "l2_reuse": {"l2.size": LINE * DISTANCES, **_PLAIN_L2},
}
_LENGTHS = [max(map(np.size, changes.values()), default=1) for changes in _GROUPS.values()]

_SMALLEST_FALL = 0.02  # of the miss ratio, for a knee
_SETTLED = 0.9  # share of a fall that lies before its knee


class Knee(NamedTuple):
    """A working set: the miss ratio falls from `before` to `after` as the cache grows to `size` bytes."""

    size: float
    before: float
    after: float


def _column(name: str) -> NDArray:
    """A parameter's value in every design, or NaN where it is the GPU's own."""
    parts = zip(_GROUPS.values(), _LENGTHS, strict=True)
    return np.concatenate([np.broadcast_to(changes.get(name, np.nan), length) for changes, length in parts])


def _at_sizes(kernel: Arrays, gpu: Gpu, wanted: dict[str, Any], warm: bool) -> tuple[Occupancy, Traffic]:
    fit = occupancy(kernel, gpu)
    own = gpu.parameters | {"capacity": fit.l1_size}
    values = {name: jnp.where(jnp.isnan(value), own[name], value) for name, value in wanted.items()}
    resized = fit._replace(l1_size=values.pop("capacity"))
    return fit, caches(kernel, gpu.set(values), resized, warm).traffic


def over_sizes(arrays: Arrays, gpu: Gpu, warm: bool) -> tuple[Occupancy, dict[str, Traffic]]:
    """The occupancy, and [kernels, designs] traffic at the GPU's "own" sizes, over "l1" and "l2" sizes, and in plain
    LRU caches of DISTANCES lines ("l1_reuse", "l2_reuse")."""
    columns = {name: _column(name)[:, None] for changes in _GROUPS.values() for name in changes}
    types = *one_of_each(gpu), dict.fromkeys(columns, NUMBER)
    fit, traffic = mapped(_at_sizes, types, warm).on_host(arrays, gpu, columns)
    edges = pairwise(np.cumsum([0, *_LENGTHS]))
    return jax.tree.map(itemgetter(0), fit), {
        group: Traffic(*(values[start:end].T.astype(float) for values in traffic))
        for group, (start, end) in zip(_GROUPS, edges, strict=True)
    }


def knees(sizes: NDArray, miss_ratio: NDArray) -> list[Knee]:
    """Cut the curve wherever it is less than a third as steep as on both sides. Each part that falls by two points or
    more ends in a knee, at the size by which nine tenths of that fall are done."""
    if not miss_ratio[0] - miss_ratio[-1] >= _SMALLEST_FALL:
        return []
    curve = np.minimum.accumulate(miss_ratio)
    cuts, steepest, flattest, valley = [0], 0.0, np.inf, 0
    for index, fall in enumerate((-np.diff(curve)).tolist()):
        if 3 * flattest < min(steepest, fall):
            cuts.append(valley)
            steepest = 0.0
        if fall > steepest:
            steepest, flattest = fall, np.inf
        elif fall < flattest:
            flattest, valley = fall, index
    found = []
    for start, end in pairwise([*cuts, len(curve) - 1]):
        before, after = float(curve[start]), float(curve[end])
        if before - after >= _SMALLEST_FALL:
            settled = np.argmax(curve <= before - _SETTLED * (before - after))
            found.append(Knee(float(sizes[settled]), before, after))
    return found
