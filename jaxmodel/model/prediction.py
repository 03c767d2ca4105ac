"""What a model returns."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS
from jaxmodel.model.constants import UNFITTED_HALF_WIDTH
from jaxmodel.model.energy import activity, energy
from jaxmodel.model.occupancy import OCCUPANCY_LIMITS as OCCUPANCY_LIMITS
from jaxmodel.model.occupancy import REFUSALS as REFUSALS
from jaxmodel.model.occupancy import Occupancy
from jaxmodel.notebook import html_table
from jaxmodel.profiles.schema import Arrays

STACK = ("launch", "base", "compute_data", "compute_structural", "memory_data", "memory_structural", "sync", "idle")
SMALL_GRID = "grid"  # stands among the keys for the time that is lost because SMs get no block

Causes = dict[str, dict[str, Array]]  # cycles by key, and then by cause in words ("" if the model does not say)


def bottleneck_names() -> list[str]:
    return [SMALL_GRID, *KEYS]


class Traffic(NamedTuple):
    """Hit rates are fractions, NaN where there was no access. A sector is 32 bytes."""

    l1_size: Array  # bytes left to L1 by the carve-out
    l1_hit_rate: Array
    l1_load_hit_rate: Array
    l1_store_hit_rate: Array
    l1_local_hit_rate: Array
    l2_hit_rate: Array
    l2_load_hit_rate: Array
    l2_atomic_hit_rate: Array
    global_load_requests: Array
    global_load_sectors: Array
    global_store_requests: Array
    global_store_sectors: Array
    l2_read_sectors: Array
    l2_write_sectors: Array
    dram_read_sectors: Array
    dram_write_sectors: Array


class Prediction(NamedTuple):
    """Every array has the kernels on its last axis. `cycles` and `seconds` are NaN where `refusal` is not 0."""

    cycles: Array
    seconds: Array
    refusal: Array
    ipc: Array  # warp instructions a cycle, whole chip
    theoretical_occupancy: Array
    achieved_occupancy: Array
    resident_blocks: Array
    occupancy_limits: dict[str, Array]
    traffic: Traffic
    cycle_stack: dict[str, Array]  # by STACK; sums to `cycles`
    utilization: dict[str, Array]  # by key: the busy share of each resource that has a rate
    time_shares: dict[str, Array]  # by key: the cycles that each resource accounts for
    bottleneck: Array  # index into `sorted(time_shares)`: the key with the largest share
    causes: Causes  # `time_shares` in more detail
    cycles_low: Array  # four of five measurements should fall between these two
    cycles_high: Array
    weaknesses: dict[str, Array]  # what widens that interval, each from 0 up: see model/interval.py
    clock: Array  # Hz: the GPU's own, unless `power.limit` lowers it
    joules: Array
    watts: Array
    energy: dict[str, Array]  # joules, by the PARTS of model/energy.py

    def __getattr__(self, name: str) -> Array:
        """The fields of `traffic` read as the prediction's own: `prediction.l1_hit_rate`."""
        if name not in Traffic._fields:
            raise AttributeError(name)
        return getattr(self.traffic, name)

    def _repr_html_(self) -> str | None:
        if np.ndim(self.cycles) != 1:  # many designs at once
            return None
        names = ("cycles", "seconds", "joules", "watts", "ipc", "achieved_occupancy", "l1_hit_rate", "l2_hit_rate")
        columns = {name: np.asarray(getattr(self, name)).tolist() for name in names}
        columns["bottleneck"] = np.array(sorted(self.time_shares))[np.asarray(self.bottleneck)].tolist()
        return html_table(columns, "A row for each kernel; jaxmodel.summarize adds their names")


def prediction(
    kernel: Arrays,
    gpu: Gpu,
    fit: Occupancy,
    traffic: Traffic,
    cycles: Array,
    achieved_occupancy: Array,
    cycle_stack: dict[str, Array],
    utilization: dict[str, Array],
    causes: Causes,
) -> Prediction:
    """One kernel's prediction, with the fields that every model derives alike. Its interval is that of a model
    that nobody has fitted."""
    time_shares = {key: sum(parts.values(), jnp.zeros(())) for key, parts in causes.items()}
    # Adding the NaN, rather than selecting it, keeps it out of the other kernels' gradients.
    refused = jnp.where(fit.refusal > 0, jnp.nan, 0)
    seconds = cycles / gpu["clock"]
    parts = energy(activity(kernel, traffic, cycle_stack, cycles), seconds, gpu)
    joules = sum(parts.values(), jnp.zeros(()))
    return Prediction(
        cycles=cycles + refused,
        seconds=seconds + refused,
        refusal=fit.refusal,
        ipc=kernel.demand.instructions / cycles + refused,
        theoretical_occupancy=jnp.where(fit.refusal > 0, 0, fit.resident * kernel.grid.warps / gpu["sm.max_warps"]),
        achieved_occupancy=achieved_occupancy + refused,
        resident_blocks=jnp.where(fit.refusal > 0, 0, fit.resident),
        occupancy_limits=fit.limits,
        traffic=traffic,
        cycle_stack={part: cycle_stack[part] + refused for part in STACK},
        utilization=utilization,
        time_shares=time_shares,
        bottleneck=jnp.argmax(jnp.stack([time_shares[key] for key in sorted(time_shares)])),
        causes=causes,
        cycles_low=cycles * np.exp(-UNFITTED_HALF_WIDTH) + refused,
        cycles_high=cycles * np.exp(UNFITTED_HALF_WIDTH) + refused,
        weaknesses={},
        clock=jnp.asarray(gpu["clock"], float),
        joules=joules + refused,
        watts=joules / seconds + refused,
        energy={part: spent + refused for part, spent in parts.items()},
    )
