"""What misses the L1s, which are sectored, LRU and write-through."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches.tables import Anchors, at_capacity, capacity, unbounded
from jaxmodel.model.smooth import ratio
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import Arrays, L1Misses


class L1(NamedTuple):
    misses: L1Misses
    evicted_loads: Array  # sectors that miss, but would not in a larger L1
    evicted_waits: Array  # the same, as a share of the waits


def l1_misses(kernel: Arrays, gpu: Gpu, size: Array, anchors: Anchors) -> L1:
    """`size` is the bytes that the carve-out leaves, and `anchors` those around the GPU's placement."""
    cache = capacity(kernel.reuse, size * gpu["l1.usable"], gpu["l1.line"], gpu["l1.ways"], gpu["l1.scatter"])
    misses = _with_uncached_loads(L1Misses(*at_capacity(kernel.reuse.l1, anchors, cache)), kernel, gpu)
    first = L1Misses(*unbounded(kernel.reuse.l1, anchors))
    return L1(misses, misses.load + misses.local_load - first.load - first.local_load, misses.waits - first.waits)


def _with_uncached_loads(misses: L1Misses, kernel: Arrays, gpu: Gpu) -> L1Misses:
    """The global loads that `l1.global_loads` leaves out miss, however large L1 is."""
    loads, kept = kernel.demand.sectors[Access.LOAD], gpu["l1.global_loads"]
    uncached = jnp.where(kept < 0.5, 0, jnp.where(kept < 1.5, loads - kernel.demand.read_only_sectors, loads))
    return misses._replace(
        load=misses.load + ratio(uncached, loads) * (loads - misses.load),
        waits=misses.waits + ratio(uncached, loads + kernel.demand.sectors[Access.LOCAL_LOAD]) * (1 - misses.waits),
    )
