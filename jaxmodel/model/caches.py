"""Hits, misses and traffic, read from the profile's capacity tables."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.occupancy import Occupancy
from jaxmodel.model.prediction import Traffic
from jaxmodel.model.smooth import between, interpolate, norm, ratio
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import ANCHORS, BINS, BINS_AN_OCTAVE, LINE_SIZES, Arrays, Reuse


class Caches(NamedTuple):
    traffic: Traffic
    l1_miss_waits: Array  # share of a warp's waits that end at L2 or beyond
    far_waits: Array  # at the other partition of L2 or beyond
    dram_waits: Array
    joined: Array  # share of the waits on DRAM whose fetch another block began
    remote_reads: Array  # sectors that one partition of L2 reads from another


class Anchors(NamedTuple):
    """The tables to blend, as rows of the profile's tables with their leading axes joined."""

    rows: Array
    weights: Array


def knee(tables: Array, anchors: Anchors, lines: Array, ways: Array, scatter: Array) -> Array:
    """What misses in a cache of this many lines: the tables' mean at three points around that capacity.

    Sets fill unevenly, so some evict early and others late. The points lie this many octaves apart:

    width = scatter / sqrt(ways)
    """
    octaves = jnp.log2(jnp.maximum(lines, 1)) + scatter / jnp.sqrt(ways) * np.array([-1, 0, 1])
    position = jnp.clip(BINS_AN_OCTAVE * octaves, 0, BINS - 1)
    index = jnp.minimum(jnp.floor(position), BINS - 2)
    cells = anchors.rows[:, None] * BINS + jnp.concatenate([index, index + 1]).astype(int)
    weights = anchors.weights[:, None] * jnp.concatenate([index + 1 - position, position - index]) / 3
    return _blend(tables, cells.ravel(), weights.ravel())


def unbounded(tables: Array, anchors: Anchors) -> Array:
    """What misses in any cache."""
    return _blend(tables, anchors.rows * BINS + BINS - 1, anchors.weights)


def _blend(tables: Array, cells: Array, weights: Array) -> Array:
    rows = tables.reshape(-1, tables.shape[-1]).at[cells].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return (weights[:, None] * rows).sum(axis=0)


def lines_in(size: Array, line: Array, reuse: Reuse) -> Array:
    """A capacity in the profile's 128-byte lines. Another line size holds more or less by how fully it is used."""
    occupied = interpolate(line, jnp.array(LINE_SIZES), reuse.footprint)
    return size / LINE * ratio(reuse.footprint[LINE_SIZES.index(LINE)], occupied, 1.0)


def distinct_l2_size(gpu: Gpu) -> Array:
    """Bytes of distinct data that L2 holds, when its partitions keep copies of each other's lines."""
    return gpu["l2.size"] / (1 + gpu["l2.replication"] * (1 - 1 / gpu["l2.partitions"]))


def write_backs(reuse: Reuse, gpu: Gpu, dirtied: Array, lines: Array, warm: bool) -> tuple[Array, Array]:
    """The sectors that a launch writes to DRAM, and those that it leaves dirty in an L2 of `lines` distinct lines.

    written = dirtied + inherited - overwritten while dirty - left

    L2 holds at most `l2.dirty_share` of its size dirty. One launch inherits what the one before left, so over an
    application every dirtied sector is written, overwritten, or still in L2 at the end.
    """
    room = gpu["l2.dirty_share"] * gpu["l2.size"] / SECTOR

    def at(tables: Array, capacity: Array) -> Array:
        return knee(tables, Anchors(jnp.zeros(1, int), jnp.ones(1)), capacity, gpu["l2.ways"], gpu["l2.scatter"])

    def in_room(sectors: Array) -> Array:
        return sectors - (norm([sectors, room], 8) - room)  # a smooth minimum

    if not warm:
        left = in_room(at(reuse.left_dirty[:, None], lines)[0])
        return jnp.maximum(dirtied - left, 0), left
    inherited, overwritten, _, left = at(reuse.carried, lines)
    overwritten = jnp.minimum(overwritten, at(reuse.carried, room * SECTOR / LINE)[2])
    return jnp.maximum(dirtied + in_room(inherited) - overwritten - in_room(left), 0), in_room(left)


