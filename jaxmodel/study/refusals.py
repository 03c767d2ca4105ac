"""Says why a kernel cannot launch."""

from typing import TYPE_CHECKING

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.prediction import REFUSALS, Prediction
from jaxmodel.names import short_name
from jaxmodel.text import quantity

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu
    from jaxmodel.profiles import Profile


def require_launch(profile: "Profile", gpu: "Gpu", prediction: Prediction) -> None:
    """Raise InputError, naming the first kernel that does not fit on the GPU and the key that is too small."""
    refusals = np.asarray(prediction.refusal).astype(int)
    refused = np.flatnonzero(refusals)
    if refused.size == 0:
        return
    kernel, key = profile.kernels[refused[0]], REFUSALS[refusals[refused[0]]]
    launch = kernel.launch
    needs = {
        "sm.max_warps": f"a block has {-(-launch.threads // 32)} warps",
        "sm.registers": f"a block has {launch.threads:,} threads of {launch.registers} registers",
        "shared.max_size": f"a block needs {quantity(launch.shared_bytes, 'bytes')} of shared memory",
        "capability": f"a block needs {quantity(launch.shared_bytes, 'bytes')} of shared memory, over the 48 KiB "
        "allowed below capability 70",
        "pipes.tensor.lanes": "it uses tensor cores",
    }.get(key, "it needs more")
    if key == "shared.max_size":  # the smallest of three keys sets the limit
        needs += " and the driver 1 KiB more" if gpu["capability"] >= 80 and not gpu["sm.allocation"] else ""
        key = min((k for k in (key, "l1.size", "shared.carveout") if k == key or gpu[k] > 0), key=lambda k: gpu[k])
    others = f" (nor can {refused.size - 1:,} more)" if refused.size > 1 else ""
    raise InputError(
        f"{kernel.source}: {short_name(launch.name)} cannot launch on {gpu.name}{others}: {needs}, and {key} is "
        f"{quantity(float(gpu[key]), KEYS[key].unit)}; choose another --gpu, or raise it with --set"
    )
