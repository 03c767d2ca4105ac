"""Lays out a launch for the native code, and lets Python look at its warps."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from jaxmodel.tracer.engine.program import Program
from jaxmodel.tracer.loader import STACK_TOP, Image
from jaxmodel.tracer.machine.state import (
    BLOCK,
    FIRST_WARP,
    MACHINE,
    RANK_SHIFT,
    REGISTERS,
    ROW_BYTES,
    WARP,
    aligned_zeros,
    whole_lines,
)
from jaxmodel.tracer.machine.textures import Texture, descriptors
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.schema import LANES

_CALL_REGISTERS = 24  # the driver's functions take their arguments in the first few


class Layout:
    """`machine` is the MACHINE. `places` holds a row of bytes for each block of the `resident` clusters."""

    def __init__(self, program: Program, image: Image, resident: int, textures: Mapping[int, Texture]) -> None:
        launch, memory = image.launch, image.memory
        self.image, self.per_block = image, warps_per_block(launch)
        self.warp_bytes = REGISTERS + ROW_BYTES * max(program.registers, _CALL_REGISTERS)
        self.stack_bytes = -(-(image.kernel.stack_bytes + program.spare_stack) // 16) * 16
        self._shared_offset = FIRST_WARP + self.per_block * self.warp_bytes
        self.members, phases_offset = launch.cluster, whole_lines(image.shared_bytes)
        phases_bytes = whole_lines(phases_offset // 2) * program.has_mbarriers
        self._stack_offset = self._shared_offset + phases_offset + phases_bytes
        block_bytes = self._stack_offset + self.per_block * LANES * self.stack_bytes
        self.places = aligned_zeros(resident * self.members * block_bytes).reshape(-1, block_bytes)
        self.shared = range(image.architecture.first_shared, image.architecture.first_shared + launch.shared_bytes)
        if (0, image.architecture.constants.scratch) in program.constants:  # cooperative groups use the driver's part
            self.shared = range(image.shared_bytes)
        self._thread_ids, self._textures = _thread_ids(launch.block), descriptors(textures)

        self.machine = aligned_zeros(MACHINE.itemsize).view(MACHINE).reshape(())
        for name, value in {
            "records": program.records.ctypes.data,
            "instructions": len(program.records),
            "grid": image.clusters.grid,
            "cluster": image.cluster or 1,
            "members": self.members,
            "threads": launch.threads,
            "warps": self.per_block,
            "sms": image.device.sms,
            "thread_ids": self._thread_ids.ctypes.data,
            "textures": (self._textures.ctypes.data, len(self._textures)),
            "arena": memory.base,
            "ends": memory.ends.ctypes.data,
            "read": memory.read.ctypes.data,
            "written": memory.written.ctypes.data,
            "originals": memory.originals.ctypes.data,
            "shared_floor": self.shared.start,
            "shared_ceiling": self.shared.stop,
            "shared_bytes": image.shared_bytes,
            "own_shared": (1 << (RANK_SHIFT if self.members > 1 else 32)) - 1,
            "phases_offset": phases_offset,
            "stack_floor": STACK_TOP - self.stack_bytes,
            "stack_bytes": self.stack_bytes,
            "places": self.places.ctypes.data,
            "resident": resident,
            "block_bytes": block_bytes,
            "warp_bytes": self.warp_bytes,
            "shared_offset": self._shared_offset,
            "stack_offset": self._stack_offset,
        }.items():
            self.machine[name] = value
        for number, bank in image.banks.items():
            self.machine["banks"][number] = bank.ctypes.data, len(bank)

    def block(self, place: int) -> np.void:
        return self.places[place, : BLOCK.itemsize].view(BLOCK)[0]

    def warp_rows(self, place: int | slice) -> np.ndarray:
        """[..., warp, byte]: each warp's state and registers."""
        rows = self.places[place, FIRST_WARP : self._shared_offset]
        return rows.reshape(*rows.shape[:-1], self.per_block, self.warp_bytes)

    def warps(self, place: int | slice) -> np.ndarray:
        return self.warp_rows(place)[..., : WARP.itemsize].view(WARP)[..., 0]

    @property
    def current(self) -> tuple[int, int]:
        """The row of `places` and the rank of the warp whose turn it is."""
        return int(self.machine["place"]) * self.members + int(self.machine["member"]), int(self.machine["rank"])

    def registers(self) -> np.ndarray:
        """[register, lane] of the current warp."""
        place, rank = self.current
        return self.warp_rows(place)[rank, REGISTERS:].view(np.uint32).reshape(-1, LANES)

    def shared_memory(self) -> np.ndarray:
        return self.places[self.current[0], self._shared_offset :][: self.image.shared_bytes]

    def stack(self, lane: int) -> np.ndarray:
        place, rank = self.current
        return self.places[place, self._stack_offset + (rank * LANES + lane) * self.stack_bytes :][: self.stack_bytes]


@lru_cache(maxsize=64)
def _thread_ids(block: tuple[int, int, int]) -> np.ndarray:
    """[warp, axis, lane]"""
    x, y, z = block
    threads = np.arange(-(-x * y * z // LANES) * LANES, dtype=np.uint32).reshape(-1, LANES)
    return np.stack([threads % x, threads // x % y, threads // (x * y)], axis=1)
