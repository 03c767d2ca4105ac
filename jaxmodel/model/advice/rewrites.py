"""One kernel's profile as it would be without each fault. Each function gives None where the kernel lacks the fault."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.critical_path.dependences import PATH_EVENTS
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.isa.opcodes import PIPES, Access
from jaxmodel.profiles.reuse.sampling import LINES_A_GRANULE
from jaxmodel.profiles.schema import BINS, BINS_AN_OCTAVE, L1_FIELDS, L2_FIELDS, STRETCHES, Arrays, Paths, Stores
from jaxmodel.traces.schema import LANES

_SHORTEST_WARP = 32  # instructions: work is not split into less, since a thread needs about so many to find its own
_USUAL_WARPS = 8  # of a block
_LSU = PIPES.index("lsu")
_LOCAL = [Access.LOCAL_LOAD, Access.LOCAL_STORE]


class Case(NamedTuple):
    kernel: Arrays
    waste: Mapping[str, Mapping[str, Any]]  # see `profiles.waste`
    gpu: Mapping[str, float]
    resident: float  # blocks an SM


def without_bank_conflicts(case: Case) -> Arrays | None:
    left = case.waste.get("bank_conflicts")
    return None if left is None else _with_fewer_conflicts(case.kernel, left)


def without_contention(case: Case) -> Arrays | None:
    """A warp's atomics on one sector are one operation, and they fall evenly on L2 and on the banks."""
    if (left := case.waste.get("atomics")) is None:
        return None
    kernel, atomics = _with_fewer_conflicts(case.kernel, left), case.kernel.atomics
    share = min(kernel.demand.sectors[Access.ATOMIC] / max(atomics.operations.sum(), 1), 1)
    spread = {name: 0 * value for name, value in atomics._asdict().items()} | {"operations": atomics.operations * share}
    return kernel._replace(atomics=atomics._replace(**spread))


def coalesced(case: Case) -> Arrays | None:
    """The same bytes, in whole lines. Each wait then brings new data, so more of the waits miss."""
    if (left := case.waste.get("uncoalesced")) is None:
        return None
    kernel, demand, stores, reuse = case.kernel, case.kernel.demand, case.kernel.stores, case.kernel.reuse
    sectors, lines = demand.sectors * left["sectors"], demand.lines * left["lines"]
    loaded, stored = max(sectors[Access.LOAD], 1), sectors[Access.STORE] + sectors[Access.LOCAL_STORE]
    l1, l2 = reuse.l1.copy(), _with_misses(reuse.l2, left["l2_misses"], stored + sectors[Access.ATOMIC])
    load, waits = L1_FIELDS.index("load"), L1_FIELDS.index("waits")
    l1[..., load] = np.minimum(l1[..., load] * _by_bin(left["l1_misses"]), loaded)
    l1[..., waits] = np.maximum(l1[..., waits], l1[..., load] / loaded)
    from_dram = np.minimum(l2[:, :1, :, L2_FIELDS.index("read")] / loaded, l1[..., load] / loaded)
    return kernel._replace(
        demand=demand._replace(
            sectors=sectors,
            lines=lines,
            wavefronts=demand.wavefronts * left["wavefronts"],
            read_only_sectors=demand.read_only_sectors * left["sectors"][Access.LOAD],
        ),
        stores=stores._replace(
            sectors=min(stores.sectors, stored),
            masked_lines=min(stores.masked_lines, lines[Access.STORE] + lines[Access.LOCAL_STORE]),
            partial_lines=stores.partial_lines * left["partial_stores"],
            partial_sectors=stores.partial_sectors * left["partial_stores"],
        ),
        paths=_with_events(kernel.paths, replay=left["replays"]),
        reuse=reuse._replace(
            l1=l1,
            l2=l2,
            waits=np.maximum(reuse.waits, from_dram[..., None]),
            wait_lines=max(reuse.wait_lines + np.log(max(left["lines"][Access.LOAD], 1 / LANES)), 0),
            page_openings=min(reuse.page_openings, 2 * SECTOR / (LINES_A_GRANULE * LINE)),
            partial_sectors=reuse.partial_sectors * left["partial_stores"],
            left_dirty=np.minimum(reuse.left_dirty, stored + sectors[Access.ATOMIC]),
        ),
    )


