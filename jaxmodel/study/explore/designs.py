"""The designs of a sweep, as a stream of chunks: a grid, a quasi-random sample, or a list."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.study.explore.axes import Axis, Columns, parse_axes

Vary: TypeAlias = Mapping[str, Any] | pa.Table | str | os.PathLike

MOST_DESIGNS = 10**8
MOST_PAIRS = 10**10  # designs times kernels: hours on a workstation
MOST_SAMPLES = 2**30  # the length of the Sobol sequence


class Designs(NamedTuple):
    total: int
    axes: tuple[str, ...]  # what varies: `sms`, or `sms+l2.size` for keys that move together
    chunks: Callable[[int], Iterator[Columns]]  # given the most designs in a chunk, a power of two

    def require_feasible(self, kernels: int = 1, limit: int | None = None) -> None:
        """Refuse a sweep that would not finish."""
        limit = limit or min(MOST_DESIGNS, MOST_PAIRS // kernels)
        if self.total > limit:
            each = f" of {kernels:,} kernels each" if kernels > 1 else ""
            raise InputError(
                f"{self.total:,} designs{each} are too many to finish (the limit is {limit:,}); "
                "cover the same space with --samples N, or raise --max-designs"
            )


def designs(gpu: Gpu, vary: Vary, samples: int | None = None, seed: int = 0) -> Designs:
    if not isinstance(vary, Mapping):
        from jaxmodel.study.explore.design_lists import listed_designs

        if samples is not None:
            raise InputError("a list of designs cannot be sampled; leave out --samples, or use --vary")
        return Designs(*listed_designs(gpu, vary))
    axes = parse_axes(gpu, vary, ranges=samples is not None)
    names = tuple(axis.name for axis in axes)
    if samples is None:
        return Designs(math.prod(map(len, axes)), names, partial(_grid, axes))
    if not 1 <= samples <= MOST_SAMPLES:
        raise InputError(f"--samples is {samples:,}; it must be from 1 to {MOST_SAMPLES:,}")
    return Designs(int(samples), names, partial(_sample, axes, int(samples), seed))


def at_positions(axes: Sequence[Axis], positions: np.ndarray) -> Columns:
    """The designs at points of the unit cube, which has a column for each axis."""
    return {name: values for i, axis in enumerate(axes) for name, values in axis.at(positions[:, i]).items()}


def _grid(axes: Sequence[Axis], size: int) -> Iterator[Columns]:
    """The last axis changes fastest."""
    shape = [len(axis) for axis in axes]
    total = math.prod(shape)
    for start in range(0, total, size):
        indices = np.unravel_index(np.arange(start, min(start + size, total)), shape)
        yield {name: values[i] for axis, i in zip(axes, indices, strict=True) for name, values in axis.values.items()}


def _sample(axes: Sequence[Axis], total: int, seed: int, size: int) -> Iterator[Columns]:
    from scipy.stats import qmc  # slow to import

    sequence = qmc.Sobol(len(axes), rng=seed)
    for start in range(0, total, size):
        yield at_positions(axes, sequence.random(size)[: total - start])
