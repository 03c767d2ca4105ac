"""A GPU as a program sees it: the machine code that it runs, and the limits of a launch."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from jaxmodel.traces.architectures import Architecture, nearest_architecture
from jaxmodel.traces.schema import LANES

if TYPE_CHECKING:
    from jaxmodel.hardware.gpu import Gpu

DEFAULT_GPU = "h100"
BLOCK_THREADS = 1024
CLUSTER_BLOCKS, PORTABLE_CLUSTER_BLOCKS = 16, 8
_WARP_REGISTER_UNIT = 256
SHARED_UNIT = 128


@dataclass(frozen=True)
class Device:
    name: str
    capability: int  # 86 for 8.6
    sms: int
    subcores: int
    sm_warps: int
    sm_blocks: int
    sm_registers: int
    l2_bytes: int
    sm_shared: int

    @property
    def architecture(self) -> Architecture:
        return nearest_architecture(self.capability)

    @property
    def note(self) -> str:
        """Why the machine code is not the GPU's own; empty if it is."""
        if (version := self.architecture.version) == self.capability:
            return ""
        return (
            f"CUDA 13 makes no code for {self.name} (sm_{self.capability}), so this is the nearest, sm_{version}; "
            "registers and instructions may differ"
        )

    @property
    def block_shared(self) -> int:
        """The most shared memory that a block may ask for."""
        return max(self.sm_shared - self.architecture.reserved_shared, 0)

    def block_threads(self, registers: int) -> int:
        """The most threads of a block, at so many registers a thread."""
        return min(BLOCK_THREADS, LANES * self._warps(registers))

    def resident(self, threads: int, registers: int, shared_bytes: int) -> int:
        """The blocks that one SM holds at once."""
        shared = round_up(shared_bytes, SHARED_UNIT) + self.architecture.reserved_shared
        by_shared = self.sm_shared // shared if shared_bytes else self.sm_blocks
        return min(self.sm_blocks, self._warps(registers) // -(-threads // LANES), by_shared)

    def _warps(self, registers: int) -> int:
        """Each sub-core has its own share of the registers."""
        a_warp = round_up(LANES * max(registers, 1), _WARP_REGISTER_UNIT)
        return min(self.sm_warps, self.sm_registers // self.subcores // a_warp * self.subcores)


def device(gpu: "str | Path | Gpu") -> Device:
    from jaxmodel.hardware import specs

    chosen = specs.gpu(gpu)
    keys = ("capability", "sms", "sm.subcores", "sm.max_warps", "sm.max_blocks", "sm.registers", "l2.size")
    shared = min(chosen["shared.max_size"], chosen["l1.size"])
    return Device(chosen.name, *(round(float(figure)) for figure in (*(chosen[key] for key in keys), shared)))


def device_for(version: int) -> Device:
    """The shipped GPU nearest to machine code that is already compiled."""
    from jaxmodel.hardware import specs

    return device(specs.nearest_gpu(version))


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit
