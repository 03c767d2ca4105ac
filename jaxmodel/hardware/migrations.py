"""Spec files of earlier formats, in today's keys."""

from collections.abc import Mapping, Set

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS, Key

# Keys of format 1 that are gone.
RETIRED = {key.name: key for key in [Key("crossbar.request", "bytes", 0, 1024, 32, "Sent to ask L2 for a line.")]}

# For a figure that holds for one L2: the key that names that L2, and the key that it is equal to at first.
_REFERENCES = {
    "dram.latency": ("reference_l2_latency", "l2.latency"),
    "l2.dirty_share": ("reference_l2_size", "l2.size"),
}


def with_own_references(gpu: Gpu, stated: Set[str], stands_alone: bool) -> Gpu:
    """Where a file states such a figure and no reference, as format 1 always does, it holds for the file's own L2."""
    for figure, (reference, name) in _REFERENCES.items():
        if (stands_alone or figure in stated) and reference not in stated:
            gpu = gpu.set({reference: gpu[name]}, f"equal to `{name}`")
    if not stands_alone and "reference_clock" in stated and "l2.clock" not in stated:
        gpu = gpu.set({"l2.clock": gpu["reference_clock"]}, "equal to `reference_clock`")
    return gpu


def without_retired(gpu: Gpu, retired: Mapping[str, tuple[float, str]]) -> Gpu:
    """`retired` holds the value and the source of each of RETIRED that a file states."""
    if "crossbar.request" in retired:
        size, source = retired["crossbar.request"]
        key = KEYS["crossbar.request_rate"]
        rate = gpu["crossbar.write_bandwidth"] / size if size else key.high
        gpu = gpu.set({key.name: min(max(rate, key.low), key.high)}, source)
    return gpu
