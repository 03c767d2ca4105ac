"""What a model returns."""

from typing import NamedTuple

from jax import Array

STACK = ("launch", "base", "compute_data", "compute_structural", "memory_data", "memory_structural", "sync", "idle")

# Why a kernel cannot launch, by the key that is too small. `Prediction.refusal` indexes this.
REFUSALS = ("", "sm.max_warps", "sm.registers", "shared.max_size", "pipes.tensor.lanes")

# What can limit occupancy. `Prediction.occupancy_limits` gives the resident blocks that each allows.
OCCUPANCY_LIMITS = ("sm.max_blocks", "sm.max_warps", "sm.registers", "shared.max_size")


class Traffic(NamedTuple):
    """Hit rates are fractions, NaN where there was no access. A sector is 32 bytes."""

    l1_size: Array  # bytes left to L1 by the carve-out
    l1_hit_rate: Array
    l1_load_hit_rate: Array
    l1_store_hit_rate: Array
    l1_local_hit_rate: Array
    l2_hit_rate: Array
    l2_load_hit_rate: Array
    l2_atomic_hit_rate: Array
    global_load_requests: Array
    global_load_sectors: Array
    global_store_requests: Array
    global_store_sectors: Array
    l2_read_sectors: Array
    l2_write_sectors: Array
    dram_read_sectors: Array
    dram_write_sectors: Array


class Prediction(NamedTuple):
    """Every array has the kernels on its last axis. `cycles` and `seconds` are NaN where `refusal` is not 0."""

    cycles: Array
    seconds: Array
    refusal: Array
    ipc: Array  # warp instructions a cycle, whole chip
    theoretical_occupancy: Array
    achieved_occupancy: Array
    resident_blocks: Array
    occupancy_limits: dict[str, Array]
    traffic: Traffic
    cycle_stack: dict[str, Array]  # by STACK; sums to `cycles`
    utilization: dict[str, Array]  # by key: the busy share of each resource that has a rate
    time_shares: dict[str, Array]  # by key: the cycles that each resource accounts for
    bottleneck: Array  # index into `sorted(time_shares)`: the key with the largest share

    def __getattr__(self, name: str) -> Array:
        """The fields of `traffic` read as the prediction's own: `prediction.l1_hit_rate`."""
        if name not in Traffic._fields:
            raise AttributeError(name)
        return getattr(self.traffic, name)
