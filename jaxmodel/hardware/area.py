"""An estimate of die area: linear in what a design holds, with coefficients that are spec keys."""

from typing import Any

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.hardware.keys import MIB

_SIMPLE_PIPES = ("imad", "alu", "fp16", "xu", "uniform")


def area(gpu: Gpu) -> Any:
    """Estimated area in mm2. It takes floats, arrays and JAX tracers alike.

    area = scale x (base + sms x SM + L2 size + L2 bandwidth + DRAM bandwidth), each amount times its coefficient,
    where SM = fixed + sub-cores + warp slots + lanes + SRAM (L1, shared memory, registers) + L1 bandwidth.
    """
    sm = (
        gpu["area.sm"]
        + gpu["area.subcore"] * gpu["sm.subcores"]
        + gpu["area.slot"] * (gpu["sm.max_warps"] + gpu["sm.max_blocks"])
        + gpu["area.fp32_lane"] * gpu["pipes.fp32.lanes"]
        + gpu["area.fp64_lane"] * gpu["pipes.fp64.lanes"]
        + gpu["area.tensor_lane"] * gpu["pipes.tensor.lanes"]
        + gpu["area.other_lane"] * sum(gpu[f"pipes.{pipe}.lanes"] for pipe in _SIMPLE_PIPES)
        + gpu["area.sram"] * (gpu["l1.size"] + 4 * gpu["sm.registers"]) / MIB
        + gpu["area.l1_bandwidth"] * gpu["l1.bandwidth"]
    )
    memory = (
        gpu["area.l2"] * gpu["l2.size"] / MIB
        + gpu["area.l2_bandwidth"] * gpu["l2.bandwidth"]
        + gpu["area.dram_bandwidth"] * gpu["dram.bandwidth"] / 1e12
    )
    return gpu["area.scale"] * (gpu["area.base"] + gpu["sms"] * sm + memory)
