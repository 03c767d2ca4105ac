"""Each source line's share of what a kernel asks of the GPU."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import column, is_among
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import PIPES, Access, Role, is_store
from jaxmodel.profiles.reuse.anchors import ReuseResult
from jaxmodel.profiles.waste import by_instruction
from jaxmodel.traces.arrays import to_numpy
from jaxmodel.traces.hashing import factorize
from jaxmodel.traces.schema import Space

MOST_LINES = 64  # those with the largest share of any cost
_L1_OCTAVE, _L2_OCTAVE = 9, 16  # 64 KiB and 8 MiB: they only spread the misses over the lines


class SourceLines(NamedTuple):
    places: list[tuple[str | None, int, str | None]]  # file, line and text; a text trace knows only the line
    shares: dict[str, list[float]]  # by cost, of the kernel's whole; costs that it does not have are left out


def source_lines(
    table: pa.RecordBatch, code: Code, counts: dict[str, NDArray], stalls: NDArray, reuse: ReuseResult
) -> SourceLines:
    """`counts` (see `DemandCounter`) and `stalls`, the share of the critical path that waits, are by row of `code`."""
    numbers = column(table, "line").astype(np.int64)
    if not numbers.any():
        return SourceLines([], {})
    files = to_numpy(table.column("file").dictionary_encode(null_encoding="encode").indices).astype(np.int64)
    _, place = factorize(files << 32 | numbers)
    first = np.unique(place, return_index=True)[1]
    costs = _costs(code, counts, stalls, reuse)
    shares = {name: np.bincount(place, amounts) / amounts.sum() for name, amounts in costs.items() if amounts.any()}
    largest = np.max(list(shares.values()), axis=0) * (numbers[first] > 0)
    kept = np.argsort(-largest, kind="stable")[: min(np.count_nonzero(largest), MOST_LINES)]
    rows = first[kept].tolist()
    return SourceLines(
        [(table["file"][row].as_py() or None, int(numbers[row]), table["text"][row].as_py() or None) for row in rows],
        {name: values[kept].round(5).tolist() for name, values in shares.items()},
    )


def _costs(code: Code, counts: dict[str, NDArray], stalls: NDArray, reuse: ReuseResult) -> dict[str, NDArray]:
    runs, sectors = counts["executions"], counts["sectors"]
    is_load, is_atomic = (code.access >= 0) & ~is_store(code.access), code.access == Access.ATOMIC
    return {
        "instructions": runs,
        **{pipe: runs * code.slots * (code.pipe == index) for index, pipe in enumerate(PIPES)},
        "wavefronts": counts["wavefronts"] + counts["shared_ideal"],
        "conflicts": counts["shared_32"] - counts["shared_ideal"],
        "l1_misses": np.minimum(reuse.l1_by_code[:, _L1_OCTAVE], sectors) * is_load,
        "l2_misses": np.minimum(reuse.l2_by_code[:, _L2_OCTAVE], sectors) * is_load,
        "stores": sectors * (is_store(code.access) | is_atomic),
        "load_waits": stalls * is_load,
        "shared_waits": stalls * (code.space == Space.SHARED),
        "barriers": runs * is_among(code.role, Role.BARRIER, Role.CLUSTER_BARRIER),
        "fences": runs * (code.role == Role.FENCE),
        "branches": runs * is_among(code.role, Role.BRANCH, Role.CONVERGE),
        "special": runs * (code.role == Role.SPECIAL),
        **by_instruction(code, counts),
    }
