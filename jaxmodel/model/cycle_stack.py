"""Where the mean scheduler's cycles go."""

import jax.numpy as jnp
from jax import Array

from jaxmodel.model.constants import BURST_WAIT
from jaxmodel.model.prediction import STACK
from jaxmodel.model.smooth import TINY, clamp, lesser, ratio
from jaxmodel.model.terms import Context, Delay, Fixed, Station, Term
from jaxmodel.model.timing.placement import Placement
from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS
from jaxmodel.profiles.critical_path.paths import TYPICAL_CORNER

_STALLS = tuple(part for part in STACK if part not in ("launch", "base", "idle"))
_WAITS = ("memory", "l1_hit", "l1_miss")


def cycle_stack(
    cycles: Array, terms: list[Term], shares: list[Array], context: Context, placement: Placement
) -> dict[str, Array]:
    """A scheduler issues for `base`, is idle while other SMs finish, and stalls for the reasons that its warps do.

    base = instructions / (SMs x sub-cores x issue width)
    idle = (cycles - fixed - starting blocks) x (1 - mean SM's blocks / busiest SM's)   [cycles]
    """
    kernel, gpu = context.kernel, context.gpu
    stack = dict.fromkeys(STACK, jnp.zeros(()))
    for term in terms:
        if isinstance(term, Fixed):
            stack[term.stack] += term.cycles
    running = cycles - sum(stack.values())
    base = kernel.demand.instructions / gpu["sm.issue_width"] / gpu["sm.subcores"] / gpu["sms"]
    starting = sum(s for t, s in zip(terms, shares, strict=True) if t.stack == "launch" and not isinstance(t, Fixed))
    starting = lesser(starting, running - base)
    unused = 1 - kernel.grid.blocks / gpu["sms"] / placement.blocks_an_sm
    idle = lesser((running - starting) * unused, running - starting - base)

    life = _warp_life(running - starting, terms, shares, context, placement)
    stalled = (running - starting - idle - base) / sum(life.values())
    parts = {"launch": starting, "base": base, "idle": idle} | {part: stalled * life[part] for part in _STALLS}
    return {part: stack[part] + parts[part] for part in STACK}


def _warp_life(
    running: Array, terms: list[Term], shares: list[Array], context: Context, placement: Placement
) -> dict[str, Array]:
    """The cycles that the warps of one slot stall, by part of the stack.

    A warp's life is its path, then queueing, which the stations answer for by their shares of the time. Where there
    are barriers, part of both is spent waiting for the block's other warps.
    """
    grid, paths, miss_share = context.kernel.grid, context.kernel.paths, context.caches.l1_miss_waits
    counts = dict(zip(PATH_EVENTS, paths.mean[TYPICAL_CORNER], strict=True))
    counts |= {"l1_hit": counts["memory"] * (1 - miss_share), "l1_miss": counts["memory"] * miss_share}
    counts |= {"block": 1, "turnover": 1 - 1 / placement.waves, "straggle": 0}
    delays = [(t, placement.waves * counts[t.event] * t.cycles) for t in terms if isinstance(t, Delay)]
    delays = [(term, spent) for term, spent in delays if term.stack in _STALLS]
    stations = [(term, share) for term, share in zip(terms, shares, strict=True) if isinstance(term, Station)]
    # What a long block takes beyond the mean path is no queueing, so stations get no more than they answer for.
    answered = sum(share for term, share in stations if term.stack != "launch")
    queued = ratio(clamp(running - sum(spent for _, spent in delays), 0, answered), answered)

    has_barriers = counts["barrier"] > 0.5
    behind_burst = BURST_WAIT * has_barriers * (1 - 1 / grid.warps) * paths.in_phase
    spent: list[tuple[Term, Array, Array]]
    spent = [(t, time, 1 - behind_burst if t.event in _WAITS else grid.barrier_balance) for t, time in delays]
    spent += [(term, share * queued, 1 - behind_burst) for term, share in stations if term.stack in _STALLS]
    life = dict.fromkeys(_STALLS, jnp.zeros(())) | {"compute_structural": jnp.asarray(TINY)}
    for term, time, own_share in spent:
        life[term.stack] += time * own_share
        life["sync"] += time * (1 - own_share)
    return life
