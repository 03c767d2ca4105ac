"""Time by source line: each key's share of the time goes to the lines that ask for what the key governs."""

import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np

from jaxmodel.model.prediction import SMALL_GRID
from jaxmodel.profiles.isa.opcodes import PIPES
from jaxmodel.profiles.lines import SourceLines

# A pattern of keys, and the cost of `profiles.lines` that they go by. The first match holds; others go by instructions.
_COSTS = {
    r"launch\..*": None,
    r"shared\.banks": "conflicts",
    r"shared\.latency": "shared_waits",
    r"l1\.bandwidth|pipes\.texture\..*": "wavefronts",
    **{rf"pipes\.{pipe}\..*": pipe for pipe in PIPES},
    r"(l1|l2|dram)\.(\w*latency|jitter)": "load_waits",
    r"l2\.(\w*atomic|modify)\w*": "atomics",
    r"l2\.partial\w*|crossbar\.write\w*": "stores",
    r"dram\..*": "dram",
    r"l2\.bandwidth|host\..*": "l2",
    r"(l1|l2|crossbar)\..*": "l1_misses",
    r"sm\.(barrier|cluster)\w*": "barriers",
    r"sm\.fence\w*": "fences",
    r"sm\.(branch|jump|diverge|converge)\w*": "branches",
    r"sm\.special\w*": "special",
}
_READS = {"dram": "l2_misses", "l2": "l1_misses"}  # these levels' time divides as their sectors read and written do


def time_by_line(lines: SourceLines, kernel: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Costliest first. `kernel` holds a prediction's figures. No line answers for the launch itself.

    A small grid makes everything in an SM take longer, so its time is spread as the rest is.
    """
    places, shares = lines
    if not places:
        return []
    by_cost: Counter[str] = Counter()
    for key, cycles in kernel["time_shares"].items():
        if (cost := _cost_of(key)) in _READS:
            read, written = (kernel[f"{cost}_{way}_sectors"] or 0 for way in ("read", "write"))
            by_cost[_READS[cost]] += cycles * read / max(read + written, 1)
            by_cost["stores"] += cycles * written / max(read + written, 1)
        elif cost and key != SMALL_GRID:
            by_cost[cost] += cycles
    stretch = 1 + kernel["time_shares"].get(SMALL_GRID, 0) / max(by_cost.total(), 1e-9)
    weights = np.array([shares.get(cost, shares["instructions"]) for cost in by_cost]).reshape(-1, len(places))
    cycles = stretch * np.array(list(by_cost.values())) @ weights
    return [
        {"file": places[at][0], "line": places[at][1], "cycles": float(cycles[at]), "text": places[at][2]}
        for at in np.argsort(-cycles, kind="stable").tolist()
        if cycles[at] > 0
    ]


@cache
def _cost_of(key: str) -> str | None:
    return next((cost for pattern, cost in _COSTS.items() if re.fullmatch(pattern, key)), "instructions")
