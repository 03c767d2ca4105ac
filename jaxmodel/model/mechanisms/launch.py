"""What starting and ending a kernel and its blocks costs."""

from collections.abc import Iterator

from jaxmodel.model.latencies import launch_latency
from jaxmodel.model.smooth import lesser
from jaxmodel.model.terms import Context, Delay, Fixed, Station, Term


def terms(context: Context) -> Iterator[Term]:
    gpu, key = context.gpu, "launch.warm_latency" if context.warm else "launch.latency"
    yield Fixed(launch_latency(gpu, context.warm), key, "starting the kernel")
    stores = context.caches.traffic.l2_write_sectors + context.kernel.atomics.operations.sum()
    yield Fixed(gpu["launch.drain"] * lesser(stores, 1), "launch.drain", "the last stores' way to L2")
    yield Delay(
        gpu["launch.turnover"], "launch.turnover", "handing a slot to a new block", event="turnover", stack="launch"
    )
    yield Station(
        gpu["launch.interval"],
        "launch.interval",
        "starting blocks on an SM",
        resource="SM's block starts",
        stack="launch",
        burstiness=gpu["launch.queue"],
        at_start=True,
    )
    yield Station(
        1 / gpu["launch.rate"],
        "launch.rate",
        "dealing blocks to the SMs",
        resource="chip's block starts",
        scope="chip",
        stack="launch",
        at_start=True,
    )
