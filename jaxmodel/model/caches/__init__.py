"""Hits, misses and traffic of one kernel on one GPU."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches.l1 import L1, l1_misses
from jaxmodel.model.caches.l2 import (
    L2,
    distinct_l2_size,
    l2_capacity,
    l2_misses,
    left_by_earlier,
    second_partition_reads,
    waits_beyond,
)
from jaxmodel.model.caches.tables import around_placement
from jaxmodel.model.occupancy import Occupancy
from jaxmodel.model.prediction import Traffic
from jaxmodel.model.smooth import clamp, lesser, ratio
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import Arrays


class Caches(NamedTuple):
    traffic: Traffic
    l1_miss_waits: Array  # share of a warp's waits that end at L2 or beyond
    evicted_waits: Array  # the part of that share which a larger L1 would save
    far_waits: Array  # at the other partition of L2 or beyond
    dram_waits: Array
    joined: Array  # share of the waits on DRAM whose fetch another block began
    remote_reads: Array  # sectors that one partition of L2 reads from another


def misses_by_level(kernel: Arrays, gpu: Gpu, occupancy: Occupancy, warm: bool) -> tuple[L1, L2]:
    l1 = l1_misses(kernel, gpu, occupancy.l1_size, around_placement(kernel.reuse, gpu["sms"], occupancy.resident))
    in_flight = lesser(gpu["sms"] * occupancy.resident, kernel.grid.blocks)
    return l1, l2_misses(kernel, gpu, l1, in_flight, l2_capacity(kernel.reuse, gpu, distinct_l2_size(gpu)), warm)


def caches(kernel: Arrays, gpu: Gpu, occupancy: Occupancy, warm: bool) -> Caches:
    reuse, partitions = kernel.reuse, gpu["l2.partitions"]
    l1, l2 = misses_by_level(kernel, gpu, occupancy, warm)
    anchors = around_placement(reuse, gpu["sms"], occupancy.resident)
    whole, partition = (l2_capacity(reuse, gpu, size) for size in (distinct_l2_size(gpu), gpu["l2.size"] / partitions))
    second_reads, remote_share = second_partition_reads(l2, partitions), 1 - 1 / partitions
    warm_share = left_by_earlier(reuse, whole, warm)
    return Caches(
        traffic=_traffic(kernel, occupancy.l1_size, l1, l2, second_reads, remote_share),
        l1_miss_waits=l1.misses.waits,
        evicted_waits=l1.evicted_waits,
        far_waits=waits_beyond(reuse, l1, anchors, partition, warm_share),
        dram_waits=waits_beyond(reuse, l1, anchors, whole, warm_share),
        joined=l2.joined,
        remote_reads=second_reads + remote_share * l2.read_misses,
    )


def _traffic(kernel: Arrays, l1_size: Array, l1: L1, l2: L2, second_reads: Array, remote_share: Array) -> Traffic:
    """Counted as Nsight Compute counts: stores hit L2, and a look-up from another partition is a look-up too."""
    demand, sectors, missed = kernel.demand, kernel.demand.sectors, l1.misses
    loads, atomics = sectors[Access.LOAD] + sectors[Access.BYPASS], sectors[Access.ATOMIC]
    writes = kernel.stores.sectors
    local = sectors[Access.LOCAL_LOAD] + sectors[Access.LOCAL_STORE]
    between_partitions = second_reads + remote_share * (l2.read_misses + writes + atomics)
    l2_missed = (l2.read_misses + l2.atomic_misses) * (1 + remote_share) + second_reads
    return Traffic(
        l1_size=l1_size,
        l1_hit_rate=_hit_rate(l2.reads + missed.store + missed.local_store + atomics, sectors.sum()),
        l1_load_hit_rate=_hit_rate(missed.load + sectors[Access.BYPASS], loads),
        l1_store_hit_rate=_hit_rate(missed.store, sectors[Access.STORE]),
        l1_local_hit_rate=_hit_rate(missed.local_load + missed.local_store, local),
        l2_hit_rate=_hit_rate(l2_missed, l2.reads + writes + atomics + between_partitions),
        l2_load_hit_rate=_hit_rate(l2.read_misses + second_reads, l2.reads),
        l2_atomic_hit_rate=_hit_rate(l2.atomic_misses, atomics),
        global_load_requests=demand.requests[Access.LOAD] + demand.requests[Access.BYPASS],
        global_load_sectors=loads,
        global_store_requests=demand.requests[Access.STORE],
        global_store_sectors=sectors[Access.STORE],
        l2_read_sectors=l2.reads,
        l2_write_sectors=writes,
        dram_read_sectors=l2.fetched,
        dram_write_sectors=l2.written_back,
    )


def _hit_rate(missed: Array, accesses: Array) -> Array:
    return jnp.where(accesses > 0, clamp(1 - ratio(missed, accesses), 0, 1), jnp.nan)
