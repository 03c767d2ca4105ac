"""The default model: the mechanisms' costs, the time that they add up to, and who answers for that time."""

from collections import defaultdict
from typing import Any

import jax
import jax.numpy as jnp

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches import caches
from jaxmodel.model.core import core_costs
from jaxmodel.model.cycle_stack import cycle_stack
from jaxmodel.model.launch import launch_costs
from jaxmodel.model.memory import transfer_costs, wait_costs
from jaxmodel.model.occupancy import occupancy
from jaxmodel.model.prediction import Prediction, prediction
from jaxmodel.model.smooth import ceil, ratio
from jaxmodel.model.timing import kernel_cycles
from jaxmodel.profiles.schema import Arrays

_CHIP_WIDE = ("l2_reads.busy", "l2_writes.busy", "l2_fills.busy", "atomic.busy", "modify.busy", "dram.busy")


def default_model(kernel: Arrays, gpu: Gpu, warm: bool) -> Prediction:
    """Scaling every cost scales the time alike, so by Euler's theorem these shares add up to it:

    share of a cost c = c x d(cycles)/dc   [cycles]
    """
    fit = occupancy(kernel, gpu)
    found = caches(kernel, gpu, fit, warm)
    costs = core_costs(kernel, gpu) | wait_costs(kernel, gpu, found) | transfer_costs(kernel, gpu, found)
    costs |= launch_costs(kernel, gpu, found, warm)
    values = {name: jnp.asarray(cost.cycles, jnp.float32) for name, cost in costs.items()}
    cycles, slopes = jax.value_and_grad(kernel_cycles)(values, kernel, gpu, fit.resident, found.l1_miss_waits)
    shares = {name: jnp.maximum(values[name] * slopes[name], 0) for name in costs}

    grid, per_sm = kernel.grid, kernel.grid.blocks / gpu["sms"]
    time_shares: dict[str, Any] = defaultdict(float)
    utilization: dict[str, Any] = defaultdict(float)
    for name, cost in costs.items():
        time_shares[cost.key] += shares[name]
        if name.endswith(".busy"):
            busy = values[name] * (grid.blocks if name in _CHIP_WIDE else per_sm) / cycles
            utilization[cost.key] = jnp.maximum(utilization[cost.key], busy)

    busiest = ceil(per_sm)
    resident = jnp.minimum(fit.resident, busiest)
    filled = busiest / ceil(busiest / resident) / resident * jnp.maximum(per_sm, 1) / busiest
    running = 1 - ratio(shares["turnover"] + shares["interval"] + shares["start"], cycles - values["launch"])
    achieved = resident * filled * running * grid.warp_balance * grid.warps / gpu["sm.max_warps"]
    stack = cycle_stack(cycles, costs, shares, kernel, gpu, fit.resident, found.l1_miss_waits)
    return prediction(kernel, gpu, fit, found.traffic, cycles, achieved, stack, dict(utilization), dict(time_shares))
