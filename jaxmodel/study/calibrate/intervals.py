"""A calibrated spec's own interval."""

import jax
import numpy as np

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.interval import distance_from_measured
from jaxmodel.study.calibrate.cases import Cases

COVERAGE = 0.8
TRUSTED_ROWS = 20  # the start's interval weighs as much as this many measurements

# These do not rest on a card's measurements.
ASSUMED = ("interval.coupled", "interval.sample", "interval.distance")


def with_own_interval(gpu: Gpu, cases: Cases, log_errors: np.ndarray, data: str) -> Gpu:
    """Stretch the interval's keys alike, so that four of five errors fall inside. With n rows:

    stretch = (the 80th percentile of |error| / half-width)^(n / (n + TRUSTED_ROWS))
    """
    distance = float(distance_from_measured(gpu.set({"reference_distance": 0})))
    gpu = gpu.set({"reference_distance": round(distance, 3)}, f"the card of {data}")
    predictions = jax.device_get(cases.predict(gpu))
    if not predictions[cases.modes[0]].weaknesses:  # the model does not use these keys
        return gpu
    half_widths = sum(np.log(p.cycles_high / p.cycles) * (cases.warm == warm) for warm, p in predictions.items())
    needed = max(np.quantile(np.abs(log_errors) / half_widths, COVERAGE), 0.1)
    stretch = needed ** (len(log_errors) / (len(log_errors) + TRUSTED_ROWS))
    keys = [key for name, key in KEYS.items() if name.startswith("interval.") and name not in ASSUMED]
    widths = {key.name: min(float(f"{gpu[key.name] * stretch:.3g}"), key.high) for key in keys}
    return gpu.set(widths, f"from the errors of {data}")
