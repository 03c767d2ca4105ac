"""The model's terms in plain words, for the terminal and the page."""

from jaxmodel.hardware.keys import KEYS
from jaxmodel.reports.records import Record
from jaxmodel.text import percent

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
    key = kernel["bottleneck"]
    sentence = f"{key} accounts for {percent(kernel['time_shares'][key] / kernel['cycles'])} of the time"
    if kernel["utilization"].get(key) is not None:
        sentence += f", and is {percent(kernel['utilization'][key])} busy"
    return f"{sentence}. {KEYS[key].meaning}" if key in KEYS else f"{sentence}."


def occupancy_limiter(kernel: Record) -> str:
    """The key that allows the fewest resident blocks."""
    limits = {key: blocks for key, blocks in kernel["occupancy_limits"].items() if blocks is not None}
    return min(limits, key=lambda key: (limits[key], key != "sm.max_warps"))


def shape(dimensions: list[int]) -> str:
    """[16, 16, 1] is 16x16."""
    return "x".join(map(str, dimensions)).removesuffix("x1").removesuffix("x1")
