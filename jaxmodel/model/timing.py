"""From costs to a kernel's cycles: a block alone, a wave of blocks, then the grid."""

import jax.numpy as jnp
from jax import Array

from ..hardware.gpu import Gpu
from ..profiles.dependences import COSTS
from ..profiles.layout import SUBCORE_COUNTS, Arrays
from .core import ARITHMETIC
from .queueing import cycle_time
from .smooth import ceil, interpolate, maximum, norm


def kernel_cycles(cost: dict[str, Array], kernel: Arrays, gpu: Gpu, resident: Array) -> Array:
    grid, paths, sms = kernel.grid, kernel.paths, gpu["sms"]
    wait = cost["l1.wait"] + cost["l2.wait"] + cost["dram.wait"]
    delays = jnp.stack([wait if name == "memory" else cost[name] for name in COSTS])
    core = norm([cost["issue.busy"], *(cost[f"{pipe}.busy"] for pipe in ARITHMETIC)], gpu["x.p_pipes"])
    lsu = cost["l1.busy"] + cost["shared.busy"] + cost["lsu.busy"]
    w, subcores = grid.warps, gpu["sm.subcores"]
    skew = interpolate(subcores, jnp.array(SUBCORE_COUNTS), grid.subcore_skew)
    phase = paths.in_phase
    together = phase + (1 - phase) / w

    def uneven(n: Array) -> Array:
        return ceil(n * w / subcores) * subcores / (n * w) * (1 + (skew - 1) / n ** gpu["x.skew"])

    def wave(path: Array, waits: Array, n: Array, load: Array, chip: Array, first: bool) -> Array:
        memory = waits * wait
        straggle = (
            gpu["x.straggle"]
            * jnp.sqrt(waits + 1e-9)
            * (cost["dram.wait"] + gpu["x.straggle2"] * cost["l2.wait"])
            * jnp.log(w * (chip if first else 1))
            * (1 - phase + 1 / jnp.maximum(waits, 1))
            / 2
        )
        ports = cost["receive.busy"] * gpu["x.own_r"] + cost["send.busy"] * gpu["x.own_s"]
        exposed = phase * memory
        alone = (
            exposed + norm([path - exposed + straggle, core * uneven(1.0), lsu], gpu["x.p_block"]) + together * ports
        )
        head = jnp.minimum(waits, 1) * wait if first else 0.0
        alone = alone - head + (0 if first else cost["turnover"])
        others = (n - 1) / n
        kappa = (gpu["x.k_first"] if first else 1.0) * others
        stations = []
        for busy, k in ((core * uneven(n), gpu["x.k_core"]), (lsu, gpu["x.k_lsu"])):
            a = jnp.minimum(kappa * k * (gpu["x.k0"] + (1 - gpu["x.k0"]) * together), 1) * busy
            stations.append((a, load * busy - a))
        for busy in (cost["receive.busy"], cost["send.busy"]):
            a = gpu["x.k_port"] * together * busy
            stations.append((a, load * busy - a * others))
        stations += [
            (waits * cost["l2.queue"], chip * cost["l2.busy"]),
            (waits * cost["dram.queue"], chip * cost["dram.busy"]),
        ]
        starts = maximum([(n - first) * cost["interval"], (chip - first) * cost["start"], chip * cost["atomic.busy"]])
        result = head + norm([cycle_time(alone, stations), starts], gpu["x.p_start"])
        if first:
            burst = maximum(
                [chip * cost["dram.busy"], chip * cost["l2.busy"], n * cost["receive.busy"], n * cost["send.busy"]]
            )
            work = maximum([n * core, n * lsu])
            result += gpu["x.serial"] * burst * work / (burst + work + 1e-9) / jnp.maximum(waits, 1) ** gpu[
                "x.serial_p"
            ] + gpu["x.ramp"] * starts * (1 - starts / result)
        return result

    busiest = ceil(grid.blocks / sms)
    n = jnp.minimum(resident, busiest)
    full = ceil(busiest / n) - 1
    last = busiest - full * n
    last_chip = grid.blocks - full * n * sms
    mean_path, longest_path = (paths.mean @ delays).max(), (paths.longest @ delays).max()
    steady = wave(mean_path, paths.waits[0], n, n, n * sms, False)
    ending = wave(mean_path, paths.waits[0], last, last, last_chip, True)
    crowded = last + gpu["x.crowd"] * grid.work_spread * jnp.sqrt(last * jnp.log(sms + 1e-3))
    slowest = wave(longest_path, paths.waits[1], last, crowded, last_chip, True)
    in_flight = n * sms / grid.blocks
    progress = jnp.clip((grid.work_before - in_flight) / jnp.maximum(1 - in_flight, 1e-6), 0, 1)
    longest = jnp.maximum(grid.longest, 0)
    finish = (progress * full * steady + (1 - longest) * ending + longest * slowest).max()
    return cost["launch"] + cost["fetch"] + cost["drain"] + jnp.maximum(full * steady + ending, finish)
