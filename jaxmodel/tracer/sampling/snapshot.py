"""Global memory as it was, so that blocks can run a second time."""

from collections.abc import Iterable

from jaxmodel.tracer.memory import Allocation, GlobalMemory

MOST_BYTES = 8 << 30


class Snapshot:
    def __init__(self, allocations: Iterable[Allocation]) -> None:
        self.contents = {allocation: allocation.data.copy() for allocation in allocations}

    def restore(self, memory: GlobalMemory) -> None:
        """Only what the launch has written."""
        for allocation in self.contents.keys() & written(memory):
            allocation.data[:] = self.contents[allocation]


def written(memory: GlobalMemory) -> list[Allocation]:
    """Leaves the marks as they are."""
    return [allocation for allocation in memory.allocations if memory.written[allocation.pages].any()]


def fits(memory: GlobalMemory) -> bool:
    return sum(len(allocation.data) for allocation in memory.allocations) <= MOST_BYTES
