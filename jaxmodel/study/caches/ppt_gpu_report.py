"""Each figure of PPT-GPU's report, from the `ppt-gpu` model."""

import math

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.inputs import GpuLike, ProfileLike, loaded
from jaxmodel.model.predict import predict
from jaxmodel.profiles import Kernel
from jaxmodel.profiles.isa.opcodes import Access
from jaxmodel.study.launches import Record
from jaxmodel.study.refusals import require_launch
from jaxmodel.traces.opcodes import mnemonic

_ATOMICS, _REDUCTIONS = ("ATOM", "ATOMG"), ("RED", "REDG")


def ppt_gpu_report(profile: ProfileLike, gpu: GpuLike, warm: bool = False) -> list[Record]:
    """For each launch, its name and four sections of figures: `occupancy`, `memory`, `cycles` and `instructions`.

    Rates are fractions, and None where there was no access. A transaction is a sector of 32 bytes.
    """
    profile, gpu = loaded(profile, gpu)
    found = predict(profile, gpu, model="ppt-gpu", warm=warm)
    require_launch(profile, gpu, found)
    demand = profile.arrays.demand
    columns = found.traffic._asdict() | found.occupancy_limits
    columns |= {name: getattr(found, name) for name in ("cycles", "seconds", "resident_blocks", "achieved_occupancy")}
    columns |= {"launch": found.cycle_stack["launch"], "listed_requests": profile.arrays.hotspots.requests}
    columns |= {"atomics": demand.requests[:, Access.ATOMIC], "atomic_sectors": demand.sectors[:, Access.ATOMIC]}
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*(c.tolist() for c in columns.values()), strict=True))
    return [
        {"source": kernel.source, "id": kernel.launch.id, "name": kernel.launch.name}
        | {"occupancy": _occupancy(kernel, gpu, row), "memory": _memory(row) | _atomics(kernel, row)}
        | _time(kernel, gpu, row)
        for kernel, row in zip(profile.kernels, rows, strict=True)
    ]


def _occupancy(kernel: Kernel, gpu: Gpu, row: Record) -> Record:
    blocks, warps, resident = kernel.launch.blocks, math.ceil(kernel.launch.threads / 32), round(row["resident_blocks"])
    sms, most_warps = round(gpu["sms"]), float(gpu["sm.max_warps"])
    return {
        "blocks": blocks,
        "active_sms": min(blocks, sms),
        "waves": math.ceil(blocks / (sms * resident)),
        "allocated_blocks": min(resident, math.ceil(blocks / sms)),
        "warps_per_block": warps,
        "block_limit_sm": round(row["sm.max_blocks"]),
        "block_limit_registers": round(row["sm.registers"]),
        "block_limit_shared_memory": round(row["shared.max_size" if kernel.launch.shared_bytes else "sm.max_blocks"]),
        "block_limit_warps": round(row["sm.max_warps"]),
        "theoretical_blocks": resident,
        "theoretical_warps": resident * warps,
        "theoretical_occupancy": resident * warps / most_warps,
        "achieved_warps": row["achieved_occupancy"] * most_warps,
        "achieved_occupancy": row["achieved_occupancy"],
    }


def _memory(row: Record) -> Record:
    rates = {name: None if math.isnan(value) else value for name, value in row.items() if name.endswith("_rate")}
    counts = {
        name: round(value)
        for name, value in row.items()
        if name.endswith(("_sectors", "load_requests", "store_requests"))
    }
    reads, writes = counts["global_load_sectors"], counts["global_store_sectors"]
    hits = reads * (rates["l1_load_hit_rate"] or 0) + writes * (rates["l1_store_hit_rate"] or 0)
    return {
        "l1_hit_rate": rates["l1_hit_rate"],
        "l1_global_read_hit_rate": rates["l1_load_hit_rate"],
        "l1_global_hit_rate": _over(hits, reads + writes),
        "l2_hit_rate": rates["l2_hit_rate"],
        **_both_ways("global", "requests", counts["global_load_requests"], counts["global_store_requests"]),
        **_both_ways("global", "transactions", reads, writes),
        "read_divergence": _over(reads, counts["global_load_requests"]),
        "write_divergence": _over(writes, counts["global_store_requests"]),
        **_both_ways("l2", "transactions", counts["l2_read_sectors"], counts["l2_write_sectors"]),
        **_both_ways("dram", "transactions", counts["dram_read_sectors"], counts["dram_write_sectors"]),
    }


def _atomics(kernel: Kernel, row: Record) -> Record:
    """The profile tells the two kinds apart only among its costliest instructions."""
    listed = [(mnemonic(spot[1]), n) for spot, n in zip(kernel.hotspots, row["listed_requests"], strict=False)]
    atomics, reductions = (sum(n for name, n in listed if name in names) for names in (_ATOMICS, _REDUCTIONS))
    known = math.isclose(atomics + reductions, row["atomics"], rel_tol=1e-5)
    return {
        "atomic_requests": round(atomics) if known else None,
        "reduction_requests": round(reductions) if known else None,
        "atomic_and_reduction_requests": round(row["atomics"]),
        "atomic_and_reduction_transactions": round(row["atomic_sectors"]),
    }


def _time(kernel: Kernel, gpu: Gpu, row: Record) -> Record:
    """An SM is active for a time in proportion to its blocks."""
    blocks, sms = kernel.launch.blocks, round(gpu["sms"])
    each = (row["cycles"] - row["launch"]) / math.ceil(blocks / sms)
    cycles = {
        "gpu_active_min": round(row["launch"] + each * max(blocks // sms, 1)),
        "gpu_active_max": round(row["cycles"]),
        "sm_active_sum": round(each * blocks),
        "sm_elapsed_sum": round(row["cycles"] * sms),
        "seconds": row["seconds"],
    }
    instructions = {
        "warp_instructions": kernel.warp_instructions,
        "thread_instructions": kernel.thread_instructions,
        "ipc": _over(kernel.warp_instructions, each * blocks),
        "cpi": each * blocks / kernel.warp_instructions,
        "mips": kernel.warp_instructions / row["seconds"] / 1e6,
    }
    return {"cycles": cycles, "instructions": instructions}


def _both_ways(level: str, what: str, reads: int, writes: int) -> Record:
    return {f"{level}_read_{what}": reads, f"{level}_write_{what}": writes, f"{level}_total_{what}": reads + writes}


def _over(part: float, whole: float) -> float | None:
    return part / whole if whole else None
