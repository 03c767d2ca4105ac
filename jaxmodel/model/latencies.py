"""Unloaded latencies from load to use, in cycles of the GPU's own clock. No level is faster than the one before."""

from jax import Array

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.model.constants import THROUGH_L1
from jaxmodel.model.smooth import Number, greater, lesser


def at_clock(reference_cycles: Number, gpu: Gpu) -> Array:
    """A delay that is fixed in nanoseconds, and stated in cycles of `reference_clock`."""
    return reference_cycles * gpu["clock"] / gpu["reference_clock"]


def l2_cycle(gpu: Gpu) -> Array:
    """One cycle of L2 and the crossbar. They keep their own clock, until a slower core takes them down with it.

    L2's cycle = clock / min(l2.clock, l2.clock_ratio x clock)   [cycles]
    """
    return greater(gpu["clock"] / gpu["l2.clock"], 1 / gpu["l2.clock_ratio"])


def l2_latency(gpu: Gpu) -> Array:
    """The way through L1 follows the core's clock, and the rest L2's."""
    in_the_sm = lesser(gpu["l2.latency"], THROUGH_L1)
    return greater(in_the_sm + (gpu["l2.latency"] - in_the_sm) * l2_cycle(gpu), gpu["l1.latency"])


def off_chip_latency(gpu: Gpu) -> Array:
    """What a miss in L2 takes more than a hit (equation 5).

    off chip = (dram.latency - reference_l2_latency) x clock / reference_clock   [cycles]
    """
    return at_clock(greater(gpu["dram.latency"] - gpu["reference_l2_latency"], 0), gpu)


def dram_latency(gpu: Gpu) -> Array:
    return l2_latency(gpu) + off_chip_latency(gpu)


def launch_latency(gpu: Gpu, warm: bool) -> Array:
    """A share of it is spent outside the core's clock, and keeps its nanoseconds."""
    cycles, share = gpu["launch.warm_latency" if warm else "launch.latency"], gpu["launch.off_chip_share"]
    return cycles * (1 - share) + at_clock(cycles * share, gpu)
