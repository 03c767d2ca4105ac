"""Where the mean scheduler's cycles go."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.costs import Costs
from jaxmodel.model.prediction import STACK
from jaxmodel.model.smooth import TINY, ceil, clamp, lesser, ratio
from jaxmodel.profiles.critical_path.dependences import COSTS, MEMORY
from jaxmodel.profiles.critical_path.paths import TYPICAL_CORNER
from jaxmodel.profiles.schema import Arrays

_STALLS = tuple(part for part in STACK if part not in ("launch", "base", "idle"))
# Warps that are served in one burst finish over about half of it, so on average they wait this much for the last.
_BURST_WAIT = 1 / 4


def cycle_stack(
    cycles: Array, costs: Costs, shares: dict[str, Array], kernel: Arrays, gpu: Gpu, resident: Array, missing: Array
) -> dict[str, Array]:
    """It is idle while other SMs finish, issues for `base`, and stalls for the rest, for the reasons that its warps do.

    A warp's life is its path, then queueing, which the rates answer for by their `shares` of the time. Where there are
    barriers, part of both is spent waiting for the block's other warps.
    """
    grid, counts = kernel.grid, kernel.paths.mean[TYPICAL_CORNER]
    per_sm = grid.blocks / gpu["sms"]
    busiest, base = ceil(per_sm), kernel.demand.instructions / gpu["sm.issue_width"] / gpu["sm.subcores"] / gpu["sms"]
    launch = lesser(sum(shares[name] for name in costs if costs[name].stack == "launch"), cycles - base)
    idle = lesser((cycles - launch) * (1 - per_sm / busiest), cycles - launch - base)

    def parts_of(names: Sequence[str]) -> np.ndarray:
        return np.array([[name in costs and costs[name].stack == part for name in names] for part in _STALLS], float)

    waves = ceil(busiest / resident)
    wait = (1 - missing) * costs["l1.wait"].cycles + costs["l2.wait"].cycles + costs["dram.wait"].cycles
    memory = waves * counts[MEMORY] * wait
    path = parts_of(COSTS) @ (
        waves * counts * jnp.stack([costs[name].cycles if name in costs else 0 for name in COSTS])
    )
    rates = [name for name in shares if name.endswith((".busy", ".queue"))]
    rate_shares = jnp.stack([shares[name] for name in rates])
    # What a long block takes beyond the mean path is no queueing, so the rates get no more than they answer for.
    queued = clamp(cycles - launch - memory - path.sum(), 0, rate_shares.sum())
    queues = parts_of(rates) @ rate_shares * ratio(queued, rate_shares.sum())
    off_path = queues + memory * _is("memory_data")

    in_bursts = _BURST_WAIT * (counts[COSTS.index("barrier")] > 0.5) * (1 - 1 / grid.warps) * kernel.paths.in_phase
    own = path * grid.barrier_balance + off_path * (1 - in_bursts)
    life = own + (path + off_path - own).sum() * _is("sync") + TINY * _is("compute_structural")
    stalls = (cycles - launch - idle - base) * (life / life.sum())
    return dict(zip(_STALLS, stalls, strict=True)) | {"launch": launch, "base": base, "idle": idle}


def _is(part: str) -> np.ndarray:
    return np.array([stall == part for stall in _STALLS], float)
