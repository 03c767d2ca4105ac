"""What each fix would gain: the kernel is predicted again without the fault."""

from collections.abc import Iterable
from typing import Any

import jax
import numpy as np

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.advice.rewrites import REWRITES, Case
from jaxmodel.model.predict import ModelLike, predict
from jaxmodel.model.prediction import Prediction
from jaxmodel.profiles.profile import Kernel, Profile
from jaxmodel.profiles.schema import flatten, unflatten

LEAST_GAIN = 0.02  # of the time: less is not worth an author's while
_KEYS = ("sms", "sm.max_warps", "sm.max_blocks", "sm.registers", "shared.max_size", "l1.size")


def fixes(
    profile: Profile, gpu: Gpu, prediction: Prediction, launches: Iterable[int], model: ModelLike, warm: bool
) -> dict[int, list[dict[str, Any]]]:
    """For each of some launches, its fixes by their gain. Each is taken alone, so the gains do not add up."""
    found: dict[int, list[dict[str, Any]]] = {launch: [] for launch in launches}
    leaves = flatten(profile.take([*found]).arrays)
    resident, seconds = np.asarray(prediction.resident_blocks), np.asarray(prediction.seconds)
    limits = {key: np.broadcast_to(gpu[key], len(profile)) for key in _KEYS}
    tried, rewritten = [], []
    for row, launch in enumerate(found):
        arrays, figures = unflatten([leaf[row] for leaf in leaves]), {k: v[launch] for k, v in limits.items()}
        case = Case(arrays, profile.kernels[launch].waste, figures, resident[launch])
        for fault, rewrite in REWRITES.items():
            if (kernel := rewrite(case)) is not None:
                tried.append((launch, fault))
                rewritten.append(flatten(kernel))
    if not tried:
        return found
    rows = np.array([launch for launch, _ in tried])
    each = jax.tree.map(lambda leaf: np.broadcast_to(leaf, len(profile))[rows], gpu)
    after = predict(Profile(unflatten(list(map(np.stack, zip(*rewritten, strict=True)))), ()), each, model, warm)
    for (launch, fault), time, cycles in zip(tried, after.seconds.tolist(), after.cycles.tolist(), strict=True):
        if time <= (1 - LEAST_GAIN) * seconds[launch]:
            place = _worst_line(profile.kernels[launch], fault)
            found[launch].append({"fault": fault, **place, "cycles": cycles, "seconds": time})
    return {launch: sorted(own, key=lambda fix: fix["seconds"]) for launch, own in found.items()}


def _worst_line(kernel: Kernel, fault: str) -> dict[str, Any]:
    places, shares = kernel.lines
    file, line, _ = places[int(np.argmax(shares[fault]))] if any(shares.get(fault, ())) else (None, None, None)
    return {"file": file, "line": line}
