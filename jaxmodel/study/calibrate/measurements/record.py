"""One measured launch."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

# What is compared besides time, by the names of a prediction's fields.
COUNTERS = (
    "l1_hit_rate",
    "l2_hit_rate",
    "l2_read_sectors",
    "l2_write_sectors",
    "dram_read_sectors",
    "dram_write_sectors",
)


@dataclass(frozen=True)
class Measurement:
    """What is None or empty was not in the file."""

    name: str = ""  # of the kernel, mangled or not
    cycles: float | None = None
    seconds: float | None = None
    sm_cycles: float | None = None  # summed over all SMs
    clock: float | None = None  # Hz
    watts: float | None = None  # of the whole card, while it runs this launch again and again
    workload: str = ""  # names the trace's folder
    settings: Mapping[str, str | float] = field(default_factory=dict)  # hardware keys that held for this launch
    counters: Mapping[str, float] = field(default_factory=dict)  # by COUNTERS
    warm: bool = False  # caches were not flushed before it
    profiled: bool = False  # a profiler wrote it, so its clock was observed and not chosen
    grid: tuple[int, ...] = ()  # blocks along each axis, or only their total
    block: tuple[int, ...] = ()  # threads, likewise
    launch: int | None = None  # the id that a trace of it has
    number: int | None = None  # its place among the launches that Nsight Compute profiled, from 0
    instructions: int | None = None  # of warps
    mean_of: int = 1  # launches, in a summary
    flaw: str = ""  # why its time is not that of one whole launch; it then pairs with nothing
    card: str = ""  # as the driver calls it
    capability: int | None = None  # the card's: 86 for 8.6
    card_figures: Mapping[str, float] = field(default_factory=dict)  # hardware keys that the driver states
    configured: bool = False  # its file is a simulator's log, which describes the GPU too
    file: str = ""
    line: int = 0

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}" if self.file else "the measurements"

    @property
    def blocks(self) -> int | None:
        return math.prod(self.grid) if self.grid else None

    @property
    def threads(self) -> int | None:
        return math.prod(self.block) if self.block else None

    @property
    def has_time(self) -> bool:
        return (self.cycles or self.seconds or self.sm_cycles) is not None

    @property
    def is_measured(self) -> bool:
        return self.has_time or self.watts is not None
