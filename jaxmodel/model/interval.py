"""How sure a prediction is: the interval in which four of five measurements should fall."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KIB, MIB
from jaxmodel.model.caches import misses_by_level
from jaxmodel.model.smooth import greater, largest, ratio, total
from jaxmodel.model.terms import Context

# What the fitted cards, and the ways that they were set up, span.
MEASURED_RANGES = {
    "sms": (8, 142),
    "clock": (0.885e9, 2.49e9),
    "sm.subcores": (4, 4),
    "sm.max_warps": (48, 64),
    "sm.registers": (65536, 65536),
    "pipes.fp32.lanes": (64, 128),
    "pipes.fp64.lanes": (2, 64),
    "pipes.tensor.lanes": (256, 2048),
    "l1.size": (128 * KIB, 256 * KIB),
    "l1.bandwidth": (128, 128),
    "l2.size": (5 * MIB, 96 * MIB),
    "l2.latency": (190, 320),
    "l2.bandwidth": (1000, 5000),
    "dram.latency": (400, 750),
    "dram.bandwidth": (0.6e12, 4.82e12),
}
_ATOMIC_KEYS = ("l2.atomic_interval", "l2.hot_atomic_interval")
_CACHE_EDGE = 2**0.5  # a working set within this factor of a cache's size is at its edge


def weaknesses(context: Context, time_shares: Mapping[str, Array], cycles: Array) -> dict[str, Array]:
    """How far each known weakness of the model bears on this prediction: 0 for not at all, 1 for wholly.

    Each has a key, `interval.NAME`.
    """
    grid = context.kernel.grid

    def share_of(*prefixes: str) -> Array:
        return total(share for key, share in time_shares.items() if key.startswith(prefixes)) / cycles

    running = 1 - share_of("launch.latency", "launch.warm_latency")
    return {
        "base": jnp.ones(()),
        "memory": share_of("l2.", "dram.", "crossbar.", "grid") - share_of(*_ATOMIC_KEYS),
        "atomics": share_of(*_ATOMIC_KEYS),
        "imbalance": running * greater(grid.imbalance.max(), 1 - grid.warp_balance),
        "cache_edge": running * _at_cache_edge(context),
        "coupled": running * context.kernel.paths.coupled,
        "sample": 1 - grid.traced,
        "distance": distance_from_measured(context.gpu),
    }


def half_width(weaknesses: Mapping[str, Array], gpu: Gpu) -> Array:
    """Independent errors add in squares. The interval is cycles x exp(-h) to cycles x exp(h) (equation 16).

    h = sqrt(sum over weaknesses of (interval.NAME x its amount)^2)
    """
    return jnp.sqrt(sum((gpu[f"interval.{name}"] * amount) ** 2 for name, amount in weaknesses.items()) + 1e-12)


def distance_from_measured(gpu: Gpu) -> Array:
    """The root of the sum of the squared octaves by which keys lie outside MEASURED_RANGES, less that of the card
    which the spec was calibrated on."""
    values = jnp.array([gpu[key] for key in MEASURED_RANGES], float)
    low, high = np.array([*MEASURED_RANGES.values()]).T
    octaves = jnp.log2(greater(greater(values / high, low / greater(values, low / 16)), 1))
    return greater(jnp.sqrt((octaves**2).sum() + 1e-12) - gpu["reference_distance"], 0)


def _at_cache_edge(context: Context) -> Array:
    """The share of L1's or of L2's misses that would come or go if the caches were a little smaller or larger."""
    kernel, gpu, warm, occupancy, _ = context

    def misses(factor: Array) -> Array:
        resized = gpu.set({"l2.size": gpu["l2.size"] * factor}), occupancy._replace(l1_size=occupancy.l1_size * factor)
        _, l2 = misses_by_level(kernel, *resized, warm)
        return jnp.stack([l2.reads, l2.fetched])

    smaller, larger = jax.vmap(misses)(jnp.array([1 / _CACHE_EDGE, _CACHE_EDGE]))
    return greater(largest(1 - ratio(larger, smaller, 1.0)), 0)
