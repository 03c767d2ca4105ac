"""All that the runtime holds for one process."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from jaxmodel.hardware.gpu import Gpu
from jaxmodel.tracer.devices import device
from jaxmodel.tracer.memory import PAGE, SIZE, START, Allocation, GlobalMemory
from jaxmodel.tracer.runtime.calls import CudaError, Status
from jaxmodel.tracer.runtime.client import Client
from jaxmodel.tracer.runtime.modules import Function, Module
from jaxmodel.tracer.runtime.recorder import Recorder
from jaxmodel.tracer.runtime.repeats import Repeats

Work = Callable[[int], None]  # something for a stream to do, given the stream's number
_Kind = TypeVar("_Kind")

MARGIN = 1 << 20  # a GPU maps memory in pieces of 2 MiB, and many programs overrun an array a little without harm
DEFAULT_STREAMS = (0, 1, 2)  # the null, legacy and per-thread handles


@dataclass(eq=False)
class Node:
    work: Work
    after: list["Node"]
    handle: int = 0


@dataclass(eq=False)
class Graph:
    nodes: list[Node] = field(default_factory=list)


@dataclass(eq=False)
class Stream:
    number: int
    flags: int = 0
    priority: int = 0
    capture: Graph | None = None


@dataclass(frozen=True)
class Mirror:
    """Registered host memory cannot move into the arena, so kernels see a copy of it."""

    host: int
    allocation: Allocation


class Context:
    """Work is done at once, in the order of the calls. That is one of the orders that streams and events allow."""

    def __init__(self, client: Client, memory: GlobalMemory, gpu: Gpu, recorder: Recorder) -> None:
        self.client, self.memory, self.gpu, self.device, self.recorder = client, memory, gpu, device(gpu), recorder
        self.application = recorder.new_application()
        self.repeats = Repeats(memory)
        self.modules: dict[int, Module] = {}
        self.functions: dict[int, Function] = {}  # by their addresses on the host, as are variables
        self.variables: dict[int, tuple[Module, str]] = {}
        self.allocations: dict[int, tuple[Allocation, str]] = {}  # the program's own, by address, with their kinds
        self.registered: dict[int, int] = {}  # sizes of host memory, by address
        self.mirrors: dict[int, Mirror] = {}
        self.textures: dict[int, Any] = {}  # surfaces too
        self.settings: dict[Any, int] = {}  # what the program may set and read back, to no other effect
        self.streams = dict.fromkeys(DEFAULT_STREAMS, Stream(0))
        self.stream_numbers = count(1)
        self.printed = bytearray()  # by kernels, and not yet shown
        self.capacity = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") * 3 // 4
        self.used = 0
        self.stack_bytes = 0  # that the program has asked for, for recursion
        self._objects: dict[int, Any] = {}
        self._handles, self._allocation_numbers = count(len(DEFAULT_STREAMS)), count(1)

    def show_printed(self) -> None:
        if self.printed:
            self.client.print(bytes(self.printed))
            self.printed.clear()

    def new_handle(self, value: Any = None) -> int:
        handle = next(self._handles)
        if value is not None:
            self._objects[handle] = value
        return handle

    def lookup(self, handle: int, kind: type[_Kind]) -> _Kind:
        if not isinstance(value := self.streams.get(handle) or self._objects.get(handle), kind):
            raise CudaError(Status.INVALID_RESOURCE_HANDLE, f"it was given no {kind.__name__.lower()} that exists")
        return value

    def destroy(self, handle: int, kind: type[_Kind]) -> _Kind:
        value = self.lookup(handle, kind)
        if handle not in DEFAULT_STREAMS:
            del (self.streams if kind is Stream else self._objects)[handle]
        return value

    def submit(self, stream: int, work: Work) -> None:
        """Do some work, or add it to the graph that the stream is capturing."""
        queue = self.lookup(stream, Stream)
        if queue.capture is None:
            work(queue.number)
        else:
            queue.capture.nodes.append(Node(work, queue.capture.nodes[-1:]))

    def allocate(self, size: int, kind: str) -> int:
        """`kind` is `device`, `managed` or `pinned`. The host may touch the last two at any time."""
        if self.used + size > self.capacity:
            room = f"device memory is 3/4 of this machine's, and {self.capacity - self.used:,} bytes are free"
            raise CudaError(Status.MEMORY_ALLOCATION, f"it asks for {size:,} bytes; {room}")
        if not size:
            return 0
        name = f"allocation {next(self._allocation_numbers)}"
        allocation = self.memory.reserve(name, size, margin=min(max(size, PAGE // 2), MARGIN))
        self.allocations[allocation.address] = allocation, kind
        self.used += size
        if kind != "device":
            self.repeats.exposed.add(allocation)
        return allocation.address

    def free(self, address: int) -> None:
        if not address:
            return
        if address not in self.allocations:
            raise CudaError(Status.INVALID_VALUE, "its pointer is not the start of an allocation")
        allocation, _ = self.allocations.pop(address)
        self.used -= len(allocation.data)
        self.repeats.forget(allocation)
        self.memory.free(allocation)

    def owner(self, address: int, size: int = 0) -> Allocation | None:
        """The allocation that holds some bytes, or None if they are the host's own."""
        if not 0 <= address - START < SIZE:
            return None
        found = self.memory.find(address)
        if found is None or not 0 <= address - found.address <= len(found.data) - size:
            raise CudaError(Status.INVALID_VALUE, "its bytes are not all within one allocation")
        return found

    def pinned_among(self, addresses: Iterable[int]) -> tuple[tuple[int, int], ...]:
        """The address and size of those allocations that a GPU reaches over its link to the host."""
        known = filter(None, map(self.allocations.get, addresses))
        return tuple((allocation.address, len(allocation.data)) for allocation, kind in known if kind == "pinned")

    def function(self, address: int) -> Function:
        if address not in self.functions:
            raise CudaError(Status.INVALID_DEVICE_FUNCTION, "its pointer is to no kernel")
        return self.functions[address]
