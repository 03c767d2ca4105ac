"""Does the driver's work before a launch: checks its shape, places variables, and fills the constant banks."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer.compile import linking
from jaxmodel.tracer.compile.cubin import Cubin, Kernel, Symbol
from jaxmodel.tracer.compile.signatures import readable
from jaxmodel.tracer.devices import BLOCK_THREADS, CLUSTER_BLOCKS, SHARED_UNIT, Device, round_up
from jaxmodel.tracer.memory import (
    CONSTANT_WINDOW,
    LOCAL_WINDOW,
    PARAMETER_WINDOW,
    SHARED_WINDOW,
    Allocation,
    GlobalMemory,
)
from jaxmodel.traces.architectures import ARCHITECTURES, Architecture
from jaxmodel.traces.launches import checked
from jaxmodel.traces.schema import Launch

STACK_TOP = 0xFFFCD0
SERVICES = 0x7F60 << 32  # made-up addresses for what the driver supplies

_USER_CONSTANTS, _ADDRESSES = ".nv.constant3", ".nv.constant4"
_SECTIONS = {
    ".nv.global": "the __device__ variables",
    ".nv.global.init": "the __device__ variables",
    _USER_CONSTANTS: "the __constant__ variables",
}
_BANK_BYTES, _MARGIN = 64 << 10, 32 << 10
_DRIVER_BYTES = 0x380  # of bank 0, at most, before the parameters
_SCRATCH = 0x100  # where cooperative groups may write, within the driver's part of shared memory


@dataclass
class Image:
    """What every block of a launch shares."""

    launch: Launch
    kernel: Kernel
    device: Device
    memory: GlobalMemory
    banks: dict[int, np.ndarray]
    services: dict[int, str]  # by address: `vprintf` and the like
    cluster: tuple[int, ...] | None = None  # its blocks along x, y and z

    @cached_property
    def clusters(self) -> Launch:
        """The launch, with each cluster as one block. Clusters run, and are sampled, whole."""
        x, y, z = (blocks // each for blocks, each in zip(self.launch.grid, self.cluster or (1, 1, 1), strict=True))
        return replace(self.launch, grid=(x, y, z))

    @property
    def architecture(self) -> Architecture:
        """That of the code, which may be earlier than the device's."""
        return ARCHITECTURES[self.kernel.version]

    @property
    def resident(self) -> int:
        """The `clusters` that the whole GPU holds at once."""
        launch = self.launch
        blocks = self.device.sms * max(self.device.resident(launch.threads, launch.registers, launch.shared_bytes), 1)
        return max(blocks // launch.cluster, 1)

    @property
    def shared_bytes(self) -> int:
        """All of a block's shared memory, with the driver's part."""
        reserve = self.architecture.reserved_shared
        own = self.launch.shared_bytes
        return reserve + (own if self.architecture.first_shared or not reserve else round_up(own, SHARED_UNIT))


def describe(
    kernel: Kernel,
    device: Device,
    grid: tuple,
    block: tuple,
    dynamic_shared: int,
    source: str,
    cluster: tuple | None = None,
) -> Launch:
    """`cluster` is the one that the launch names, if any."""
    shape = cluster or kernel.cluster or (1, 1, 1)
    shared_bytes = kernel.shared_bytes + dynamic_shared
    launch = Launch(
        kernel.name, 1, grid, block, kernel.registers, shared_bytes, kernel.version, prod(shape), gpu=device.name
    )
    most = min(prod(kernel.largest_block or [BLOCK_THREADS]), device.block_threads(kernel.registers))
    if kernel.cluster not in (None, shape):
        fault = f"was compiled for a cluster of {kernel.cluster}, not {shape}"
    elif not 1 <= launch.cluster <= (largest := CLUSTER_BLOCKS if kernel.version >= 90 else 1):
        fault = f"may have 1 to {largest} blocks a cluster in sm_{kernel.version}'s code, not {launch.cluster}"
    elif any(blocks % each for blocks, each in zip(grid, shape, strict=True)):
        fault = f"runs in clusters of {shape}, which do not divide a grid of {grid}"
    elif kernel.exact_block not in (None, block):
        fault = f"was compiled for a block of {kernel.exact_block}, not {block}"
    elif launch.threads > most:
        fault = (
            f"allows {most} threads a block on {device.name}, by its bounds and its {kernel.registers} registers, "
            f"not {launch.threads}"
        )
    elif dynamic_shared < 0 or shared_bytes > device.block_shared:
        fault = (
            f"may use 0 to {device.block_shared} bytes of shared memory a block on {device.name}, not {shared_bytes}"
        )
    else:
        return checked(launch, source)
    raise InputError(f"{source}: {readable(kernel.name)} {fault}")


class Loaded:
    """A cubin in a device's memory. Its variables keep their values from one launch to the next."""

    def __init__(self, cubin: Cubin, memory: GlobalMemory, forgiving: bool = False) -> None:
        """If it is `forgiving`, an access a little past the variables passes, as it does on a GPU."""
        self.cubin, self.memory = cubin, memory
        self.services: dict[int, str] = {}
        sizes = {name: cubin.size(name) for name in _SECTIONS}
        if forgiving and sizes[_USER_CONSTANTS]:
            sizes[_USER_CONSTANTS] = max(sizes[_USER_CONSTANTS], _BANK_BYTES)
        self.sections = {
            name: memory.reserve(label, sizes[name], margin=_MARGIN if forgiving and sizes[name] else 0)
            for name, label in _SECTIONS.items()
        }
        self._variables = {symbol.name: symbol for symbol in cubin.symbols if symbol.section in self.sections}
        self._barrier = memory.reserve("the grid's barrier", 8).address
        self._initialize()
        self._banks = {3: self.sections[_USER_CONSTANTS].data, 4: self._linked(_ADDRESSES)}
        self._tables: dict[str, np.ndarray] = {}  # each kernel's bank 2

    def reset(self) -> None:
        """Give the variables their first values again."""
        for allocation in self.sections.values():
            allocation.data[:] = 0
        self._initialize()

    def _initialize(self) -> None:
        for name, allocation in self.sections.items():
            content = self._linked(name)
            allocation.data[: len(content)] = content

    def variable(self, name: str) -> tuple[int, int]:
        """The address in global memory and the size of a `__device__` or `__constant__` variable, by its symbol."""
        symbol = self._variables[name]
        return self.sections[symbol.section].address + symbol.offset, symbol.size

    def assign(self, values: Mapping[str, Any]) -> None:
        """As `cudaMemcpyToSymbol` does, by the names in the source."""
        known = {readable(name).rpartition("::")[2]: name for name, s in self._variables.items() if _is_users(s)}
        for name, value in values.items():
            if name not in known:
                choices = ", ".join(sorted(known)) or "none"
                raise InputError(f"{name!r} is no __constant__ or __device__ variable; the program has {choices}")
            address, size = self.variable(known[name])
            if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
                raise InputError(f"the value of {name} needs a type: give an array, or a number such as float32:1.5")
            if value.nbytes > size:
                raise InputError(
                    f"{name} holds {size} bytes, and its value has {value.nbytes}; check the type and shape"
                )
            self.memory.view(address, value.nbytes)[:] = np.frombuffer(value.tobytes(), np.uint8)

    def image(
        self,
        kernel: Kernel,
        launch: Launch,
        device: Device,
        parameters: Mapping[int, bytes],
        cluster: tuple | None = None,
    ) -> Image:
        """`parameters` holds the bytes at each one's offset in bank 0."""
        if kernel.name not in self._tables:
            self._tables[kernel.name] = self._linked(f".nv.constant2.{kernel.name}")
        size = max([_DRIVER_BYTES, *(offset + len(value) + 16 for offset, value in parameters.items())])
        first = bytearray(size)
        banks = {0: np.frombuffer(first, np.uint8), 2: self._tables[kernel.name], **self._banks}
        image = Image(launch, kernel, device, self.memory, banks, self.services, cluster or kernel.cluster)
        for offset, form, *values in _launch_constants(image, self._barrier):
            if offset is not None:
                struct.pack_into(form, first, offset, *values)
        for offset, value in parameters.items():
            first[offset : offset + len(value)] = value
        return image

    def _linked(self, section: str) -> np.ndarray:
        """A section's first content, with the addresses that it holds filled in."""
        content = np.frombuffer(self.cubin.data(section), np.uint8).copy()
        for _, offset, symbol, addend in self.cubin.relocations(section):
            struct.pack_into("<Q", content.data, offset, (self.address(symbol) + addend) % 2**64)
        return content

    def address(self, symbol: Symbol) -> int:
        """As device code sees it."""
        if not symbol.section:
            address = SERVICES + 16 * self.cubin.symbols.index(symbol)
            self.services[address] = symbol.name
            return address
        if symbol.section == _USER_CONSTANTS:
            return CONSTANT_WINDOW + symbol.offset
        if pointer := linking.function_pointer(self.cubin, symbol):
            return pointer
        home: Allocation | None = self.sections.get(symbol.section)
        return symbol.offset + (home.address if home else 0)  # a function's address is its offset in the kernel


def _is_users(symbol: Symbol) -> bool:
    return (
        bool(symbol.size)
        and not symbol.name.startswith(("$", "__", "jaxmodel", "_ZT"))
        and "4cuda3std" not in symbol.name
    )


def _reciprocal(count: int) -> np.float32:
    """Rounded up, since the code truncates its product with a block's index."""
    nearest = np.float32(1 / count)
    return nearest if float(nearest) * count >= 1 else np.nextafter(nearest, np.float32(2))


def _launch_constants(image: Image, barrier: int) -> list[tuple]:
    """What the driver writes before the parameters: the offset, `struct`'s format and the values of each."""
    launch, kernel, architecture = image.launch, image.kernel, image.architecture
    at, cluster = architecture.constants, image.cluster or (1, 1, 1)
    reserve_start = 0 if architecture.first_shared else image.shared_bytes - architecture.reserved_shared
    return [
        (at.block, "<3I", *launch.block),
        (at.grid, "<3I", *launch.grid),
        (at.stack_top, "<I", STACK_TOP),
        (at.dynamic_shared, "<I", launch.shared_bytes - kernel.shared_bytes),
        (at.sms, "<I", image.device.sms),
        (at.grid_barrier, "<2I", barrier >> 32, barrier & 0xFFFFFFFF),
        (at.shared_window, "<Q", SHARED_WINDOW),
        (at.local_window, "<Q", LOCAL_WINDOW),
        (at.constant_window, "<Q", CONSTANT_WINDOW),
        (at.bank_window, "<Q", PARAMETER_WINDOW),
        (at.parameter_window, "<Q", PARAMETER_WINDOW + kernel.parameters_start),
        (at.reserve, "<I", architecture.reserved_shared),
        (at.scratch, "<I", reserve_start + _SCRATCH),
        (at.in_clusters, "<I", image.cluster is not None),
        (at.cluster, "<3I", *cluster),
        (at.cluster_reciprocal, "<3f", *map(_reciprocal, cluster)),
        (at.clusters, "<3I", *image.clusters.grid),
        (at.cluster_blocks, "<I", launch.cluster),
    ]
