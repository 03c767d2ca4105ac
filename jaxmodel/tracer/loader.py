"""Does the driver's work before a launch: checks its shape, places variables, and fills the constant banks."""

import struct
from collections.abc import Mapping
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer.compile.cubin import RESERVED_SHARED, Cubin, Kernel
from jaxmodel.tracer.compile.signatures import readable
from jaxmodel.tracer.memory import CONSTANT_WINDOW, LOCAL_WINDOW, SHARED_WINDOW, GlobalMemory
from jaxmodel.traces.launches import checked
from jaxmodel.traces.schema import Launch

# An H100's limits.
SMS, SM_WARPS, SM_BLOCKS, SM_REGISTERS, SM_SHARED = 132, 64, 32, 65536, 228 << 10
BLOCK_THREADS = 1024
STACK_TOP = 0xFFFCD0
SERVICES = 0x7F60 << 32  # made-up addresses for what the driver supplies


@dataclass
class Image:
    """What every block of a launch shares."""

    launch: Launch
    kernel: Kernel
    memory: GlobalMemory
    banks: dict[int, np.ndarray]
    services: dict[int, str]  # by address: `vprintf` and the like


def describe(kernel: Kernel, grid: tuple, block: tuple, dynamic_shared: int, source: str) -> Launch:
    launch = Launch(kernel.name, 1, grid, block, kernel.registers, kernel.shared_bytes + dynamic_shared, 90)
    most = min(BLOCK_THREADS, prod(kernel.largest_block or [BLOCK_THREADS]))
    most = min(most, SM_REGISTERS // 4 // (-(-max(kernel.registers, 1) // 8) * 8 * 32) * 128)
    if kernel.clustered:
        fault = "runs in clusters, which the tracer does not support; trace it on a GPU"
    elif kernel.exact_block not in (None, block):
        fault = f"was compiled for a block of {kernel.exact_block}, not {block}"
    elif launch.threads > most:
        fault = f"allows {most} threads a block, by its bounds and its {kernel.registers} registers, not {prod(block)}"
    elif dynamic_shared < 0 or launch.shared_bytes > SM_SHARED - RESERVED_SHARED:
        fault = f"may use 0 to {SM_SHARED - RESERVED_SHARED} bytes of shared memory a block, not {launch.shared_bytes}"
    else:
        return checked(launch, source)
    raise InputError(f"{source}: {readable(kernel.name)} {fault}")


def load(
    cubin: Cubin,
    kernel: Kernel,
    launch: Launch,
    parameters: dict[int, bytes],
    variables: Mapping[str, Any],
    memory: GlobalMemory,
) -> Image:
    banks = {2: f".nv.constant2.{kernel.name}", 3: ".nv.constant3", 4: ".nv.constant4"}
    names = [*banks.values(), ".nv.global", ".nv.global.init"]
    sections = {name: np.frombuffer(cubin.data(name), np.uint8).copy() for name in names}
    for name, value in variables.items():
        _assign(cubin, sections, name, value)

    starts = {name: memory.allocate("the __device__ variables", sections[name]) for name in names[-2:]}
    starts[banks[3]] = CONSTANT_WINDOW
    services = {}
    for name in names:
        for _, offset, symbol, addend in cubin.relocations(name):
            address = starts.get(symbol.section, 0) + symbol.offset + addend
            if not symbol.section:
                services[address := SERVICES + 16 * cubin.symbols.index(symbol)] = symbol.name
            struct.pack_into("<Q", sections[name].data, offset, address)

    first = np.zeros(max([0x210, *(offset + len(value) + 16 for offset, value in parameters.items())]), np.uint8)
    barrier = memory.allocate("the grid's barrier", np.zeros(8, np.uint8))
    dynamic_shared = launch.shared_bytes - kernel.shared_bytes
    fields = (*launch.block, *launch.grid, SHARED_WINDOW, LOCAL_WINDOW, STACK_TOP, dynamic_shared)
    struct.pack_into("<6I2Q2I", first.data, 0, *fields)
    struct.pack_into("<2I", first.data, 0x44, barrier >> 32, barrier & 0xFFFFFFFF)  # %envreg1 and %envreg2
    struct.pack_into("<I4xI", first.data, 0x10C, SMS, RESERVED_SHARED)
    for offset, value in parameters.items():
        first[offset : offset + len(value)] = np.frombuffer(value, np.uint8)
    return Image(launch, kernel, memory, {0: first} | {n: sections[name] for n, name in banks.items()}, services)


def _assign(cubin: Cubin, sections: dict[str, np.ndarray], name: str, value: Any) -> None:
    """As `cudaMemcpyToSymbol` does."""
    known = {
        readable(symbol.name).rpartition("::")[2]: symbol
        for symbol in cubin.symbols
        if symbol.section in sections and symbol.size and not symbol.name.startswith(("$", "__", "jaxmodel", "_ZT"))
        if "4cuda3std" not in symbol.name
    }
    if name not in known:
        choices = ", ".join(sorted(known)) or "none"
        raise InputError(f"{name!r} is no __constant__ or __device__ variable; the program has {choices}")
    symbol = known[name]
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.hasobject:
        raise InputError(f"the value of {name} needs a type: give an array, or a number such as float32:1.5")
    if value.nbytes > symbol.size:
        raise InputError(
            f"{name} holds {symbol.size} bytes, and its value has {value.nbytes}; check the type and shape"
        )
    sections[symbol.section][symbol.offset :][: value.nbytes] = np.frombuffer(value.tobytes(), np.uint8)
