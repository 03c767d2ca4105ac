"""An estimate of die area: linear in what a design holds, with coefficients that are spec keys."""

from typing import Any

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import KEYS, MIB

_SIMPLE_PIPES = ("imad", "alu", "xu", "uniform", "constant", "lsu")

# Both are assumed.
TAG_BYTES = 4  # of a cache line, with its state
VARIANT_SHARE = 1 / 4  # of a lane's area, which serves its other number formats at its own rate
_REQUEST_BYTES = 32


def area(gpu: Gpu) -> Any:
    """Estimated area in mm2. It takes floats, arrays and JAX tracers alike."""
    return gpu["area.scale"] * unscaled_area(gpu)


def unscaled_area(gpu: Gpu) -> Any:
    """The area in the process of the coefficients, which measures how much circuitry there is.

    unscaled = base + sms x SM + L2 + what feeds the SMs and the links off chip   [mm2]
    """
    l2 = (
        gpu["area.l2"] * gpu["l2.size"] * (1 + TAG_BYTES / gpu["l2.line"]) / MIB
        + gpu["area.l2_bandwidth"] * gpu["l2.bandwidth"]
        + (gpu["area.l2_slice"] + gpu["area.way"] * gpu["l2.ways"]) * gpu["l2.slices"]
        + gpu["area.l2_partition"] * gpu["l2.partitions"]
    )
    links = (
        gpu["area.dram_bandwidth"] * gpu["dram.bandwidth"] / 1e12
        + gpu["area.host_bandwidth"] * gpu["host.bandwidth"] / 1e9
        + gpu["area.launch_rate"] * gpu["launch.rate"]
    )
    return gpu["area.base"] + gpu["sms"] * sm_area(gpu) + l2 + links


def sm_area(gpu: Gpu) -> Any:
    """Of one SM, unscaled: control + lanes + SRAM + the paths to and from it   [mm2]"""

    def lanes(pipe: str, variant: str) -> Any:
        return gpu[f"pipes.{pipe}.lanes"] * (1 + VARIANT_SHARE * (gpu[f"pipes.{pipe}.{variant}"] - 1))

    control = (
        gpu["area.sm"]
        + gpu["area.subcore"] * gpu["sm.subcores"] * gpu["sm.issue_width"]
        + gpu["area.slot"] * (gpu["sm.max_warps"] + gpu["sm.max_blocks"])
    )
    pipes = (
        gpu["area.fp32_lane"] * gpu["pipes.fp32.lanes"]
        + gpu["area.fp64_lane"] * lanes("fp64", "tensor_rate")
        + gpu["area.tensor_lane"] * lanes("tensor", "fp32_rate")
        + gpu["area.other_lane"] * (lanes("fp16", "bf16_rate") + sum(gpu[f"pipes.{p}.lanes"] for p in _SIMPLE_PIPES))
        + gpu["area.texture_lane"] * gpu["pipes.texture.lanes"]
    )
    l1_bytes = gpu["l1.size"] * (1 + TAG_BYTES / gpu["l1.line"])
    sram = gpu["area.sram"] * (l1_bytes + 4 * gpu["sm.registers"] + gpu["icache.size"] + gpu["icache.prefetch"]) / MIB
    ports = (
        gpu["crossbar.read_bandwidth"] + gpu["crossbar.write_bandwidth"] + _REQUEST_BYTES * gpu["crossbar.request_rate"]
    )
    paths = (
        gpu["area.l1_bandwidth"] * gpu["l1.bandwidth"]
        + gpu["area.bank"] * gpu["shared.banks"]
        + gpu["area.way"] * gpu["l1.ways"]
        + gpu["area.mshr"] * gpu["l1.mshrs"]
        + gpu["area.port"] * ports
    )
    return control + pipes + sram + paths


def with_area(gpu: Gpu, mm2: float, source: str) -> Gpu:
    """The same chip, with the `area.scale` that makes it this large, and by rounding no larger."""
    scale = int(1e7 * mm2 / unscaled_area(gpu)) / 1e7
    return gpu.set({"area.scale": min(max(scale, KEYS["area.scale"].low), KEYS["area.scale"].high)}, source)