def without_spills(case: Case) -> Arrays | None:
    """No access to local memory, at the same occupancy. The waits that remain are all on global memory."""
    if (left := case.waste.get("spills")) is None:
        return None
    kernel, demand, stores, reuse = case.kernel, case.kernel.demand, case.kernel.stores, case.kernel.reuse
    is_global = ~np.isin(np.arange(len(Access)), _LOCAL)
    removed, sectors = demand.instructions * (1 - left["instructions"]), demand.sectors * is_global
    of_stores = sectors[Access.STORE] / max(sectors[Access.STORE] + demand.sectors[Access.LOCAL_STORE], 1)
    written = sectors[Access.STORE] + sectors[Access.ATOMIC]
    l1 = reuse.l1 * [not name.startswith("local") for name in L1_FIELDS]
    l1[..., L1_FIELDS.index("waits")] = l1[..., L1_FIELDS.index("load")] / max(sectors[Access.LOAD], 1)
    of_lsu = max(1 - removed / max(demand.pipes[_LSU], 1), 0)
    shorter = {"issue": left["instructions"], "lsu.interval": of_lsu, "release": of_lsu, "memory": left["waits"]}
    return kernel._replace(
        demand=demand._replace(
            instructions=demand.instructions - removed,
            pipes=demand.pipes * np.where(np.arange(len(PIPES)) == _LSU, of_lsu, 1),
            wavefronts=demand.wavefronts * left["wavefronts"],
            single_wavefronts=demand.single_wavefronts * of_lsu,
            requests=demand.requests * is_global,
            lines=demand.lines * is_global,
            sectors=sectors,
        ),
        stores=Stores(*(count * of_stores for count in stores)),
        paths=_with_events(kernel.paths, **shorter),
        reuse=reuse._replace(
            l1=l1,
            l2=_with_misses(reuse.l2, left["l2_misses"], written),
            left_dirty=np.minimum(reuse.left_dirty, written),
        ),
    )


def without_divergence(case: Case) -> Arrays | None:
    """The same work of the threads, in full warps."""
    if (left := case.waste.get("divergence")) is None:
        return None
    kernel, demand, of_lsu = case.kernel, case.kernel.demand, left["pipes"][_LSU]
    shorter = dict.fromkeys(PATH_EVENTS, left["path"]) | {"memory": left["waits"], "barrier": 1, "diverge": 0}
    return kernel._replace(
        demand=demand._replace(
            instructions=demand.instructions * left["instructions"],
            pipes=demand.pipes * left["pipes"],
            variants=demand.variants * left["pipes"],
            bank_conflicts=demand.bank_conflicts * left["instructions"],
            single_wavefronts=demand.single_wavefronts * of_lsu,
        ),
        paths=_with_events(kernel.paths, **shorter),
    )


