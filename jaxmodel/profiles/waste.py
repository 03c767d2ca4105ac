"""The part of a kernel's demand that its author could avoid. All are shares, so they hold for a grid of any size."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import is_among
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import NO_PIPE, Access, Role, is_store
from jaxmodel.profiles.reuse.anchors import ReuseResult
from jaxmodel.traces.schema import LANES, Space

UNCOALESCED = 1.5  # times the sectors that its bytes would fill; a mere misalignment costs 1.25

Waste = dict[str, dict[str, float | list[float]]]


def by_instruction(code: Code, counts: dict[str, NDArray]) -> dict[str, NDArray]:
    """For each fault, how much of it each row of `code` has."""
    conflicts, is_atomic = counts["shared_32"] - counts["shared_ideal"], code.access == Access.ATOMIC
    is_branch = code.role == Role.BRANCH  # whose mask holds the lanes that take it
    return {
        "bank_conflicts": conflicts * ~code.serial_lanes,
        "uncoalesced": (counts["sectors"] - _fewest(counts, SECTOR)) * _is_uncoalesced(code, counts),
        "spills": counts["executions"] * (code.space == Space.LOCAL),
        "divergence": counts["idle_lanes"] / LANES * ~is_branch,
        "atomics": counts["requests"] * is_atomic + conflicts * code.serial_lanes,
    }


def waste(code: Code, counts: dict[str, NDArray], stalls: NDArray, reuse: ReuseResult) -> Waste:
    """For each fault that the kernel has, the shares of some demands that would remain without it.

    `counts` and `stalls` are by row of `code`. Shares of misses have one entry an octave of capacity.
    """
    faults = {name: amounts for name, amounts in by_instruction(code, counts).items() if amounts.any()}
    runs, waits = counts["executions"], stalls * ((code.access >= 0) & ~is_store(code.access))
    conflicts = counts["shared_32"] - counts["shared_ideal"]
    further = counts["wavefronts"] - counts["requests"] + counts["shared_32"] - counts["shared_requests"]
    found: Waste = {}
    for name, rows in (("bank_conflicts", ~code.serial_lanes), ("atomics", code.serial_lanes)):
        if name in faults:
            found[name] = {"conflicts": _left(conflicts, conflicts * rows), "replays": _left(further, conflicts * rows)}
    if "uncoalesced" in faults:
        found["uncoalesced"] = _coalesced(code, counts, further, reuse)
    if "spills" in faults:
        is_local = code.space == Space.LOCAL
        found["spills"] = {
            "instructions": _left(runs, runs * is_local),
            "wavefronts": _left(counts["wavefronts"], counts["wavefronts"] * is_local),
            "waits": _left(waits, waits * is_local),
            "l2_misses": _left(reuse.l2_by_code, reuse.l2_by_code * is_local[:, None]),
        }
    if "divergence" in faults:
        idle, slots = faults["divergence"] / np.maximum(runs, 1e-9), runs * code.slots
        idle[code.role == Role.BRANCH] = np.average(idle, weights=runs * (code.role != Role.BRANCH))
        by_pipe = (code.pipe[:, None] == np.arange(NO_PIPE)) * slots[:, None]
        found["divergence"] = {
            "instructions": _left(runs, runs * idle),
            "pipes": _left(by_pipe, by_pipe * idle[:, None]),
            "path": _left(stalls - waits, (stalls - waits) * idle),
            "waits": _left(waits, waits * idle),
        }
    return found


def _coalesced(code: Code, counts: dict[str, NDArray], further: NDArray, reuse: ReuseResult) -> dict:
    """Packed accesses miss no more sectors than they have. Where others used the rest, that is as before."""
    bad, kinds = _is_uncoalesced(code, counts), code.access[:, None] == np.arange(len(Access))
    sectors, lines = (_fewest(counts, size) for size in (SECTOR, LINE))
    saved = np.maximum(counts["wavefronts"] - lines, 0) * bad
    loads, stores = bad & ~is_store(code.access), is_store(code.access)
    unused = np.maximum(SECTOR * counts["sectors"] - counts["bytes"], 0) * stores

    def misses(table: NDArray) -> float | list[float]:
        spared = np.maximum(table[loads].sum(axis=0) - sectors[loads].sum(), 0)
        return _left(table[~stores], spared[None])

    def by_kind(now: NDArray, fewest: NDArray) -> float | list[float]:
        return _left(now[:, None] * kinds, ((now - fewest) * bad)[:, None] * kinds)

    return {
        "sectors": by_kind(counts["sectors"], sectors),
        "lines": by_kind(counts["lines"], lines),
        "wavefronts": _left(counts["wavefronts"], saved),
        "replays": _left(further, saved),
        "partial_stores": _left(unused, unused * bad),
        "l1_misses": misses(reuse.l1_by_code),
        "l2_misses": misses(reuse.l2_by_code),
    }


def _fewest(counts: dict[str, NDArray], size: int) -> NDArray:
    """The pieces of this size that each row's bytes would fill."""
    return np.maximum(counts["bytes"] / size, counts["requests"])


def _is_uncoalesced(code: Code, counts: dict[str, NDArray]) -> NDArray:
    is_plain = is_among(code.access, Access.LOAD, Access.STORE, Access.BYPASS) & ~code.is_texture
    return is_plain & (counts["sectors"] > UNCOALESCED * _fewest(counts, SECTOR))


def _left(amounts: NDArray, removed: NDArray) -> float | list[float]:
    """The share that remains, summed over the rows."""
    share = np.clip(1 - removed.sum(axis=0) / np.maximum(amounts.sum(axis=0), 1e-9), 0, 1)
    return np.round(share, 5).tolist()  # type: ignore[no-any-return]
