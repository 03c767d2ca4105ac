"""When a study says more about its traces, or about the model's limits, than about the designs."""

import logging
from collections import Counter
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.interval import MEASURED_RANGES
from jaxmodel.model.prediction import Prediction
from jaxmodel.profiles.schema import Arrays
from jaxmodel.text import first_few, percent

# A caution is due from this share of a design's time, or this many octaves from the measured cards.
THRESHOLDS = {"starved": 0.25, "launching": 0.25, "distance": 1.0}
LAUNCH_KEYS = ("launch.latency", "launch.warm_latency", "launch.drain")


def is_starved(arrays: Arrays, gpu: Gpu, prediction: Prediction) -> Array:
    """Whether the grid has fewer blocks than the GPU holds at once."""
    return arrays.grid.blocks < gpu["sms"] * prediction.resident_blocks


def launch_share(prediction: Prediction) -> Array:
    """The share of the time that goes to starting and ending the launch, which no larger design shortens."""
    fixed = [prediction.time_shares[key] for key in LAUNCH_KEYS if key in prediction.time_shares]
    return sum(fixed, 0 * prediction.cycles) / prediction.cycles


def amounts_of(arrays: Arrays, gpu: Gpu, prediction: Prediction) -> dict[str, np.ndarray]:
    """What `Cautions` sees of one design, from its prediction."""
    shares = {"starved": is_starved(arrays, gpu, prediction), "launching": launch_share(prediction)}
    distance = prediction.weaknesses.get("distance", jnp.zeros(1))[:1]
    means = {name: np.average(share, weights=prediction.seconds, keepdims=True) for name, share in shares.items()}
    return means | {"distance": np.asarray(distance)}


class Cautions:
    """Counts, over the designs of a study, those that each caution is due for."""

    def __init__(self, gpu: Gpu) -> None:
        self._gpu, self._designs = gpu, 0
        self._due: Counter[str] = Counter()
        self._most = dict.fromkeys(THRESHOLDS, 0.0)
        self._far_keys: list[str] = []

    def see(self, designs: Mapping[str, np.ndarray], outputs: Mapping[str, Any]) -> "Cautions":
        """`outputs` has an amount of each of THRESHOLDS for each design."""
        self._designs += len(outputs["distance"])
        for name, threshold in THRESHOLDS.items():
            amounts = np.nan_to_num(outputs[name])
            self._due[name] += int(np.count_nonzero(amounts >= threshold))
            if amounts.max(initial=0) > self._most[name]:
                self._most[name] = float(amounts.max())
                if name == "distance":
                    farthest = self._gpu.parameters | {key: v[amounts.argmax()] for key, v in designs.items()}
                    self._far_keys = [k for k, (low, high) in MEASURED_RANGES.items() if not low <= farthest[k] <= high]
        return self

    def notes(self, subject: str = "the design") -> list[str]:
        """`subject` names the design, if there is only one."""
        most, up_to = self._most, "up to " * (self._designs > 1)
        remedy = "--scale times the kernels as if they were larger"
        sentences = {
            "starved": f"starved of blocks: {up_to}{percent(most['starved'])} of the time is in kernels whose grids "
            f"do not fill the SMs once; {remedy}",
            "launching": f"held back by short kernels: {up_to}{percent(most['launching'])} of the time goes to "
            f"starting and ending launches; {remedy}",
            "distance": f"far from every card that was measured: {up_to}{most['distance']:.1f} octaves beyond them, "
            f"in {first_few(self._far_keys)}; expect larger errors there",
        }
        return [
            (f"{subject} is " if self._designs == 1 else f"{due:,} of {self._designs:,} designs are ") + sentences[name]
            for name, due in self._due.items()
            if due
        ]

    def log(self, subject: str = "the design") -> None:
        for note in self.notes(subject):
            logging.getLogger("jaxmodel").warning(note)
