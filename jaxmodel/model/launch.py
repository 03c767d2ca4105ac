"""What starting and ending a kernel and its blocks costs."""

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches import Caches
from jaxmodel.model.costs import Cost, Costs
from jaxmodel.model.memory import dram_cycles
from jaxmodel.model.smooth import clamp, greater, lesser
from jaxmodel.profiles.demand.counts import INSTRUCTION_BYTES
from jaxmodel.profiles.schema import Arrays


def launch_costs(kernel: Arrays, gpu: Gpu, caches: Caches, warm: bool) -> Costs:
    """Code beyond what the launch preloads arrives `icache.prefetch` bytes a latency: from DRAM the first time, and
    from L2 on each later pass if it outgrows the instruction cache. The last store must reach L2."""
    code, key = kernel.demand.code_bytes, "launch.warm_latency" if warm else "launch.latency"
    first = gpu["l2.latency"] if warm else dram_cycles(gpu, "dram.latency")
    again = greater(kernel.paths.warp_instructions * INSTRUCTION_BYTES - code, 0)
    evicted = clamp(2 * (code / gpu["icache.size"] - 1), 0, 1)
    fetched = greater(code - gpu["icache.preload"], 0) * first + again * evicted * gpu["l2.latency"]
    stores = caches.traffic.l2_write_sectors + kernel.demand.atomic_operations
    return {
        "launch": Cost(gpu[key], key, "launch"),
        "fetch": Cost(fetched / gpu["icache.prefetch"], "icache.prefetch", "launch"),
        "drain": Cost(gpu["launch.drain"] * lesser(stores, 1), "launch.drain", "launch"),
        "turnover": Cost(gpu["launch.turnover"], "launch.turnover", "launch"),
        "interval": Cost(gpu["launch.interval"], "launch.interval", "launch"),
        "start": Cost(1 / gpu["launch.rate"], "launch.rate", "launch"),
    }
