"""One measured launch."""

from collections.abc import Iterable, Mapping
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
    workload: str = ""  # names the trace's folder
    settings: Mapping[str, str | float] = field(default_factory=dict)  # hardware keys that held for this launch
    counters: Mapping[str, float] = field(default_factory=dict)  # by COUNTERS
    warm: bool = False  # caches were not flushed before it
    profiled: bool = False  # a profiler wrote it, so its clock was observed and not chosen
    blocks: int | None = None  # in the grid
    card: str = ""  # as the driver calls it
    card_figures: Mapping[str, float] = field(default_factory=dict)  # hardware keys that the driver states
    file: str = ""
    line: int = 0

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.line}" if self.file else "the measurements"

    @property
    def has_time(self) -> bool:
        return (self.cycles or self.seconds or self.sm_cycles) is not None


def card_of(rows: Iterable[Measurement]) -> str:
    """The card that was measured; empty unless all the rows name the same one."""
    cards = {row.card for row in rows}
    return cards.pop() if len(cards) == 1 else ""
