"""The memory system: how long a wait lasts when nothing queues, and how busy a block keeps each stage."""

import jax.numpy as jnp
from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches import Caches
from jaxmodel.model.core import slot_cycles
from jaxmodel.model.costs import Cost, Costs
from jaxmodel.model.prediction import Traffic
from jaxmodel.model.smooth import clamp, greater, interpolate, lesser, ratio
from jaxmodel.profiles.demand.coalescing import BANK_COUNTS, LINE, SECTOR
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.profiles.schema import LINE_SIZES, Arrays

_LOADS = (Access.LOAD, Access.LOCAL_LOAD, Access.BYPASS)
_FEWEST_IN_FLIGHT = 32  # lines: one request's worth, even where shared memory leaves no L1


def dram_cycles(gpu: Gpu, key: str) -> Array:
    """DRAM's delays are fixed in nanoseconds."""
    return gpu[key] * gpu["clock"] / gpu["reference_clock"]


def wait_costs(kernel: Arrays, gpu: Gpu, caches: Caches) -> Costs:
    """A wait ends with its slowest sector. `l2.wait` and `dram.wait` are weighted by the share of waits that end there.

    DRAM's latencies scatter, so the slowest of n lines is late; and data that many SMs read is fetched by the earliest.

    DRAM wait = latency x (1 - head_start x share that joins a fetch) + spread x ln n   [cycles]
    """
    missing = caches.l1_miss_waits
    dram = lesser(caches.dram_waits, missing)
    far = clamp(caches.far_waits, dram, missing) - dram
    l2 = (missing - dram) * gpu["l2.latency"] + far * gpu["l2.far_latency"]
    latency = dram_cycles(gpu, "dram.latency") * (1 - gpu["dram.head_start"] * caches.joined)
    latency += dram_cycles(gpu, "dram.spread") * kernel.reuse.wait_lines
    queue = dram_cycles(gpu, "dram.queue") + dram_cycles(gpu, "dram.mixed_queue") * _mixing(caches.traffic)
    return {
        "l1.wait": Cost(gpu["l1.latency"], "l1.latency", "memory_data"),
        "l2.wait": Cost(l2, "l2.latency", "memory_data"),
        "dram.wait": Cost(dram * latency, "dram.latency", "memory_data"),
        "jitter": Cost(gpu["l2.jitter"], "l2.latency", "memory_data"),
        "l2.queue": Cost(gpu["l2.queue"], "l2.bandwidth", "memory_structural"),
        "dram.queue": Cost(ratio(dram, missing) * queue, "dram.bandwidth", "memory_structural"),
        "replay": Cost(LINE / gpu["l1.bandwidth"], "l1.bandwidth", "memory_structural"),
    }


def transfer_costs(kernel: Arrays, gpu: Gpu, caches: Caches) -> Costs:
    """Cycles a block, of its SM's stages and of the whole chip's."""
    busy = _l1(kernel, gpu) | _crossbar(kernel, gpu, caches.traffic) | _l2(kernel, gpu, caches)
    busy["dram.busy"] = _dram(kernel, gpu, caches.traffic), "dram.bandwidth"
    return {name: Cost(total / kernel.grid.blocks, key, "memory_structural") for name, (total, key) in busy.items()}


def _l1(kernel: Arrays, gpu: Gpu) -> dict[str, tuple[Array, str]]:
    """A wavefront moves up to 128 bytes. An instruction with only one still needs 32 / lanes cycles to be accepted."""
    demand, wavefront, banks = kernel.demand, LINE / gpu["l1.bandwidth"], gpu["shared.banks"]
    shared = interpolate(banks, jnp.array(BANK_COUNTS), demand.shared_wavefronts)
    shared *= greater(BANK_COUNTS[0] / banks, 1)
    return {
        "l1.busy": (demand.wavefronts * wavefront, "l1.bandwidth"),
        "shared.busy": (shared * wavefront, "shared.banks"),
        "lsu.busy": (demand.single_wavefronts * greater(slot_cycles(gpu, "lsu") - wavefront, 0), "pipes.lsu.lanes"),
    }


