"""How Accel-Sim differs from hardware, and from what its options state, in the model's own keys."""

from jaxmodel.hardware.keys import KEYS

# Cycles that the simulator's own pipeline stages add to the latencies that its options state.
OPERAND_STAGES = 5
L1_STAGES = 4
L2_STAGES = 9
DRAM_STAGES = 62
SIMPLE_DRAM_STAGES = 4  # it has no banks to wait for, only the queues on the way

# What the simulator does whatever its options say.
BEHAVIOUR = {
    "launch.rate": 1e4,  # every SM can start a block a cycle
    "launch.interval": 1,
    "launch.queue": 1,
    "launch.lockstep": 1,  # nothing in it is random, so blocks that start together stay in step
    "sm.allocation": 1,  # packed
    "sm.branch_latency": 1,  # a branch costs no fetch
    "sm.jump_latency": 0,
    "sm.converge_latency": 1,
    "sm.diverge_latency": 1,
    "sm.early_release": 0,  # a block holds all its room until it ends
    "sm.barrier_arrival": 0,
    "icache.latency": 0,
    "icache.prefetch": 128,  # one line at a time
    "pipes.fp16.bf16_rate": 1,  # it times an instruction by its unit, whatever the operands
    "pipes.fp64.conversion_slots": 0,
    "pipes.tensor.fp32_rate": 1,
    "pipes.tensor.efficiency": 1,
    "pipes.uniform.latency": 1,  # uniform registers make no dependences
    "pipes.lsu.lanes": 32,
    "l1.in_flight": 1,
    "crossbar.header": 8,
    "l2.atomic_interval": 1,  # a slice takes one request a cycle, of any kind
    "l2.hot_atomic_interval": 1,
    "l2.double_atomic_cost": 1,
    "l2.modify_interval": 1,
    "l2.partial_line_interval": 0,
    "l2.partial_sector_interval": 1,
    "l2.request_interval": 0,  # `l2.bandwidth` counts those
    "l1.store_cost": 0,
    "pipes.xu.dispatch": 0,
    "l1.in_order": 0,  # a hit passes the misses ahead of it
    "dram.fetch": 32,
    "l2.cold_dirty": 0,
}
# What its queues and policies amount to: from `bench/simulated.py --fit`.
FITTED = {
    "launch.turnover": 57.7,
    "launch.lockstep_waits": 11.7,
    "sm.predicate_latency": 5.36,
    "sm.release_latency": 14.9,
    "sm.bank_conflict": 1.01,
    "sm.barrier_latency": 2.19,
    "sm.queue": 0.996,
    "sm.crowding": 0.556,
    "l1.fill_cost": 0.32,
    "l2.spread": 24,
    "l1.scatter": 0.648,
    "l1.queue": 0.379,
    "crossbar.request_rate": 0.995,
    "crossbar.queue": 0.388,
    "l2.jitter": 94.3,
    "l2.queue": 19.5,
    "l2.scatter": 0.699,
    "l2.write_cost": 1.22,
    "l2.dirty_share": 0.587,
    "dram.efficiency": 0.932,
    "dram.spread": 105,
    "dram.head_start": 0.236,
    "dram.queue": 68.6,
    "dram.mixed_queue": 99.7,
    "dram.turnaround": 0.0818,
    "dram.scatter": 0.154,
}
USABLE = {  # shares of what the options state, from the same fit
    "l1.mshrs": 0.425,  # the model holds one for an unloaded latency, and the simulator for a loaded one
    "pipes.alu.lanes": 0.518,  # its one integer pipe also serves multiplies, conversions and shuffles
    "pipes.xu.lanes": 0.757,
}

# What an option that is set does away with.
_EVEN_DRAM = {"dram.efficiency": 1.0, "dram.turnaround": 0, "dram.scatter": 0, "dram.spread": 0, "dram.mixed_queue": 0}
MODES: dict[str, dict[str, float]] = {
    "-gpgpu_simple_dram_model": _EVEN_DRAM,
    # Whatever misses L1 is answered at once, through the cluster's own port.
    "-gpgpu_perfect_mem": {
        **_EVEN_DRAM,
        **{key: KEYS[key].high for key in ("l2.bandwidth", "dram.bandwidth", "crossbar.write_bandwidth")},
        **dict.fromkeys(("l2.jitter", "l2.spread", "l2.queue", "l2.far_latency", "dram.queue"), 0),
        **dict.fromkeys(("l2.atomic_interval", "l2.hot_atomic_interval", "l2.modify_interval"), 0),
        "l2.partial_sector_interval": 0,
    },
}
