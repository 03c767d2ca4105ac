"""Measured launches, laid out so that one call of the model predicts each under its own clock and settings."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxmodel.compiled.conventions import is_concrete
from jaxmodel.errors import InputError
from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import find_key, parse_value
from jaxmodel.model.predict import ModelLike, chosen_model, predict, slopes
from jaxmodel.model.prediction import Prediction
from jaxmodel.profiles.profile import Profile
from jaxmodel.study.calibrate.measurements import Measurement
from jaxmodel.study.calibrate.pairing import Pairing


@dataclass(frozen=True)
class Cases:
    """Every array has an entry for each measured launch. A kernel that was measured twice is here twice."""

    profile: Profile
    settings: dict[str, np.ndarray]  # by key; NaN where the GPU's own value holds
    warm: np.ndarray
    log_cycles: np.ndarray  # measured; NaN if only the watts were
    clock_power: np.ndarray  # a time without a clock is converted at the GPU's own, even while that is being fitted
    model: Any  # from `chosen_model`

    @property
    def modes(self) -> list[bool]:
        """The values that `warm` takes."""
        return np.unique(self.warm).tolist()

    def own_gpus(self, gpu: Gpu) -> Gpu:
        where = np.where if is_concrete(gpu) else jnp.where
        return gpu.set({key: where(np.isnan(value), gpu[key], value) for key, value in self.settings.items()})

    def predict(self, gpu: Gpu) -> dict[bool, Prediction]:
        """By mode. Case i is entry i of the prediction for `warm[i]`."""
        return {warm: predict(self.profile, self.own_gpus(gpu), self.model, warm) for warm in self.modes}

    def linearize(self, gpu: Gpu, keys: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The Jacobian [cases, keys] and the residuals, from the backward pass that `sensitivity` compiles."""
        own = self.own_gpus(gpu)
        seconds, by_key = np.zeros(len(self.warm)), np.zeros((len(self.warm), len(KEYS)))
        for warm in self.modes:
            both = slopes(self.profile.arrays, own, self.model, warm)
            seconds[self.warm == warm], by_key[self.warm == warm] = (part[self.warm == warm] for part in both)
        columns = dict(zip(KEYS, by_key.T, strict=True))
        columns["clock"] += (1 - self.clock_power) / own["clock"]  # of cycles, not seconds
        jacobian = [columns[key] * np.isnan(self.settings.get(key, np.nan)) for key in keys]
        residuals = np.log(seconds * own["clock"]) - self.log_cycles - self.clock_power * np.log(gpu["clock"])
        return np.stack(jacobian, axis=1), residuals


def settings_of(row: Measurement, gpu: Gpu) -> dict[str, float]:
    """The keys that the measurement fixes. Its clock is the stated one, or else its cycles over its time."""
    clock = row.clock or (row.cycles / row.seconds if row.cycles and row.seconds else None)
    stated = {**row.settings, **({"clock": clock} if clock else {})}
    try:
        return {(key := find_key(name)).name: parse_value(key, value, gpu[key.name]) for name, value in stated.items()}
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from None


def lay_out(profile: Profile, gpu: Gpu, pairing: Pairing, model: ModelLike, warm: bool | None) -> Cases:
    """`warm` overrides what each measurement's format implies."""
    indices, rows = zip(*pairing.pairs, strict=True)
    own = [settings_of(row, gpu) for row in rows]
    cycles, powers = [], []
    for row, settings in zip(rows, own, strict=True):
        known = row.cycles or (row.sm_cycles and row.sm_cycles / settings.get("sms", float(gpu["sms"])))
        cycles.append(known or (row.seconds or np.nan) * settings.get("clock", 1))
        powers.append(not known and "clock" not in settings)
        if not powers[-1] and (gpu.is_limited or "power.limit" in settings):
            settings["power.limit"] = 0  # its clock or its cycles already show what the limit did
    flags = [row.warm if warm is None else warm for row in rows]
    return Cases(
        profile.take(indices),
        {key: np.array([settings.get(key, np.nan) for settings in own]) for key in set().union(*own)},
        np.array(flags),
        np.log(cycles),
        np.array(powers),
        chosen_model(model),
    )
