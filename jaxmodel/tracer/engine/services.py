"""The functions that the driver gives to device code: printf, malloc, free and assert.

Arguments come in the registers from R4, and the result goes there.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Callable
from weakref import WeakKeyDictionary

import numpy as np

from jaxmodel.tracer.engine.layout import Layout
from jaxmodel.tracer.engine.program import Program
from jaxmodel.tracer.loader import STACK_TOP, Image
from jaxmodel.tracer.machine.addressing import WINDOWS
from jaxmodel.tracer.machine.faults import Fault, Unsupported
from jaxmodel.tracer.memory import GlobalMemory
from jaxmodel.traces.schema import LANES, Space

HEAP_BYTES = 4 << 30  # only what is used takes memory
TEXT_BYTES = 1 << 16  # of a string, and of one field of printf

_CONVERSION = re.compile(rb"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh?|ll?|[zjt])?([diouxXcspeEfFgGaA%])")
_INTEGERS = {None: "i", b"h": "h", b"hh": "b"}  # by length modifier; the rest have 64 bits


class Heap:
    """Freed pieces serve later requests of the same size class."""

    def __init__(self, memory: GlobalMemory) -> None:
        self._top = memory.reserve("the device's heap", HEAP_BYTES).address
        self._end = self._top + HEAP_BYTES
        self._sizes: dict[int, int] = {}
        self._spare: dict[int, list[int]] = defaultdict(list)

    def allocate(self, size: int) -> int:
        step = max(1 << size.bit_length() >> 3, 16)
        size = max(-(-size // step), 1) * step
        if not self._spare[size]:
            if self._top + size > self._end:
                return 0
            self._spare[size].append(self._top)
            self._top += size
        self._sizes[address := self._spare[size].pop()] = size
        return address

    def free(self, address: int) -> None:
        if address not in self._sizes:
            raise Fault(f"a free of address {address:#x}, which malloc did not give, or which is already free")
        self._spare[self._sizes.pop(address)].append(address)


_HEAPS: WeakKeyDictionary[GlobalMemory, Heap] = WeakKeyDictionary()  # a heap outlives its launch


def uses_heap(program: Program, image: Image) -> bool:
    """The heap's books are kept in Python, so such a launch has effects that memory does not show."""
    return program.calls_driver and not {"malloc", "free"}.isdisjoint(image.services.values())


def serve(layout: Layout, output: Callable[[bytes], object]) -> None:
    """Carry out the call that the current warp has just made, lane after lane."""
    address, mask, *_ = layout.machine["fault"].item()
    name = layout.image.services.get(address, "a function outside the kernel")
    registers, memory = layout.registers(), layout.image.memory
    if name in ("malloc", "free") and memory not in _HEAPS:
        _HEAPS[memory] = Heap(memory)
    for lane in (lane for lane in range(LANES) if mask >> lane & 1):
        thread, (first, second) = _Thread(layout, lane), struct.unpack("<2Q", registers[4:8, lane].tobytes())
        try:
            if name == "vprintf":
                text, registers[4, lane] = thread.formatted(first, second)
                output(text)
            elif name == "malloc":
                registers[5, lane], registers[4, lane] = divmod(_HEAPS[memory].allocate(first), 1 << 32)
            elif name == "free":
                if first:
                    _HEAPS[memory].free(first)
            elif name == "__assertfail":
                raise Fault(f"an assertion failed on `{' '.join(thread.text(first).decode(errors='replace').split())}`")
            else:
                raise Unsupported(f"a call of {name}")
        except Fault as fault:
            fault.lane = lane
            raise
    layout.machine["writes"] += 1


class _Thread:
    def __init__(self, layout: Layout, lane: int) -> None:
        self.layout, self.lane = layout, lane

    def bytes_from(self, address: int) -> np.ndarray:
        """From a generic address to the end of its memory."""
        image, found = self.layout.image, np.zeros(0, np.uint8)
        if allocation := image.memory.find(address):
            found, offset = allocation.data, address - allocation.address
            image.memory.read[allocation.pages.start] = 1
        for start, size, space, bank in WINDOWS:
            if 0 <= address - start < size:
                offset = address - start - (STACK_TOP - self.layout.stack_bytes) * (space == Space.LOCAL)
                offset &= int(self.layout.machine["own_shared"]) if space == Space.SHARED else -1
                private = {Space.LOCAL: self.layout.stack(self.lane), Space.SHARED: self.layout.shared_memory()}
                found = private.get(space, image.banks[bank])
        if not len(found) or not 0 <= offset < len(found):
            raise Fault(f"printf or assert was given address {address:#x}, which is in no array")
        return found[offset:]

    def text(self, address: int) -> bytes:
        return self.bytes_from(address)[:TEXT_BYTES].tobytes().partition(b"\0")[0] if address else b"(null)"

    def formatted(self, template: int, arguments: int) -> tuple[bytes, int]:
        """What printf prints, and how many arguments it took. Each lies at a multiple of its size, 4 or 8 bytes."""
        position = count = 0

        def take(code: str) -> int:
            nonlocal position, count
            size = max(struct.calcsize(code), 4)
            start = -(-position // size) * size
            position, count = start + size, count + 1
            return struct.unpack_from(code, self.bytes_from(arguments + start)[:size].tobytes().ljust(size, b"\0"))[0]

        def convert(found: re.Match) -> bytes:
            flags, width, precision, length, kind = found.groups()
            if kind == b"%":
                return kind
            width, precision = (take("i") if x == b"*" else x and int(x) for x in (width, precision))
            field = b"%" + flags + (b"%d" % max(min(width, TEXT_BYTES), -TEXT_BYTES) if width else b"")
            exact = (
                field if precision is None or (precision or 0) < 0 else field + b".%d" % min(precision or 0, TEXT_BYTES)
            )
            if kind in b"diouxX":
                code = _INTEGERS.get(length, "q")
                return (exact + kind) % take(code if kind in b"di" else code.upper())
            if kind in b"eEfFgG":
                return (exact + kind) % take("d")
            if kind == b"s":
                return (exact + kind) % self.text(take("Q"))
            if kind in b"aA":
                digits = re.sub(r"\.?0*p", "p", float(take("d")).hex()).encode()
                return (field + b"s") % (digits.upper() if kind == b"A" else digits)
            return (field + b"s") % (bytes([take("B")]) if kind == b"c" else b"%#x" % take("Q"))

        return _CONVERSION.sub(convert, self.text(template)), count
