"""Sobol indices: over ranges of parameters, the share of the variance of time that each explains."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from jaxmodel.errors import InputError
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import ModelLike
from jaxmodel.study.explore.axes import parse_axes
from jaxmodel.study.explore.cautions import Cautions
from jaxmodel.study.explore.designs import at_positions
from jaxmodel.study.explore.evaluate import Study, power_of_two
from jaxmodel.study.explore.objective import kernel_weights

SAMPLES = 2**12
MOST_NUMBERS = 2**26  # the estimator holds samples x axes x axes of them


def sobol(
    profile: ProfileLike,
    gpu: GpuLike,
    vary: Mapping[str, Any],
    *,
    samples: int = SAMPLES,
    seed: int = 0,
    model: ModelLike = "default",
    warm: bool = False,
) -> pa.Table:
    """A row for each entry of `vary`, the most telling first.

    `first_order` is the share that it explains alone, and `total_order` includes its interactions. They come from
    Saltelli's estimator, on `samples` (rounded down to a power of two) x (entries + 2) designs.
    """
    from scipy import stats  # slow to import

    profile, gpu = loaded(profile, gpu)
    axes = parse_axes(gpu, vary, ranges=True)
    if not 2 <= samples <= (most := MOST_NUMBERS // (len(axes) + 2) ** 2):
        raise InputError(f"--samples is {samples:,}; for {len(axes)} ranges it must be from 2 to {most:,}")
    study = Study(profile, gpu, kernel_weights(profile, None), model, warm, designs=samples * (len(axes) + 2))

    cautions = Cautions(gpu)

    def seconds(positions: np.ndarray) -> np.ndarray:
        designs = at_positions(axes, positions.T)
        outputs = study.evaluate(designs)
        cautions.see(designs, outputs)
        cost = outputs["cost"].astype(np.float64)
        if np.isnan(cost).any():
            example = ", ".join(f"{name}={values[np.isnan(cost)][0]:.10g}" for name, values in designs.items())
            raise InputError(f"a kernel cannot launch with {example}; narrow the ranges of --vary")
        return cost

    uniform = [stats.uniform()] * max(len(axes), 2)  # SciPy fails on a single dimension
    indices = stats.sobol_indices(func=seconds, n=power_of_two(samples), dists=uniform, rng=seed)
    cautions.log()
    shares = {name: getattr(indices, name)[: len(axes)].clip(0, 1) for name in ("first_order", "total_order")}
    return pa.table({"key": [axis.name for axis in axes], **shares}).sort_by([("total_order", "descending")])
