"""Which launches of a run are recorded, and the order of all that the GPU did."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, NamedTuple

from jaxmodel.tracer.packing import Store
from jaxmodel.traces.schema import Trace
from jaxmodel.traces.selection import name_test

MOST_LAUNCHES = 50_000  # each takes about 100 kB in a profile
MOST_TRACE_BYTES = 4 << 30  # of the temporary file


class Copy(NamedTuple):
    kind: Literal["host_to_device", "device_to_host", "device_to_device", "fill"]
    bytes: int


Step = Trace | Copy
Clock = Callable[[Sequence[Step], int, int], float]  # the seconds that the steps from a start to a stop take


class Stop(Exception):
    """The run ends early, through no fault of the program's."""


class Recorder:
    def __init__(
        self, source: str, only: str | None, each: int | None, time_limit: float | None, max_steps: int, clock: Clock
    ) -> None:
        self.source, self.each, self.time_limit, self.clock = source, each, time_limit, clock
        self.max_steps = max_steps
        self.store = Store()
        self.traces: list[Trace] = []
        self.timeline: list[Step] = []  # a launch that was not recorded appears as its kernel's latest that was
        self.launched: dict[str, None] = {}  # the kernels' names
        self.launches = self.repeats = self.applications = 0
        self.cut_short = False  # by `each`
        self.chosen = cache(name_test(only))
        self._counts: Counter[str] = Counter()
        self._latest: dict[str, Trace] = {}
        self._distinct: dict[str, Trace] = {}
        self._copied: dict[tuple[int, int], None] = {}
        self._start = 0.0

    def start(self) -> None:
        self._start = time.monotonic()

    def tick(self) -> None:
        if self.time_limit is not None and time.monotonic() - self._start > self.time_limit:
            raise Stop(f"ended the program at the time limit of {self.time_limit:g} s")

    @property
    def is_full(self) -> bool:
        """The program then goes on, unrecorded."""
        return len(self.traces) >= MOST_LAUNCHES or self.store.size > MOST_TRACE_BYTES

    def new_application(self) -> str:
        """Each process starts with an empty L2."""
        self.applications += 1
        return f"{self.source} (process {self.applications})"

    def wants(self, name: str) -> bool:
        return self.chosen(name) and not self.is_full and (self.each is None or self._counts[name] < self.each)

    def is_last_wanted(self, name: str, kernels: Iterable[str]) -> bool:
        """Whether one more launch of this kernel is all that `each` still wants of these kernels."""
        if not self.wants(name) or self._counts[name] + 1 != self.each:
            return False
        return not any(self.wants(other) for other in kernels if other != name)

    def shared(self, trace: Trace) -> Trace:
        """Launches that differ only in their data mostly have one trace."""
        return self._distinct.setdefault(trace.digest(), trace)

    def add_launch(self, name: str, trace: Trace | None, stream: int, application: str) -> None:
        self.launches += 1
        self.launched[name] = None
        if trace is not None:
            launch = replace(trace.launch, id=self.launches, stream=stream)
            self._latest[name] = replace(trace, launch=launch, application=application, copies=tuple(self._copied))
            self.traces.append(self._latest[name])
            self._counts[name] += 1
            self._copied.clear()
        if name in self._latest:
            self.timeline.append(self._latest[name])

    def add_copy(self, copy: Copy, written: tuple[int, int] | None) -> None:
        """`written` is an address and a size in device memory, which a warm L2 then holds."""
        self.timeline.append(copy)
        if written:
            self._copied.pop(written, None)
            self._copied[written] = None