def _crossbar(kernel: Arrays, gpu: Gpu, traffic: Traffic) -> dict[str, tuple[Array, str]]:
    """An SM sends its stores, their byte masks and its requests for lines. Each miss holds a line of L1 meanwhile:

    held = max(lines missed / lines that may wait, sectors missed / MSHRs) x latency   [cycles]
    """
    demand, reads = kernel.demand, traffic.l2_read_sectors
    requests = reads * ratio(sum(demand.lines[kind] for kind in _LOADS), sum(demand.sectors[kind] for kind in _LOADS))
    sent = SECTOR * (traffic.l2_write_sectors + demand.atomic_operations) + gpu["crossbar.request"] * requests
    sent += gpu["crossbar.header"] * (demand.masked_lines + demand.lines[Access.ATOMIC])
    from_dram = lesser(ratio(traffic.dram_read_sectors, reads), 1)
    latency = gpu["l2.latency"] * (1 - from_dram) + dram_cycles(gpu, "dram.latency") * from_dram
    room = greater(traffic.l1_size * gpu["l1.in_flight"] / LINE, _FEWEST_IN_FLIGHT)
    return {
        "receive.busy": (SECTOR * reads / gpu["crossbar.read_bandwidth"], "crossbar.read_bandwidth"),
        "send.busy": (sent / gpu["crossbar.write_bandwidth"], "crossbar.write_bandwidth"),
        "misses.busy": (greater(requests / room, reads / gpu["l1.mshrs"]) * latency, "l1.size"),
    }


def _l2(kernel: Arrays, gpu: Gpu, caches: Caches) -> dict[str, tuple[Array, str]]:
    """Traffic between partitions passes L2 twice. Atomics and partial writes also take their slice's one ALU, and when
    lines with c operations each fall on S slices at random, the busiest gets about

    max(hottest line, sqrt(2 ln S x sum of c^2 / S)) operations.
    """
    demand, traffic, slices = kernel.demand, caches.traffic, gpu["l2.slices"]
    reads = traffic.l2_read_sectors + gpu["l2.remote_cost"] * caches.remote_reads
    writes = (traffic.l2_write_sectors + demand.sectors[Access.ATOMIC]) * (2 - 1 / gpu["l2.partitions"])
    even = (demand.atomic_operations + demand.partial_sectors) / slices * gpu["l2.modify_interval"]
    chance = demand.atomic_norm * jnp.sqrt(2 * jnp.log(slices) / slices + 1e-9)
    busiest = greater(demand.hottest_line, chance) * gpu["l2.atomic_interval"]
    return {
        "l2_reads.busy": (SECTOR * reads / gpu["l2.bandwidth"], "l2.bandwidth"),
        "l2_writes.busy": (SECTOR * writes * gpu["l2.write_cost"] / gpu["l2.bandwidth"], "l2.bandwidth"),
        "l2_fills.busy": (SECTOR * traffic.dram_read_sectors / gpu["l2.bandwidth"], "l2.bandwidth"),
        "modify.busy": (even, "l2.modify_interval"),
        "atomic.busy": (busiest, "l2.atomic_interval"),
    }


def _dram(kernel: Arrays, gpu: Gpu, traffic: Traffic) -> Array:
    """cycles = bytes x (1 + turnaround x mixing + scatter x share of lines half used) / sustained bytes a cycle"""
    halves, whole = (kernel.reuse.footprint[LINE_SIZES.index(size)] for size in (LINE // 2, LINE))
    lost = gpu["dram.turnaround"] * _mixing(traffic) + gpu["dram.scatter"] * (ratio(whole, halves, 1.0) - 1)
    sustained = gpu["dram.bandwidth"] * gpu["dram.efficiency"] / gpu["clock"]
    return SECTOR * (traffic.dram_read_sectors + traffic.dram_write_sectors) * (1 + lost) / sustained


def _mixing(traffic: Traffic) -> Array:
    """4 r (1 - r), for a share r of reads: 0 for a pure stream, 1 for as many writes as reads."""
    reads = ratio(traffic.dram_read_sectors, traffic.dram_read_sectors + traffic.dram_write_sectors)
    return 4 * reads * (1 - reads)
