"""What misses L2, which is sectored, LRU and write-back, and may come in partitions."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches.l1 import L1
from jaxmodel.model.caches.tables import ONLY_TABLE, Anchors, Capacity, at_capacity, capacity, unbounded
from jaxmodel.model.constants import WRITE_BACK_NORM
from jaxmodel.model.smooth import Number, between, greater, lesser, norm, ratio
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import Arrays, L2Misses, Reuse


class L2(NamedTuple):
    """Sectors, for the whole grid."""

    reads: Array  # that the L1s ask for
    read_misses: Array
    first_reads: Array  # that miss, or would but for what earlier launches left
    atomic_misses: Array
    fetched: Array  # from DRAM
    written_back: Array
    joined: Array  # share of the waits on DRAM whose fetch another block began


def distinct_l2_size(gpu: Gpu) -> Array:
    """With P partitions, a line is cached in its home and, a share 1 - 1/P of the time, near its reader too.

    distinct data = l2.size / (1 + replication x (1 - 1 / P))   [bytes]
    """
    return gpu["l2.size"] / (1 + gpu["l2.replication"] * (1 - 1 / gpu["l2.partitions"]))


def l2_capacity(reuse: Reuse, gpu: Gpu, size: Number) -> Capacity:
    return capacity(reuse, size, gpu["l2.line"], gpu["l2.ways"], gpu["l2.scatter"])


def left_by_earlier(reuse: Reuse, cache: Capacity, warm: bool) -> Number:
    """The share of a launch's first reads that its application's earlier launches and copies left in L2."""
    return 1 - at_capacity(reuse.warm[:, None], ONLY_TABLE, cache)[0] if warm else 0.0


def l2_misses(kernel: Arrays, gpu: Gpu, l1: L1, in_flight: Array, cache: Capacity, warm: bool) -> L2:
    """The tables replay every access, as if there were no L1. A read that its own block touched last would have hit
    there, so it misses L2 only if L1 evicted it (equation 4):

    fetched = others' misses + min(own misses, L1's evictions x sectors a fetch) - warm share x first fetches
              + partly written sectors x share of the dirty ones that are written back, if DRAM has ECC   [sectors]

    Args:
        kernel, gpu: What runs, and where.
        l1: What missed the L1s.
        in_flight: The blocks on the chip at once.
        cache: The distinct data that L2 holds.
        warm: Whether L2 starts as the application's earlier launches left it.
    """
    reuse, sectors = kernel.reuse, kernel.demand.sectors
    row, along = between(in_flight, reuse.in_flight)
    fetches_pairs = (jnp.asarray(gpu["dram.fetch"]) > 1.5 * SECTOR).astype(int)
    anchors = Anchors(2 * row + fetches_pairs + np.array([0, 2]), jnp.stack([1 - along, along]))
    misses, first = L2Misses(*at_capacity(reuse.l2, anchors, cache)), L2Misses(*unbounded(reuse.l2, anchors))
    warm_share = left_by_earlier(reuse, cache, warm)

    reads = l1.misses.load + l1.misses.local_load + sectors[Access.BYPASS]
    fetched = misses.other_fetched + lesser(misses.own_fetched, l1.evicted_loads * (1 + fetches_pairs))
    reaching_l2 = ratio(fetched, misses.other_fetched + misses.own_fetched)
    read_misses = lesser(misses.read * reaching_l2 - warm_share * first.read, reads)
    written_back, _ = write_backs(reuse, gpu, misses.dirtied, cache, warm)
    needs_whole_sectors = gpu["dram.partial_writes"] < 0.5
    fills = needs_whole_sectors * reuse.partial_sectors * lesser(ratio(written_back, misses.dirtied), 1)
    return L2(
        reads=reads,
        read_misses=read_misses,
        first_reads=read_misses + warm_share * first.read,
        atomic_misses=lesser(misses.atomic - warm_share * first.atomic, sectors[Access.ATOMIC]),
        fetched=fetched - warm_share * first.other_fetched + fills,
        written_back=written_back,
        joined=reuse.joined[row] * (1 - along) + reuse.joined[row + 1] * along,
    )


def write_backs(reuse: Reuse, gpu: Gpu, dirtied: Array, cache: Capacity, warm: bool) -> tuple[Array, Array]:
    """The sectors that a launch writes to DRAM, and those that it leaves dirty.

    written = dirtied + inherited - overwritten while dirty - left
    left <= room = min(l2.dirty_share x reference_l2_size, l2.size) / 32   [sectors]

    One launch inherits what the one before left, so over an application every dirtied sector is written, overwritten,
    or still in L2 at the end. The room does not grow with `l2.size`: a store that is left must still be written some
    day, so a design must not gain by leaving more.
    """
    room = lesser(gpu["l2.dirty_share"] * gpu["reference_l2_size"], gpu["l2.size"]) / SECTOR

    def in_room(sectors: Array) -> Array:
        return sectors - (norm(jnp.stack([sectors, room]), WRITE_BACK_NORM) - room)  # a smooth minimum

    if not warm:
        left = in_room(at_capacity(reuse.left_dirty[:, None], ONLY_TABLE, cache)[0])
        return greater(dirtied - left, 0), left
    inherited, overwritten, _, left = at_capacity(reuse.carried, ONLY_TABLE, cache)
    _, _, overwritten_in_room, _ = at_capacity(reuse.carried, ONLY_TABLE, cache._replace(lines=room * SECTOR / LINE))
    written = dirtied + in_room(inherited) - lesser(overwritten, overwritten_in_room) - in_room(left)
    return greater(written, 0), in_room(left)


def second_partition_reads(l2: L2, partitions: Array) -> Array:
    """Of a sector's n reads, the first from each further partition misses there, and then hits at the sector's home.

    such reads = first reads x (P - 1) x (1 / P - 1 / P^n)   [sectors]
    """
    repeats = ratio(l2.reads, l2.first_reads, 1.0)
    return l2.first_reads * (partitions - 1) * greater(1 / partitions - partitions**-repeats, 0)


def waits_beyond(reuse: Reuse, l1: L1, anchors: Anchors, cache: Capacity, warm_share: Number) -> Array:
    """The share of waits that miss an L2 of this capacity. One on a sector that its SM had before must miss L1 too."""
    new_to_sm, on_any_sector = at_capacity(reuse.waits, anchors, cache)
    first_touches, _ = unbounded(reuse.waits, anchors)
    return greater(new_to_sm + lesser(on_any_sector - new_to_sm, l1.evicted_waits) - warm_share * first_touches, 0)
