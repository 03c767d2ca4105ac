"""The slices of L2, each of which looks up one line at a time, and has one ALU for atomics and partial writes."""

from collections.abc import Iterator
from dataclasses import replace

import jax.numpy as jnp
from jax import Array

from jaxmodel.model.latencies import l2_cycle
from jaxmodel.model.mechanisms.crossbar import read_requests
from jaxmodel.model.smooth import greater, ratio
from jaxmodel.model.terms import Context, Station, Term


def terms(context: Context) -> Iterator[Term]:
    """Three things can bind. Every slice has its share of the look-ups, and of the sectors to modify. One that is hit
    again and again stays in the ALU, and is quicker; but when granules with c such operations each fall on S slices
    at random, the busiest slice gets about

    max(hottest granule, sum of c / S + sqrt(2 ln S x sum of c^2 / S)) operations.

    And floating-point operations on one address must await each other's results.
    """
    gpu, grid = context.gpu, context.kernel.grid
    atomics, stores, slices = context.kernel.atomics, context.kernel.stores, gpu["l2.slices"]

    def station(resource: str, operations: Array, key: str, meaning: str) -> Station:
        cycles = operations * gpu[key] * l2_cycle(gpu) / grid.blocks
        return Station(cycles, key, meaning, resource=resource, scope="chip", stages=grid.write_stages)

    def weighted(plain_and_double: Array) -> Array:
        return plain_and_double[0] + plain_and_double[1] * gpu["l2.double_atomic_cost"]

    reads = context.caches.traffic.l2_read_sectors
    look_ups = read_requests(context) * (1 + ratio(context.caches.remote_reads, reads)) / slices
    reading = station("mean slice", look_ups, "l2.request_interval", "looking up lines in L2")
    yield replace(reading, stages=grid.read_stages, queue=gpu["l2.queue"])
    partial = "stores that write part of a sector"
    yield station("mean slice", stores.partial_lines / slices, "l2.partial_line_interval", partial)
    yield station("mean slice", stores.partial_sectors / slices, "l2.partial_sector_interval", partial)
    yield station("mean slice", atomics.operations.sum() / slices, "l2.modify_interval", "atomics in L2")

    by_chance = weighted(atomics.granule_norm) * jnp.sqrt(2 * jnp.log(slices) / slices + 1e-9)
    busiest = greater(weighted(atomics.hottest_granule), weighted(atomics.operations) / slices + by_chance)
    yield station("busiest slice", busiest, "l2.hot_atomic_interval", "atomics that contend for a few lines")
    yield station("one address", atomics.hottest_sector, "l2.atomic_interval", "atomics that contend for one address")