def at_full_occupancy(case: Case) -> Arrays | None:
    """With few enough registers and little enough shared memory. Blocks too small to fill an SM are joined."""
    grid, gpu = case.kernel.grid, case.gpu
    if (case.resident + 1) * grid.warps > gpu["sm.max_warps"] or grid.blocks <= case.resident * gpu["sms"]:
        return None
    is_tiny = grid.warps * gpu["sm.max_blocks"] < gpu["sm.max_warps"]
    joined = max(_USUAL_WARPS // grid.warps, 1) if is_tiny else 1
    resident = gpu["sm.max_warps"] // (grid.warps * joined)
    room = min(gpu["shared.max_size"], gpu["l1.size"]) / resident - 1024 - 256  # less the reserve, and rounding
    kernel = _with_blocks(case.kernel, 1 / joined)
    return kernel._replace(
        grid=kernel.grid._replace(
            warps=grid.warps * joined,
            registers=min(grid.registers, gpu["sm.registers"] / gpu["sm.max_warps"] / LANES // 8 * 8),
            shared_bytes=min(grid.shared_bytes * joined, max(room, 0)),
            roomy_occupancy=max(grid.roomy_occupancy // joined, resident),
        ),
        reuse=kernel.reuse._replace(resident=kernel.reuse.resident / joined),
    )


def on_a_full_grid(case: Case) -> Arrays | None:
    """The same work, split among as many blocks as the GPU holds."""
    kernel = case.kernel
    pieces = min(case.resident * case.gpu["sms"] / kernel.grid.blocks, kernel.paths.warp_instructions / _SHORTEST_WARP)
    return _split(kernel, pieces) if pieces > 1 else None


def without_a_tail(case: Case) -> Arrays | None:
    """Blocks that are all alike, and as many for each slot of each SM."""
    kernel, grid, slots = case.kernel, case.kernel.grid, case.resident * case.gpu["sms"]
    even = np.full(STRETCHES, 1 / STRETCHES)
    alike = {"work_spread": 0, "longest_work": 1, "length": even * STRETCHES, "imbalance": even * 0}
    alike["heaviest_work"] = 1
    kernel = kernel._replace(
        grid=grid._replace(stretch_work=even, stretch_accesses=even, work_before=even.cumsum(), **alike),
        paths=kernel.paths._replace(longest=kernel.paths.mean, waits=kernel.paths.waits[[0, 0]]),
        reuse=kernel.reuse._replace(worst_misses=1),
    )
    return _split(kernel, np.ceil(grid.blocks / slots) * slots / grid.blocks) if grid.blocks > slots else kernel


REWRITES: dict[str, Callable[[Case], Arrays | None]] = {
    "bank_conflicts": without_bank_conflicts,
    "uncoalesced": coalesced,
    "spills": without_spills,
    "divergence": without_divergence,
    "atomics": without_contention,
    "occupancy": at_full_occupancy,
    "small_grid": on_a_full_grid,
    "tail": without_a_tail,
}


def _with_fewer_conflicts(kernel: Arrays, left: Mapping[str, Any]) -> Arrays:
    demand = kernel.demand
    conflicts = np.maximum(demand.shared_wavefronts - demand.ideal_shared_wavefronts, 0)
    return kernel._replace(
        demand=demand._replace(shared_wavefronts=demand.shared_wavefronts - conflicts * (1 - left["conflicts"])),
        paths=_with_events(kernel.paths, replay=left["replays"]),
    )


def _with_events(paths: Paths, **factors: float) -> Paths:
    scale = np.array([factors.get(event, 1) for event in PATH_EVENTS])
    return paths._replace(
        mean=paths.mean * scale,
        longest=paths.longest * scale,
        waits=paths.waits * factors.get("memory", 1),
        warp_instructions=paths.warp_instructions * factors.get("issue", 1),
    )


def _by_bin(by_octave: list[float]) -> NDArray:
    return np.interp(np.arange(BINS), np.arange(len(by_octave)) * BINS_AN_OCTAVE, by_octave)


def _with_misses(l2: NDArray, left: list[float], written: float) -> NDArray:
    """L2's tables with a share of the reads, and at most so many sectors dirtied."""
    reads = l2 * _by_bin(left)[:, None]
    return np.where(np.array(L2_FIELDS) == "dirtied", np.minimum(l2, written), reads)


def _with_blocks(kernel: Arrays, factor: float) -> Arrays:
    """So many times the blocks. The caches see as much at once as before."""
    return kernel._replace(
        grid=kernel.grid._replace(blocks=max(np.round(kernel.grid.blocks * factor), 1)),
        reuse=kernel.reuse._replace(in_flight=kernel.reuse.in_flight * factor),
    )


def _split(kernel: Arrays, pieces: float) -> Arrays:
    """Each block becomes so many shorter ones. Each of those still waits for memory once."""
    waits = max(kernel.paths.waits[0], 1e-9)
    shorter = dict.fromkeys(PATH_EVENTS, 1 / pieces) | {"memory": max(1 / pieces, min(1 / waits, 1))}
    return _with_blocks(kernel, pieces)._replace(paths=_with_events(kernel.paths, **shorter))
