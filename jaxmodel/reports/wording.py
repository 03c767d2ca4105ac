"""The model's terms in plain words, for the terminal and the page."""

import math
import re
from collections.abc import Callable, Sequence
from pathlib import PurePath

from jaxmodel.hardware.keys import KEYS
from jaxmodel.names import short_name
from jaxmodel.profiles.profile import Kernel
from jaxmodel.study.launches import Record
from jaxmodel.text import counted, percent, quantity

IDLE_SHOWN, IDLE_NAMED = 0.05, 0.2  # shares of the time: from these, busy SMs get a stack, and idle ones the verdict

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
_FAULTS = {
    "bank_conflicts": ("Bank conflicts", "without them"),
    "uncoalesced": ("Uncoalesced or partial accesses", "coalesced,"),
    "spills": ("Spills to local memory", "without them"),
    "divergence": ("Divergence", "with full warps"),
    "atomics": ("Contended atomics", "without contention"),
    "occupancy": ("Low occupancy", "with all warp slots filled"),
    "small_grid": ("A small grid", "with enough blocks to fill the GPU"),
    "tail": ("A tail, in which few blocks still run", "with the work spread evenly"),
}
_LIMITS = {"sm.registers": "registers", "shared.max_size": "shared memory", "sm.max_blocks": "small blocks"}


def verdict(kernel: Record, sms: float, causes_of: Callable[[str], dict[str, float]]) -> str:
    """What takes the time, in a sentence or two. `causes_of(key)` gives the cycles of a key's main causes."""
    key, shares, cycles = kernel["bottleneck"], kernel["time_shares"], kernel["cycles"]
    idle, blocks = kernel["cycle_stack"]["idle"] / cycles, math.prod(kernel["grid"])
    if key in KEYS and (idle < IDLE_NAMED or (shares[key] / cycles > idle and key.startswith("launch."))):
        causes = causes_of(key)
        start = _with_verb(key, causes)
        return f"{start[0].upper()}{start[1:]} {percent(sum(causes.values()) / cycles)} of the time."
    within = max((name for name in shares if name in KEYS and not name.startswith("launch.")), key=shares.get)
    if blocks > sms:
        reason = f"{blocks:,} blocks do not divide evenly among them"
    else:
        reason = f"the grid has only {counted(blocks, 'block')}"
    return (
        f"SMs idle for {percent(idle)} of the time, since {reason}. "
        f"On the busy ones, {_with_verb(within, causes_of(within))} the most."
    )


def _with_verb(key: str, causes: dict[str, float]) -> str:
    """The causes with their verb: "barriers take", "waiting for DRAM takes". A model may name none but the key."""
    named = " and ".join(filter(None, causes)) or f"the parameter {key}"
    head = re.split(r" (?:of|for|in|on|to|from|with|that|among|across|passing|arriving|leaving)\b", named)[0]
    is_plural = not head.split()[0].endswith("ing") and (" and " in head or head.endswith("s"))
    return f"{named} {'take' if is_plural or len(causes) > 1 else 'takes'}"


def advice(fix: Record, kernel: Record) -> str:
    """As in: Bank conflicts at transpose.cu:13; without them 5.9 us, not 9.2 us."""
    fault, remedy = _FAULTS[fix["fault"]]
    if fix["fault"] == "occupancy":
        limiter = occupancy_limiter(kernel)
        fault += f" ({percent(kernel['theoretical_occupancy'])}, from {_LIMITS.get(limiter, limiter)})"
    where = f" at {place(fix)}" if fix["line"] else ""
    return f"{fault}{where}; {remedy} {quantity(fix['seconds'], 's')}, not {quantity(kernel['seconds'], 's')}."


def place(line: Record) -> str:
    """Without the folder, since a page travels."""
    if not line["file"]:
        return f"line {line['line']}"
    return f"{PurePath(line['file'].removeprefix('example:')).name}:{line['line']}"


def likely(low_seconds: float, high_seconds: float) -> str:
    return f"likely {quantity(low_seconds, 's')} to {quantity(high_seconds, 's')}"


def key_value(name: str, value: float | str) -> str:
    """A choice may be given by its name or by its number."""
    if isinstance(value, str):
        return value
    return KEYS[name].choices[int(value)] if KEYS[name].choices else quantity(value, KEYS[name].unit)


def speedup_with_interval(record: Record) -> str:
    return f"{record['speedup']:.2f}x (likely {record['speedup_low']:.2f} to {record['speedup_high']:.2f})"


def subject(kernels: Sequence[Kernel], gpu: str) -> str:
    """What a heading is about."""
    return f"{short_name(kernels[0].launch.name) if len(kernels) == 1 else f'{len(kernels):,} launches'} on {gpu}"


def occupancy_limiter(kernel: Record) -> str:
    """The key that allows the fewest resident blocks."""
    limits = {key: blocks for key, blocks in kernel["occupancy_limits"].items() if blocks is not None}
    return min(limits, key=lambda key: (limits[key], key != "sm.max_warps"))


def shape(dimensions: Sequence[int]) -> str:
    """[16, 16, 1] is 16x16."""
    return "x".join(map(str, dimensions)).removesuffix("x1").removesuffix("x1")
