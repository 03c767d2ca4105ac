"""How a grid's blocks are dealt to the SMs."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmodel.model.constants import EXTREME_OF_SUMS, SMS_IN_STEP
from jaxmodel.model.smooth import ceil, floor, greater, interpolate, lesser
from jaxmodel.model.terms import Context
from jaxmodel.profiles.schema import SUBCORE_COUNTS


class Placement(NamedTuple):
    sms: Array  # that can be used
    blocks_an_sm: Array  # on the busiest SM, over the whole kernel
    waves: Array  # blocks that pass through one of its slots
    in_flight: Array  # blocks on the chip, while the grid lasts
    load: dict[str, Array]  # by scope: the work of the busiest sub-core, SM or chip, in mean blocks
    lone_load: dict[str, Array]  # the same, of one block
    starting_load: dict[str, Array]  # the same, of the blocks that start from rest


def place(context: Context) -> Placement:
    """N blocks of w warps go to S SMs, each with C sub-cores (equation 3).

    B = ceil(N / S)
    SM's load = B + min(spread x sqrt(1.5 k ln S), k x (heaviest block - 1))
    sub-core's load = ceil(B w / C) / (w / C) + (skew - 1) x waves + (SM's load - B)   [blocks]

    The first k blocks of an SM are dealt blindly, so the unluckiest of S SMs gets more than its share of the work,
    though never more than k of the heaviest; later ones go where there is room. k is what the roomiest SM built so far
    would take, whatever this one holds, so that more room never costs time. A block's heavy warps load one sub-core
    `skew` times as much as the mean, which evens out among the blocks of a wave. SMs that cannot make up a whole
    cluster stay unused.
    """
    grid, gpu = context.kernel.grid, context.gpu
    sms = jnp.where(gpu["sms"] > grid.cluster, floor(gpu["sms"] / grid.cluster) * grid.cluster, gpu["sms"])
    blocks_an_sm = ceil(grid.blocks / sms)
    waves = _waves(blocks_an_sm, context)
    starting = lesser(blocks_an_sm, grid.roomy_occupancy)
    bad_luck = grid.work_spread * jnp.sqrt(EXTREME_OF_SUMS * starting * jnp.log(sms) + 1e-6)
    bad_luck = lesser(bad_luck, starting * (grid.heaviest_work - 1))

    warps_a_subcore = grid.warps / gpu["sm.subcores"]
    skew = interpolate(gpu["sm.subcores"], jnp.array(SUBCORE_COUNTS), grid.subcore_skew)

    def loads(on_sm: Array, waves: Array, extra: Array, on_chip: Array) -> dict[str, Array]:
        on_subcore = ceil(on_sm * warps_a_subcore) / warps_a_subcore + (skew - 1) * waves
        return {"subcore": on_subcore + extra, "sm": on_sm + extra, "chip": on_chip}

    starting_on_chip = lesser(grid.roomy_occupancy * lesser(sms, SMS_IN_STEP), grid.blocks)
    one, none = jnp.ones(()), jnp.zeros(())
    return Placement(
        sms=sms,
        blocks_an_sm=blocks_an_sm,
        waves=waves,
        in_flight=lesser(context.occupancy.resident * sms, grid.blocks),
        load=loads(blocks_an_sm, waves, bad_luck, grid.blocks),
        lone_load=loads(one, one, none, one),
        starting_load=loads(starting, one, none, starting_on_chip),
    )


def _waves(blocks_an_sm: Array, context: Context) -> Array:
    """An SM holds n whole blocks. A warp that ends early frees its slot and registers, though not its block's shared
    memory, so later blocks start sooner. Half a block's room is lost on average, to what does not fit.

    m = n + early_release x (min((n - 1/2) / warp balance, blocks that other limits allow) - n),   at least n
    waves = 1 + (ceil(B / n) - 1) x n / m
    """
    resident, limits = context.occupancy.resident, context.occupancy.limits
    by_live_warps = (resident - 0.5) / context.kernel.grid.warp_balance
    possible = lesser(by_live_warps, lesser(limits["sm.max_blocks"], limits["shared.max_size"]))
    in_effect = resident + context.gpu["sm.early_release"] * greater(possible - resident, 0)
    return 1 + (ceil(blocks_an_sm / resident) - 1) * resident / in_effect
