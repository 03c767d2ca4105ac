"""Where the mean scheduler's cycles go."""

import jax.numpy as jnp
from jax import Array

from ..hardware.gpu import Gpu
from ..profiles.dependences import COSTS
from ..profiles.layout import Arrays
from .costs import Costs
from .prediction import STACK
from .smooth import TINY, ceil, ratio

_TYPICAL_CORNER = 1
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
    grid, counts = kernel.grid, dict(zip(COSTS, kernel.paths.mean[_TYPICAL_CORNER], strict=True))
    per_sm = grid.blocks / gpu["sms"]
    busiest, base = ceil(per_sm), kernel.demand.instructions / gpu["sm.subcores"] / gpu["sms"]
    launch = jnp.minimum(sum(shares[name] for name in costs if costs[name].stack == "launch"), cycles - base)
    idle = jnp.minimum((cycles - launch) * (1 - per_sm / busiest), cycles - launch - base)

    def by_part(amounts: dict[str, Array]) -> dict[str, Array]:
        return {p: sum((x for name, x in amounts.items() if costs[name].stack == p), jnp.zeros(())) for p in _STALLS}

    waves = ceil(busiest / resident)
    wait = (1 - missing) * costs["l1.wait"].cycles + costs["l2.wait"].cycles + costs["dram.wait"].cycles
    memory = waves * counts.pop("memory") * wait
    path = by_part({name: waves * count * costs[name].cycles for name, count in counts.items()})
    rates = {name: share for name, share in shares.items() if name.endswith((".busy", ".queue"))}
    queued = jnp.maximum(cycles - launch - memory - sum(path.values()), 0)
    queues = by_part({name: queued * ratio(share, sum(rates.values())) for name, share in rates.items()})

    in_bursts = _BURST_WAIT * (counts["barrier"] > 0.5) * (1 - 1 / grid.warps) * kernel.paths.in_phase
    life = {part: path[part] * grid.barrier_balance + queues[part] * (1 - in_bursts) for part in _STALLS}
    life["memory_data"] += memory * (1 - in_bursts)
    life["sync"] += sum(path.values()) * (1 - grid.barrier_balance) + (sum(queues.values()) + memory) * in_bursts
    life["compute_structural"] += TINY
    stalled = cycles - launch - idle - base
    stack = {part: stalled * (time / sum(life.values())) for part, time in life.items()}
    return stack | {"launch": launch, "base": base, "idle": idle}