def caches(kernel: Arrays, gpu: Gpu, fit: Occupancy, warm: bool) -> Caches:
    """Write-through L1s and a write-back L2, both sectored and LRU.

    With P partitions, a line is cached in its home and, a share 1 - 1/P of the time, near its reader too. So L2 holds
    size / (1 + replication x (1 - 1/P)) of distinct data, and one partition size / P. A read that its own block
    touched last misses L2 only if it missed L1.
    """
    reuse, sectors = kernel.reuse, kernel.demand.sectors
    partitions, remote = gpu["l2.partitions"], 1 - 1 / gpu["l2.partitions"]
    l1_lines = lines_in(fit.l1_size * gpu["l1.usable"], gpu["l1.line"], reuse)
    l2_lines = lines_in(gpu["l2.size"], gpu["l2.line"], reuse)
    distinct_lines = l2_lines * distinct_l2_size(gpu) / gpu["l2.size"]
    (i, along_sms), (j, along_resident) = between(gpu["sms"], reuse.sms), between(fit.resident, reuse.resident)
    blend = jnp.outer(jnp.stack([1 - along_sms, along_sms]), jnp.stack([1 - along_resident, along_resident]))
    corners = Anchors(i * ANCHORS + j + np.array([0, 1, ANCHORS, ANCHORS + 1]), blend.ravel())
    k, along_flight = between(jnp.minimum(gpu["sms"] * fit.resident, kernel.grid.blocks), reuse.in_flight)
    fetch = (jnp.asarray(gpu["dram.fetch"]) > 1.5 * SECTOR).astype(int)
    flights = Anchors(2 * k + fetch + np.array([0, 2]), jnp.stack([1 - along_flight, along_flight]))

    def in_l2(tables: Array, anchors: Anchors, lines: Array = distinct_lines) -> Array:
        return knee(tables, anchors, lines, gpu["l2.ways"], gpu["l2.scatter"])

    l1 = knee(reuse.l1, corners, l1_lines, gpu["l1.ways"], gpu["l1.scatter"])
    l1 = _with_uncached_loads(l1, kernel, gpu)
    load, store, local_load, local_store, l1_miss_waits = l1
    evicted = l1 - unbounded(reuse.l1, corners)
    own, other, read_missed, atomic_missed, dirtied = in_l2(reuse.l2, flights)
    _, first_fetched, first_missed, first_atomic, _ = unbounded(reuse.l2, flights)
    # The share of first reads that earlier kernels left.
    found = 1 - in_l2(reuse.warm[:, None], Anchors(jnp.zeros(1, int), jnp.ones(1)))[0] if warm else 0.0

    reads = load + local_load + sectors[Access.BYPASS]
    writes, atomics = sectors[Access.STORE] + sectors[Access.LOCAL_STORE], sectors[Access.ATOMIC]
    own_fetched = jnp.minimum(own, (evicted[0] + evicted[2]) * (1 + fetch))
    fetched = other + own_fetched - found * first_fetched
    read_missed = jnp.minimum(read_missed * ratio(other + own_fetched, other + own) - found * first_missed, reads)
    atomic_missed = jnp.minimum(atomic_missed - found * first_atomic, atomics)
    written, _ = write_backs(reuse, gpu, dirtied, distinct_lines, warm)
    fetched += reuse.partial_sectors * jnp.minimum(ratio(written, dirtied), 1)

    # Of a sector's n reads, the first that comes from another partition misses there and then hits at home.
    repeats = ratio(reads, read_missed + found * first_missed, 1.0)
    second = (
        (read_missed + found * first_missed) * jnp.maximum(1 / partitions - partitions**-repeats, 0) * (partitions - 1)
    )
    fabric = second + remote * (read_missed + writes + atomics)
    lookups = reads + writes + atomics + fabric
    missed = (read_missed + atomic_missed) * (1 + remote) + second

    def waits_beyond(lines: Array, found: Array | float) -> Array:
        first_on_sm, anywhere = in_l2(reuse.waits, corners, lines)
        beyond = first_on_sm + jnp.minimum(anywhere - first_on_sm, evicted[4])
        return jnp.maximum(beyond - found * unbounded(reuse.waits, corners)[0], 0)

    dram_waits = waits_beyond(distinct_lines, found)
    loads, local = (
        sectors[Access.LOAD] + sectors[Access.BYPASS],
        sectors[Access.LOCAL_LOAD] + sectors[Access.LOCAL_STORE],
    )
    traffic = Traffic(
        l1_size=fit.l1_size,
        l1_hit_rate=_hit_rate(reads + store + local_store + atomics, sectors.sum()),
        l1_load_hit_rate=_hit_rate(load + sectors[Access.BYPASS], loads),
        l1_store_hit_rate=_hit_rate(store, sectors[Access.STORE]),
        l1_local_hit_rate=_hit_rate(local_load + local_store, local),
        l2_hit_rate=_hit_rate(missed, lookups),
        l2_load_hit_rate=_hit_rate(read_missed + second, reads),
        l2_atomic_hit_rate=_hit_rate(atomic_missed, atomics),
        global_load_requests=kernel.demand.requests[Access.LOAD] + kernel.demand.requests[Access.BYPASS],
        global_load_sectors=loads,
        global_store_requests=kernel.demand.requests[Access.STORE],
        global_store_sectors=sectors[Access.STORE],
        l2_read_sectors=reads,
        l2_write_sectors=writes,
        dram_read_sectors=fetched,
        dram_write_sectors=written,
    )
    return Caches(
        traffic,
        l1_miss_waits,
        waits_beyond(l2_lines / partitions, found),
        dram_waits,
        reuse.joined[k] * (1 - along_flight) + reuse.joined[k + 1] * along_flight,
        second + remote * read_missed,
    )


def _with_uncached_loads(l1: Array, kernel: Arrays, gpu: Gpu) -> Array:
    """[L1_FIELDS] what misses L1, when the global loads that `l1.global_loads` leaves out miss however big it is."""
    sectors, kept = kernel.demand.sectors, gpu["l1.global_loads"]
    plain = sectors[Access.LOAD] - kernel.demand.read_only_sectors
    uncached = jnp.where(kept < 0.5, 0, jnp.where(kept < 1.5, plain, sectors[Access.LOAD]))
    load, store, local_load, local_store, waits = l1
    load += ratio(uncached, sectors[Access.LOAD]) * (sectors[Access.LOAD] - load)
    waits += ratio(uncached, sectors[Access.LOAD] + sectors[Access.LOCAL_LOAD]) * (1 - waits)
    return jnp.stack([load, store, local_load, local_store, waits])


def _hit_rate(missed: Array, accesses: Array) -> Array:
    return jnp.where(accesses > 0, jnp.clip(1 - ratio(missed, accesses), 0, 1), jnp.nan)
