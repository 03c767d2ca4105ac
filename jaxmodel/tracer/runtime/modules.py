"""A program's machine code. Nothing is read or compiled until it is used."""

import ctypes
from functools import cached_property

from jaxmodel.errors import InputError
from jaxmodel.tracer import loader
from jaxmodel.tracer.compile import assembler, cubin, fatbin, sass
from jaxmodel.tracer.devices import PORTABLE_CLUSTER_BLOCKS, Device
from jaxmodel.tracer.engine import Program
from jaxmodel.tracer.memory import Allocation, GlobalMemory
from jaxmodel.tracer.runtime.client import Client

DEFAULT_SHARED = 48 << 10  # what a block may use until the program asks for more


class Module:
    """One fat binary: usually the kernels and variables of one source file."""

    def __init__(self, client: Client, wrapper: int, memory: GlobalMemory, device: Device, source: str) -> None:
        self.client, self.wrapper, self.memory, self.device, self.source = client, wrapper, memory, device, source

    @cached_property
    def code(self) -> assembler.Module:
        address = self.client.read_value(self.wrapper + 8, ctypes.c_uint64).value
        size = sum(fatbin.HEADER.unpack(self.client.read(address, fatbin.HEADER.size))[1:])
        if (code := fatbin.module(self.client.read(address, size), self.device.architecture, self.source)) is None:
            raise InputError(f"{self.source}: holds no device code for a kernel or variable that it uses")
        return code

    @cached_property
    def binary(self) -> cubin.Cubin:
        return cubin.read(self.code.cubin, self.source)

    @cached_property
    def loaded(self) -> loader.Loaded:
        return loader.Loaded(self.binary, self.memory, forgiving=True)

    @property
    def is_loaded(self) -> bool:
        return "loaded" in vars(self)

    @property
    def allocations(self) -> list[Allocation]:
        """Of its variables and constants."""
        return list(self.loaded.sections.values())


class Function:
    def __init__(self, module: Module, name: str) -> None:
        self.module, self.name = module, name
        self.asked_shared: int | None = None
        self.carveout = -1
        self.asked_cluster, self.most_cluster_blocks = [0, 0, 0], PORTABLE_CLUSTER_BLOCKS

    @cached_property
    def kernel(self) -> cubin.Kernel:
        if self.name not in self.module.binary.kernels:
            raise InputError(f"{self.module.source}: holds no code of {self.name} for this GPU; build it for this one")
        return self.module.binary.kernel(self.name)

    @cached_property
    def program(self) -> Program:
        return Program(sass.disassemble(self.module.code, self.kernel, self.module.loaded.address))

    @property
    def cluster(self) -> tuple[int, ...] | None:
        """That of a launch which names none."""
        asked = tuple(max(length, 1) for length in self.asked_cluster) if any(self.asked_cluster) else None
        return self.kernel.cluster or asked

    @property
    def dynamic_shared(self) -> int:
        """The most that a launch may ask for."""
        return DEFAULT_SHARED - self.kernel.shared_bytes if self.asked_shared is None else self.asked_shared
