"""How time answers each parameter: its slope, and the true effect of halving and doubling."""

import numpy as np
import pyarrow as pa

from jaxmodel.hardware.keys import KEYS
from jaxmodel.hardware.values import is_whole
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import predict
from jaxmodel.study.explore.evaluate import Study
from jaxmodel.study.explore.objective import kernel_weights
from jaxmodel.study.refusals import require_launch

DIGITS = 6  # about what 32-bit floats hold; keys that act alike then tie, and rank in the order of KEYS
NOISE = 1e-5  # a smaller change of time may be rounding


def is_amount(name: str) -> bool:
    """Whether more or less of a key can change the time. The others are labels, or prices in area."""
    return not (KEYS[name].choices or name == "capability" or name.startswith("area."))


def sensitivity(
    profile: ProfileLike, gpu: GpuLike, *, per_kernel: bool = False, model: str = "default", warm: bool = False
) -> pa.Table:
    """A row for each key, the most telling first.

    `elasticity` is d log(time) / d log(value). `halved` and `doubled` are the time after that change over the time
    before it: null where a kernel could not launch, or the value would be out of bounds. With `per_kernel`, the rows
    of the whole mix (`kernel` is null) are followed by those of each kernel (`kernel` is its index in the profile).
    """
    profile, gpu = loaded(profile, gpu)
    names = list(KEYS)
    values = np.array([float(gpu[name]) for name in names])
    study = Study(profile, gpu, kernel_weights(profile, None), model, warm, per_kernel=True, designs=2 * len(names))
    seconds, slopes = study.slopes({})
    if np.isnan(seconds).any():
        require_launch(profile, gpu, predict(profile, gpu, model=model, warm=warm))
    tried = np.array([values / 2, values * 2])
    tried = np.where([is_whole(key) for key in KEYS.values()], np.floor(tried + 0.5), tried)
    ratios = _ratios(study, values, tried)
    with np.errstate(all="ignore"):
        across = _secant((tried / values)[..., None], ratios)
    is_flat_count = ((slopes * values).T.round(DIGITS) == 0) & np.array(
        [[key.unit == "count"] for key in KEYS.values()]
    )
    elasticity = np.where(is_flat_count, across, (slopes * values).T) * np.array([[is_amount(name)] for name in names])

    def with_whole(by_kernel: np.ndarray) -> np.ndarray:
        """[keys, kernels] to [whole and kernels, keys]. Kernels count by their time."""
        whole = np.average(by_kernel, axis=1, weights=seconds)
        return np.vstack([whole, by_kernel.T] if per_kernel else [whole]).round(DIGITS) + 0.0

    elasticity, halved, doubled = map(with_whole, (elasticity, *ratios))
    effect = np.nan_to_num(np.fmax(abs(halved - 1), abs(doubled - 1))) * (elasticity == 0)
    is_unit = np.broadcast_to(np.array(names) == "reference_clock", effect.shape)  # it only mirrors DRAM's delays
    order = np.lexsort((-effect, -abs(elasticity), is_unit))
    kernel = np.repeat(np.arange(len(order)) - 1, len(names))
    figures = {"elasticity": elasticity, "halved": halved, "doubled": doubled}
    return pa.table(
        ({"kernel": pa.array(kernel, mask=kernel < 0)} if per_kernel else {})
        | {"key": pa.array(names).take(order.ravel()), "value": values[order.ravel()]}
        | {name: pa.array(np.take_along_axis(a, order, 1).ravel(), from_pandas=True) for name, a in figures.items()}
    )


def _ratios(study: Study, values: np.ndarray, tried: np.ndarray) -> np.ndarray:
    """[changes, keys, kernels]: the time with one key at its tried value, over the time as it is. NaN if impossible."""
    keys = list(KEYS.values())
    amounts = np.array([is_amount(name) for name in KEYS])
    change, key = np.nonzero(amounts & (tried >= [k.low for k in keys]) & (tried <= [k.high for k in keys]))
    designs = np.tile(values, (1 + len(key), 1))
    designs[1 + np.arange(len(key)), key] = tried[change, key]
    seconds = study.evaluate(dict(zip(KEYS, designs.T, strict=True)))["seconds"].astype(np.float64)
    ratios = np.full((*tried.shape, len(study.profile)), np.nan)
    ratios[change, key] = seconds[1:] / seconds[0]
    return ratios


def _secant(factors: np.ndarray, ratios: np.ndarray) -> np.ndarray:
    """The slope from half to double, for a count that stands between two steps. A side with no time is left out."""
    known = np.isfinite(ratios) & (factors > 0) & np.isfinite(factors)
    run, rise = (np.diff(np.log(np.where(known, part, 1)), axis=0)[0] for part in (factors, ratios))
    return np.where(abs(rise) > NOISE, rise / run, 0)
