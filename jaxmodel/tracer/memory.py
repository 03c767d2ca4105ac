"""Global memory: one sparse arena, which the engine, NumPy and a running program all see without copies.

An address lies at `offset = address - START`. Allocations start on pages of their own, so one look-up checks an access:
it is good if `offset + size <= ends[offset >> PAGE_BITS]`. The engine marks in `written` each page that it writes,
and in `read` at least one page of each allocation that it reads.
"""

import mmap
from bisect import bisect, bisect_left, insort
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from jaxmodel.errors import InputError

START, SIZE = 0x2000 << 32, 1 << 38  # where Linux puts nothing of a program's own
PAGE_BITS = 16
PAGE = 1 << PAGE_BITS
SHARED_WINDOW, LOCAL_WINDOW, CONSTANT_WINDOW = 0x7F30 << 32, 0x7F40 << 32, 0x7F50 << 32  # for generic addresses
BANK_SPAN = 1 << 20
PARAMETER_WINDOW = CONSTANT_WINDOW + BANK_SPAN  # the generic address of constant bank 0; bank 3 has CONSTANT_WINDOW

_MAP_NORESERVE = 0x4000


@dataclass(eq=False)
class Allocation:
    name: str
    address: int
    data: np.ndarray  # its bytes in the arena
    pages: slice  # all that it holds, with its margins
    gap: int  # empty pages after those
    host: np.ndarray | None = None  # the caller's bytes, which `data` began as


class _FreePages:
    """Runs of pages. A request gets the start of the shortest that holds it."""

    def __init__(self, start: int, stop: int) -> None:
        self._by_length: list[tuple[int, int]] = []  # with their starts
        self._stops, self._starts = dict[int, int](), dict[int, int]()  # each by the other
        self.give(start, stop)

    def take(self, count: int) -> int | None:
        if (index := bisect_left(self._by_length, (count, 0))) == len(self._by_length):
            return None
        length, start = self._by_length[index]
        self._remove(start)
        if length > count:
            self.give(start + count, start + length)
        return start

    def give(self, start: int, stop: int) -> None:
        if start in self._starts:
            self._remove(start := self._starts[start])
        if stop in self._stops:
            stop = self._remove(stop)
        self._stops[start], self._starts[stop] = stop, start
        insort(self._by_length, (stop - start, start))

    def _remove(self, start: int) -> int:
        del self._starts[stop := self._stops.pop(start)]
        del self._by_length[bisect_left(self._by_length, (stop - start, start))]
        return stop


