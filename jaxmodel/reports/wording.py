"""The model's terms in plain words, for the terminal and the page."""

import math

from jaxmodel.hardware.keys import KEYS
from jaxmodel.reports.records import Record
from jaxmodel.text import percent, quantity

STACK_MEANINGS = {
    "launch": "starting the kernel",
    "base": "issuing instructions",
    "compute_data": "waiting for arithmetic results",
    "compute_structural": "waiting for a busy pipe",
    "memory_data": "waiting for loads",
    "memory_structural": "queueing for memory",
    "sync": "waiting at barriers",
    "idle": "SMs without work",
}


def bottleneck_sentence(kernel: Record) -> str:
    key, shares = kernel["bottleneck"], kernel["time_shares"]
    share = percent(shares[key] / kernel["cycles"])
    if key not in KEYS:
        within = max((name for name in shares if name != key and not name.startswith("launch.")), key=shares.get)
        blocks = math.prod(kernel["grid"])
        return (
            f"The grid is too small: with {blocks:,} block{'s' * (blocks > 1)}, SMs idle for {share} of the time. "
            f"On those that have work, {within} takes the most."
        )
    sentence = f"{key} accounts for {share} of the time"
    if kernel["utilization"].get(key) is not None:
        sentence += f", and is {percent(kernel['utilization'][key])} busy"
    return f"{sentence}: {kernel['cause']}." if kernel["cause"] else f"{sentence}. {KEYS[key].meaning}"


def likely(low_seconds: float, high_seconds: float) -> str:
    return f"likely {quantity(low_seconds, 's')} to {quantity(high_seconds, 's')}"


def occupancy_limiter(kernel: Record) -> str:
    """The key that allows the fewest resident blocks."""
    limits = {key: blocks for key, blocks in kernel["occupancy_limits"].items() if blocks is not None}
    return min(limits, key=lambda key: (limits[key], key != "sm.max_warps"))


def shape(dimensions: list[int]) -> str:
    """[16, 16, 1] is 16x16."""
    return "x".join(map(str, dimensions)).removesuffix("x1").removesuffix("x1")
