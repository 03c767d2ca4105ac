"""Branches, barriers and the other delays that order a warp's instructions."""

from collections.abc import Iterator

from jaxmodel.model.terms import Context, Delay, Term

# Each of these events costs the key `sm.EVENT_latency`.
_EVENTS = {
    "branch": ("branches", "compute_data"),
    "jump": ("taken branches", "compute_data"),
    "diverge": ("branches that split a warp", "compute_data"),
    "fence": ("memory fences", "memory_data"),
    "predicate": ("waiting for comparisons", "compute_data"),
    "special": ("reading special registers", "compute_data"),
    "release": ("waiting for loads and stores to read their registers", "compute_data"),
    "converge": ("rejoining divergent lanes", "sync"),
    "cluster": ("barriers across a cluster", "sync"),
    "barrier": ("barriers", "sync"),
}


def terms(context: Context) -> Iterator[Term]:
    gpu = context.gpu
    for event, (meaning, stack) in _EVENTS.items():
        key = f"sm.{event}_latency"
        yield Delay(gpu[key], key, meaning, event=event, stack=stack)
    nanosecond = gpu["sm.sleep"] * gpu["clock"] / 1e9
    yield Delay(nanosecond, "sm.sleep", "calls of __nanosleep", event="sleep", stack="sync")
    arrivals = gpu["sm.barrier_arrival"] * context.kernel.grid.warps
    yield Delay(arrivals, "sm.barrier_arrival", "warps arriving at barriers in turn", event="barrier", stack="sync")
