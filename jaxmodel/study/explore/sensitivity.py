"""How time and energy answer each parameter: their slopes, and the true effect of a step, halving and doubling."""

import numpy as np
import pyarrow as pa

from jaxmodel.hardware.keys import KEYS, Key
from jaxmodel.hardware.values import is_whole
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.occupancy import STEPPED_KEYS
from jaxmodel.model.predict import ModelLike, predict, slopes
from jaxmodel.study.explore.cautions import THRESHOLDS, Cautions
from jaxmodel.study.explore.evaluate import Study
from jaxmodel.study.explore.objective import kernel_weights
from jaxmodel.study.refusals import require_launch

DIGITS = 6  # about what 32-bit floats hold; keys that act alike then tie, and rank in the order of KEYS
NOISE = 1e-5  # a smaller change of time may be rounding
STEP = 1.25  # what a generation of GPUs typically adds


def sensitivity(
    profile: ProfileLike,
    gpu: GpuLike,
    *,
    per_kernel: bool = False,
    constants: bool = False,
    model: ModelLike = "default",
    warm: bool = False,
) -> pa.Table:
    """A row for each key of the design, the most telling first. `constants` adds the model's own.

    `elasticity` is d log(time) / d log(value). Time answers SMs, slots, registers and shared memory in steps, so for
    those it is that of a real step, to a quarter more. `halved` and `doubled` are the time after that change over the
    time before it: null where a kernel could not launch, or the value would be out of bounds. With `per_kernel`, the
    rows of the whole mix (`kernel` is null) are followed by those of each kernel (`kernel` is its index).
    The same three follow for the joules and for the watts, as `joules_elasticity` and so on.
    """
    profile, gpu = loaded(profile, gpu)
    keys = [key for key in KEYS.values() if key.role == "design" or (constants and key.role == "constant")]
    keys = [key for key in keys if key.name != "power.limit" or gpu.is_limited]  # it takes several passes
    names = [key.name for key in keys]
    values = np.array([float(gpu[name]) for name in names])
    study = Study(profile, gpu, kernel_weights(profile, None), model, warm, per_kernel=True, designs=2 * len(keys))
    seconds, time_slopes = slopes(profile.arrays, gpu, study.model, warm)
    if np.isnan(seconds).any():
        require_launch(profile, gpu, predict(profile, gpu, model=study.model, warm=warm))

    is_stepped = np.isin(names, STEPPED_KEYS)
    scaled = np.where(
        [is_whole(key) for key in keys], np.floor(np.outer([0.5, 2], values) + 0.5), np.outer([0.5, 2], values)
    )
    stepped = np.where(is_stepped, [_a_step_up(key, value) for key, value in zip(keys, values, strict=True)], np.nan)
    time_ratios, energy_ratios = _ratios(study, keys, values, np.vstack([scaled, stepped]))

    def answers(own: np.ndarray, own_slopes: np.ndarray, ratios: np.ndarray) -> dict[str, np.ndarray]:
        """[whole and kernels, keys] each, from the kernels' own seconds or joules, by which they count."""

        def with_whole(by_kernel: np.ndarray) -> np.ndarray:
            whole = np.average(by_kernel, axis=1, weights=own)
            return np.vstack([whole, by_kernel.T] if per_kernel else [whole])

        local = own_slopes[:, [*map(list(KEYS).index, names)]].T * values[:, None]
        local, halved, doubled, after_step = map(with_whole, (local, *ratios))
        with np.errstate(all="ignore"):
            of_step = np.where(abs(after_step - 1) > NOISE, np.log(after_step) / np.log(stepped / values), 0)
        return {"elasticity": np.where(is_stepped, of_step, local), "halved": halved, "doubled": doubled}

    time = answers(seconds, time_slopes, time_ratios)
    energy = answers(*slopes(profile.arrays, gpu, study.model, warm, "joules"), energy_ratios)
    power = {name: energy[name] - time[name] if name == "elasticity" else energy[name] / time[name] for name in time}
    figures = time | {f"joules_{name}": energy[name] for name in time} | {f"watts_{name}": power[name] for name in time}
    figures = {name: figure.round(DIGITS) + 0.0 for name, figure in figures.items()}

    effect = np.nan_to_num(np.fmax(abs(figures["halved"] - 1), abs(figures["doubled"] - 1)))
    order = np.lexsort((-effect * (figures["elasticity"] == 0), -abs(figures["elasticity"])))
    kernel = np.repeat(np.arange(len(order)) - 1, len(names))
    return pa.table(
        ({"kernel": pa.array(kernel, mask=kernel < 0)} if per_kernel else {})
        | {"key": pa.array(names).take(order.ravel()), "value": values[order.ravel()]}
        | {name: pa.array(np.take_along_axis(a, order, 1).ravel(), from_pandas=True) for name, a in figures.items()}
    )


def _a_step_up(key: Key, value: float) -> float:
    """The first buildable value from STEP times this one."""
    return np.ceil(value * STEP / key.step) * key.step if key.step else value * STEP


def _ratios(study: Study, keys: list[Key], values: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """[2, changes, keys, kernels]: the seconds and the joules with one key at its tried value, over those of the GPU
    as it is. NaN if impossible."""
    is_amount = np.array([not key.choices for key in keys])
    change, key = np.nonzero(is_amount & (tried >= [k.low for k in keys]) & (tried <= [k.high for k in keys]))
    designs = np.tile(values, (1 + len(key), 1))
    designs[1 + np.arange(len(key)), key] = tried[change, key]
    outputs = study.evaluate({k.name: column for k, column in zip(keys, designs.T, strict=True)})
    Cautions(study.gpu).see({}, {name: outputs[name][:1] for name in THRESHOLDS}).log(study.gpu.name)
    figures = np.array([outputs["seconds"], outputs["joules"]], np.float64)
    ratios = np.full((2, *tried.shape, len(study.profile)), np.nan)
    ratios[:, change, key] = figures[:, 1:] / figures[:, :1]
    return ratios
