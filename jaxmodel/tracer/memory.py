"""Global memory. Each array has a window of addresses to itself, so that a stray access never lands in another."""

from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import byte_bounds

from jaxmodel.errors import InputError

WINDOW_BITS = 36
FIRST_WINDOW = 0x600  # addresses as large as a GPU's own
SHARED_WINDOW, LOCAL_WINDOW, CONSTANT_WINDOW = 0x7F30 << 32, 0x7F40 << 32, 0x7F50 << 32  # for generic addresses


@dataclass
class Allocation:
    name: str
    address: int
    host: np.ndarray  # bytes
    data: np.ndarray  # `host` itself, until the kernel first writes

    def writable(self) -> np.ndarray:
        if self.data is self.host:
            self.data = self.host.copy()
        return self.data


class GlobalMemory:
    """The caller's arrays stay as they are until `commit`."""

    def __init__(self) -> None:
        self.allocations: list[Allocation] = []

    def allocate(self, name: str, host: np.ndarray) -> int:
        # In the middle of its window, so that an index below zero still names the array.
        address = (2 * (FIRST_WINDOW + len(self.allocations)) + 1) << WINDOW_BITS - 1
        if address >= SHARED_WINDOW - (1 << WINDOW_BITS) or host.nbytes >> WINDOW_BITS - 1:
            raise InputError(f"{name}: the limit is {len(self.allocations)} arrays, each below 32 GiB")
        self.allocations.append(Allocation(name, address, host, host))
        return address

    def place(self, arrays: list[tuple[str, np.ndarray]]) -> None:
        """Allocate named arrays. One that lies within another is a pointer into it."""
        for name, array in sorted(arrays, key=lambda named: -named[1].nbytes):
            if array.dtype.hasobject or not array.dtype.isnative or not array.flags.forc:
                raise InputError(f"{name}: is not one piece of plain numbers; pass numpy.ascontiguousarray(x, dtype)")
            if self.address(array):
                continue
            if any(np.may_share_memory(array, other.host) for other in self.allocations):
                raise InputError(f"{name}: partly overlaps another array; pass a copy, or the whole that holds both")
            self.allocate(name, array.ravel("K").view(np.uint8))

    def address(self, array: np.ndarray) -> int:
        """Where a placed array lies; 0 for any other, and for an empty one."""
        start, stop = byte_bounds(array)
        for allocation in self.allocations:
            low, high = byte_bounds(allocation.host)
            if low <= start < stop <= high:
                return allocation.address + start - low
        return 0

    def find(self, address: int) -> Allocation | None:
        index = (address >> WINDOW_BITS) - FIRST_WINDOW
        return self.allocations[index] if 0 <= index < len(self.allocations) else None

    def restore(self) -> None:
        for allocation in self.allocations:
            allocation.data = allocation.host

    def commit(self) -> None:
        """Give the results to the arrays that can take them."""
        for allocation in self.allocations:
            if allocation.data is not allocation.host and allocation.host.flags.writeable:
                allocation.host[:] = allocation.data
