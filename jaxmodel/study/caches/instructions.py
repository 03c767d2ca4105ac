"""The memory instructions of a kernel, ranked by the traffic that they cause."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.caches.l2 import distinct_l2_size
from jaxmodel.profiles import Profile
from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.schema import BINS_AN_OCTAVE
from jaxmodel.traces.opcodes import width

_BANK_BYTES = 4
_ROUNDED = ("requests", "sectors", "wavefronts", "l1_missed_sectors", "l2_missed_sectors")


def ranked_instructions(profile: Profile, gpu: Gpu, l1_size: NDArray, warm: bool) -> Iterator[list[dict[str, Any]]]:
    """For each kernel, its memory instructions: most missed sectors first, and then most wavefronts."""
    spots = profile.arrays.hotspots
    l2_size = np.full(len(profile), distinct_l2_size(gpu))
    # A burst's accesses to one line count for the first of its instructions, which cannot miss more than it reads.
    l1_missed = np.minimum(_at(spots.l1_missed, l1_size * gpu["l1.usable"]), spots.sectors)
    l2_missed = _at(spots.l2_missed, l2_size)
    if warm:
        still_missed = _at(profile.arrays.reuse.warm[:, None, ::BINS_AN_OCTAVE], l2_size)
        l2_missed -= (1 - still_missed) * spots.l2_missed[:, :, -1]
    columns = {
        "requests": spots.requests,
        "sectors": spots.sectors,
        "bytes": spots.bytes,
        "wavefronts": spots.wavefronts,
        "l1_missed_sectors": l1_missed,
        "l2_missed_sectors": np.clip(l2_missed, 0, l1_missed),
    }
    for kernel, table in zip(profile.kernels, np.stack(list(columns.values()), axis=2), strict=True):
        counts = (dict(zip(columns, row, strict=True)) for row in table[: len(kernel.hotspots)].tolist())
        rows = [_record(*name, row) for name, row in zip(kernel.hotspots, counts, strict=True) if row["requests"]]
        yield sorted(rows, key=lambda r: (-r["l1_missed_sectors"] - r["l2_missed_sectors"], -r["wavefronts"], r["pc"]))


def _at(tables: NDArray, size: NDArray) -> NDArray:
    """[kernels, rows, octaves] capacity tables, read at each kernel's size in bytes."""
    octave = np.clip(np.log2(np.maximum(size / LINE, 1)), 0, tables.shape[-1] - 1)
    weights = np.maximum(1 - np.abs(octave[:, None] - np.arange(tables.shape[-1])), 0)
    return np.einsum("kro,ko->kr", tables, weights)


def _record(pc: int, opcode: str, line: int, row: dict[str, float]) -> dict[str, Any]:
    requests, sectors, missed = row["requests"], row["sectors"], row["l1_missed_sectors"]
    conflicts = max(row["wavefronts"] - requests * _passes(opcode), 0)
    return {
        "pc": pc,
        "opcode": opcode,
        "line": line or None,
        **{name: round(row[name]) for name in _ROUNDED},
        "sectors_per_request": sectors / requests if sectors else None,
        "sector_use": min(row["bytes"] / (SECTOR * sectors), 1) if sectors else None,
        "bank_conflicts": None if sectors else round(conflicts),
        "l1_miss_rate": missed / sectors if sectors else None,
        "l2_miss_rate": row["l2_missed_sectors"] / missed if missed else None,
    }


def _passes(opcode: str) -> float:
    """The wavefronts of a whole warp's shared-memory request that has no conflict."""
    if opcode.startswith(("LDSM", "STSM")):
        matrices = re.search(r"\.([24])$", opcode)
        return int(matrices[1]) if matrices else 1
    return max(width(opcode) / _BANK_BYTES, 1)
