"""Where the mean scheduler's cycles go."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.model.columns import column, of_kind, sums
from jaxmodel.model.constants import BURST_WAIT
from jaxmodel.model.prediction import STACK
from jaxmodel.model.smooth import TINY, clamp, lesser, ratio
from jaxmodel.model.terms import EVENTS, Context, Delay, Fixed, Station, Term
from jaxmodel.model.timing.placement import Placement
from jaxmodel.profiles.critical_path.dependences import MEMORY, PATH_EVENTS
from jaxmodel.profiles.critical_path.paths import TYPICAL_CORNER

_STALLS = tuple(part for part in STACK if part not in ("launch", "base", "idle"))
_WAITS = ("memory", "l1_hit", "l1_miss")


def cycle_stack(
    cycles: Array, terms: list[Term], shares: Array, context: Context, placement: Placement
) -> dict[str, Array]:
    """A scheduler issues for `base`, is idle while other SMs finish, and stalls for the reasons that its warps do.

    base = instructions / (SMs x sub-cores x issue width)
    idle = (cycles - fixed - starting blocks) x (1 - mean SM's blocks / busiest SM's)   [cycles]
    """
    kernel, gpu = context.kernel, context.gpu
    fixed = [term for term in terms if isinstance(term, Fixed)]
    fixed_parts = sums(column(term.cycles for term in fixed), (term.stack for term in fixed), STACK)
    running = cycles - fixed_parts.sum()
    base = kernel.demand.instructions / gpu["sm.issue_width"] / gpu["sm.subcores"] / gpu["sms"]
    starting = lesser(starting_blocks(terms, shares), running - base)
    unused = 1 - kernel.grid.blocks / gpu["sms"] / placement.blocks_an_sm
    idle = lesser((running - starting) * unused, running - starting - base)

    life = _warp_life(running - starting, terms, shares, context, placement)
    stalled = jnp.unstack((running - starting - idle - base) * life / life.sum())
    parts = {"launch": starting, "base": base, "idle": idle} | dict(zip(_STALLS, stalled, strict=True))
    return dict(zip(STACK, jnp.unstack(fixed_parts + column(parts[part] for part in STACK)), strict=True))


def starting_blocks(terms: list[Term], shares: Array) -> Array:
    """The cycles that go to starting blocks."""
    return (shares * np.array([term.stack == "launch" and not isinstance(term, Fixed) for term in terms])).sum()


def _warp_life(running: Array, terms: list[Term], shares: Array, context: Context, placement: Placement) -> Array:
    """[_STALLS] the cycles that the warps of one slot stall.

    A warp's life is its path, then queueing, which the stations answer for by their shares of the time. Where there
    are barriers, part of both is spent waiting for the block's other warps.
    """
    grid, paths, miss_share = context.kernel.grid, context.kernel.paths, context.caches.l1_miss_waits
    on_path = paths.mean[TYPICAL_CORNER]
    others = {"l1_hit": on_path[MEMORY] * (1 - miss_share), "l1_miss": on_path[MEMORY] * miss_share}
    others |= {"block": 1, "turnover": 1 - 1 / placement.waves, "straggle": 0}
    counts = jnp.append(on_path, column(others[event] for event in EVENTS[len(PATH_EVENTS) :]))
    delays, (stations, answered) = [t for t in terms if isinstance(t, Delay)], of_kind(Station, terms, shares)
    delayed = counts[np.array([EVENTS.index(delay.event) for delay in delays], int)] * placement.waves
    delayed *= column(delay.cycles for delay in delays) * np.array([delay.stack in _STALLS for delay in delays])
    # What a long block takes beyond the mean path is no queueing, so stations get no more than they answer for.
    queueing = (answered * np.array([station.stack != "launch" for station in stations])).sum()
    queued = answered * ratio(clamp(running - delayed.sum(), 0, queueing), queueing)
    spent = jnp.append(delayed, queued * np.array([station.stack in _STALLS for station in stations]))

    has_barriers = on_path[PATH_EVENTS.index("barrier")] > 0.5
    behind_burst = BURST_WAIT * has_barriers * (1 - 1 / grid.warps) * paths.in_phase
    on_memory = np.array([delay.event in _WAITS for delay in delays] + [True] * len(stations))
    own = spent * jnp.where(on_memory, 1 - behind_burst, grid.barrier_balance)
    life = sums(own, (term.stack for term in (*delays, *stations)), _STALLS)
    parts = np.array(_STALLS)
    return life + (spent - own).sum() * (parts == "sync") + TINY * (parts == "compute_structural")