class GlobalMemory:
    """The arena is private, or lies in `file`, of SIZE bytes, for a program to map too."""

    def __init__(self, file: int | None = None) -> None:
        self._private = file is None
        self._map = zero_pages(SIZE) if file is None else mmap.mmap(file, SIZE)
        self.bytes = np.frombuffer(self._map, np.uint8)
        self.base: int = self.bytes.ctypes.data
        pages = SIZE >> PAGE_BITS
        self.ends = np.frombuffer(zero_pages(8 * pages), np.int64)
        self.read, self.written = np.frombuffer(zero_pages(2 * pages), np.uint8).reshape(2, pages)
        self.originals = np.zeros(1, np.uint64)  # where the engine saves a page before it first writes it, if not 0
        self.allocations: list[Allocation] = []  # ascending
        self._free = _FreePages(pages // 16 if self._private else 1, pages)

    def reserve(self, name: str, size: int, margin: int = 0, gap: int = 1) -> Allocation:
        """`size` zeros. Accesses within `margin` bytes of either end pass too, as they mostly do on a GPU."""
        before = -(-margin // PAGE)
        count = before + max(-(-(size + margin) // PAGE), 1)
        if (first := self._free.take(count + gap)) is None:
            raise InputError(f"{name}: does not fit; all arrays and the gaps between them may take {SIZE >> 30} GiB")
        offset = (first + before) * PAGE
        data = self.bytes[offset : offset + size]
        allocation = Allocation(name, START + offset, data, slice(first, first + count), gap)
        self.ends[allocation.pages] = offset + size + margin
        self.allocations.insert(self._rank(first), allocation)
        return allocation

    def free(self, allocation: Allocation) -> None:
        pages = allocation.pages
        del self.allocations[self._rank(pages.start) - 1]
        self.ends[pages] = self.read[pages] = self.written[pages] = 0
        discard = mmap.MADV_DONTNEED if self._private else mmap.MADV_REMOVE
        self._map.madvise(discard, pages.start * PAGE, (pages.stop - pages.start) * PAGE)
        self._free.give(pages.start, pages.stop + allocation.gap)

    def clear(self) -> None:
        """Give all the memory back now, whoever still holds a view of it."""
        for allocation in self.allocations[::-1]:
            self.free(allocation)

    def find(self, address: int) -> Allocation | None:
        """The allocation on whose pages an address lies."""
        page = address - START >> PAGE_BITS
        rank = self._rank(page)
        return self.allocations[rank - 1] if rank and page < self.allocations[rank - 1].pages.stop else None

    def _rank(self, page: int) -> int:
        return bisect(self.allocations, page, key=lambda allocation: allocation.pages.start)

    def view(self, address: int, size: int) -> np.ndarray:
        return self.bytes[address - START :][:size]

    def stray(self, address: int, size: int, writing: bool) -> str:
        """What is wrong with an access that failed the check, or is misaligned."""
        verb, address = "write" if writing else "read", address % 2**64
        if not self.allocations or not 0 <= address - START < SIZE:
            return f"a {verb} {'to' if writing else 'of'} address {address:#x}, which is in no array"
        near = min(self.allocations, key=lambda a: max(a.address - address, address - a.address - len(a.data)))
        offset = address - near.address
        access = f"{verb} of {size} bytes at byte {offset} of {near.name}"
        if 0 <= offset <= len(near.data) - size:
            return f"a misaligned {access}"
        return f"out of bounds: a {access}, which has {len(near.data)} bytes"

    def take_marked(self, marks: np.ndarray) -> list[Allocation]:
        """The allocations with a page marked in `read` or `written`. Clears the marks."""
        pages = self._marked_pages(marks)
        marks[pages] = 0
        return self._owners(pages)

    def written_allocations(self) -> list[Allocation]:
        return self._owners(self._marked_pages(self.written))

    def written_spans(self, allocation: Allocation | None = None) -> list[slice]:
        """The runs of written pages: as slices of the arena's bytes, or of those of one allocation with no margin."""
        pages = np.flatnonzero(self.written[allocation.pages]) if allocation else self._marked_pages(self.written)
        runs = np.split(pages, np.flatnonzero(np.diff(pages) > 1) + 1)
        return [slice(int(run[0]) * PAGE, int(run[-1] + 1) * PAGE) for run in runs if len(run)]

    def _marked_pages(self, marks: np.ndarray) -> np.ndarray:
        return marks[: self.allocations[-1].pages.stop if self.allocations else 0].view(bool).nonzero()[0]

    def _owners(self, pages: np.ndarray) -> list[Allocation]:
        one_of_each = dict(zip(self.ends[pages].tolist(), pages.tolist(), strict=True)).values()
        return [allocation for page in one_of_each if (allocation := self.find(START + page * PAGE))]

    def allocate(self, name: str, host: np.ndarray) -> int:
        """The address of a copy of some bytes. The caller's stay as they are until `commit`."""
        # The first lie gigabytes apart, so that even a wild index lands in no other. The gaps sum to a bounded room.
        gap = len(self.ends) // (4 + len(self.allocations)) ** 2 + 1 if self._private else 1
        allocation = self.reserve(name, host.nbytes, gap=gap)
        with suppress(OSError):  # large pages fill several times as fast, where Linux has them
            self._map.madvise(mmap.MADV_HUGEPAGE, allocation.address - START, host.nbytes)
        allocation.host, allocation.data[:] = host, host
        return allocation.address

    def place(self, arrays: list[tuple[str, np.ndarray]]) -> None:
        """Allocate named arrays. Those that overlap are pointers into one allocation."""
        for name, array in arrays:
            if array.dtype.hasobject or not array.dtype.isnative or not array.flags.forc:
                raise InputError(f"{name}: is not one piece of plain numbers; pass numpy.ascontiguousarray(x, dtype)")
        for name, array in sorted(arrays, key=lambda named: -named[1].nbytes):
            if self.address(array):
                continue
            whole = holder(array, [other for _, other in arrays])
            if any(other.host is not None and np.may_share_memory(whole, other.host) for other in self.allocations):
                raise InputError(f"{name}: partly overlaps a texture; pass a copy")
            self.allocate(name, whole)

    def address(self, array: np.ndarray) -> int:
        """Where a placed array lies; 0 for any other, and for an empty one."""
        start, stop = byte_bounds(array)
        for allocation in self.allocations:
            low, high = (0, 0) if allocation.host is None else byte_bounds(allocation.host)
            if low <= start < stop <= high:
                return allocation.address + start - low
        return 0

    def commit(self) -> None:
        """Give the results to the arrays that can take them."""
        for allocation in self.written_allocations():
            if allocation.host is not None and allocation.host.flags.writeable:
                allocation.host[:] = allocation.data


def extent(array: np.ndarray) -> np.ndarray:
    """The array if it is one piece. Otherwise all that lies from its first element to its last, gaps included."""
    if array.flags.forc:
        return array
    if min(array.strides) < 0:
        raise InputError("an array runs backwards in memory; pass a copy")
    start, stop = byte_bounds(array)
    return as_strided(array, ((stop - start) // array.itemsize,), (array.itemsize,))


def holder(array: np.ndarray, others: Sequence[np.ndarray]) -> np.ndarray:
    """The bytes of an array, and of all the others that overlap it or each other. Each is one piece."""
    whole = array.ravel("K").view(np.uint8)
    for other in others:
        (start, stop), (low, high) = byte_bounds(whole), byte_bounds(other)
        if low < stop and start < high and not start <= low <= high <= stop:
            first = whole if start < low else other.ravel("K").view(np.uint8)
            return holder(as_strided(first, (max(stop, high) - min(start, low),)), others)
    return whole


def zero_pages(size: int) -> mmap.mmap:
    """Only the pages that are written take memory."""
    return mmap.mmap(-1, size, mmap.MAP_PRIVATE | _MAP_NORESERVE)
