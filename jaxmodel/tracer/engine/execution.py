"""One launch: calls the native scheduler, and does for it what only Python can."""

import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.native.linking import from_python
from jaxmodel.tracer.engine import diagnosis, services
from jaxmodel.tracer.engine.layout import Layout
from jaxmodel.tracer.engine.logs import Logs
from jaxmodel.tracer.engine.program import Program
from jaxmodel.tracer.engine.scheduler import schedule
from jaxmodel.tracer.engine.watchdog import Watchdog
from jaxmodel.tracer.loader import Image
from jaxmodel.tracer.machine.faults import Fault
from jaxmodel.tracer.machine.state import MACHINE, Status
from jaxmodel.tracer.machine.textures import Texture
from jaxmodel.traces import rows

MAX_STEPS = 100_000_000  # of one warp
WARPS_AT_LIMIT = 256  # until a block ends, all warps together may take as many instructions as this many at the limit
RECORDING_BYTES = 4 << 30
PAUSE_STEPS = 1 << 20  # between returns to Python: some milliseconds


class Outcome(NamedTuple):
    instructions: np.ndarray  # warp instructions of each block
    runs: rows.Runs | None  # what was recorded

    @property
    def nbytes(self) -> int:
        return self.runs.nbytes if self.runs else 0


def _print(text: bytes) -> None:
    sys.stdout.write(text.decode(errors="replace"))


class Execution:
    def __init__(
        self,
        program: Program,
        image: Image,
        max_steps: int = MAX_STEPS,
        textures: Mapping[int, Texture] | None = None,
        output: Callable[[bytes], object] = _print,
        tick: Callable[[], object] = lambda: None,
        awaits_host: Callable[[], bool] = lambda: False,
    ) -> None:
        """
        Args:
            program, image: The kernel's code, and all else of its launch.
            max_steps: The instructions after which a warp counts as stuck in an endless loop.
            textures: The textures and surfaces, by handle.
            output: Takes what the kernel prints.
            tick: Called many times a second. It may raise, to end the launch.
            awaits_host: Called while the threads wait in vain. Says whether the host may yet change their memory.
        """
        self.program, self.max_steps, self.output, self.tick = program, min(max_steps, 2**55), output, tick
        self.awaits_host = awaits_host
        resident = min(image.resident, image.clusters.blocks) if program.blocks_interact else 1
        self._layout = Layout(program, image, resident, textures or {})
        self._machine = self._layout.machine
        self._machine["max_steps"] = max(self.max_steps, 0)
        self._logs = Logs(self._machine, len(program.records))

    def run(self, blocks: np.ndarray | range, record: bool = False) -> Outcome:
        """Run some blocks, given in ascending order, to their end. A fault raises InputError, and ends the launch.

        Here a cluster counts as one block: see `Image.clusters`.
        """
        if isinstance(blocks, range):
            blocks = np.arange(blocks.start, blocks.stop, blocks.step)
        blocks, machine = np.ascontiguousarray(blocks, np.int64), self._machine
        counts = np.zeros(len(blocks), np.int64)
        for name in ("started", "finished", "opened", "place", "rounds", "visits_left", "member", "rank", "executed"):
            machine[name] = 0
        machine["blocks"], machine["count"], machine["counts"] = blocks.ctypes.data, len(blocks), counts.ctypes.data
        machine["pause_at"] = PAUSE_STEPS
        if record:
            machine["generic_rows"] = self.program.generic_rows.ctypes.data
        self._logs.begin(record)
        self._watchdog, self._latest_end = Watchdog(self._layout), (0, 0)
        go_on, address = from_python(schedule, MACHINE), machine.ctypes.data
        while (status := go_on(address)) != Status.FINISHED:
            try:
                self._attend(Status(status))
            except Fault as fault:
                raise self._located(fault, after=status == Status.SERVICE) from fault.__cause__
        self.tick()
        return Outcome(counts, self._logs.runs(blocks) if record else None)

    def _attend(self, status: Status) -> None:
        if status == Status.UNTRANSLATED:
            self.program.translate(self._pc())
        elif status == Status.PAUSED:
            self._pause()
        elif status == Status.LOG_FULL:
            self._logs.make_room()
        elif status == Status.SERVICE:
            services.serve(self._layout, self.output)
            self.tick()
        elif status == Status.DEADLOCK:
            raise diagnosis.deadlock(self._layout, self.program.instructions)
        elif status == Status.ENDLESS:
            raise _over_budget(f"a warp is still running after {self.max_steps:,} instructions")
        else:
            raise diagnosis.fault_of(status, self._layout)

    def _pause(self) -> None:
        self.tick()
        executed, finished = int(self._machine["executed"]), int(self._machine["finished"])
        self._machine["pause_at"] = executed + PAUSE_STEPS
        if finished > self._latest_end[0]:
            self._latest_end = finished, executed
        if executed - self._latest_end[1] > (budget := self.max_steps * WARPS_AT_LIMIT):
            raise _over_budget(f"no block has ended in {budget:,} instructions")
        if not self.program.reads_clock and self._watchdog.sees_cycle() and not self.awaits_host():
            raise Fault("an endless loop or wait: the threads repeat themselves, and none changes memory")
        if self._logs.nbytes > RECORDING_BYTES:
            raise Fault(
                f"an endless loop or wait? the blocks under way have recorded over {RECORDING_BYTES >> 30} GiB, "
                "which is the limit; if they do end, trace a shorter run"
            )

    def _pc(self) -> int:
        place, rank = self._layout.current
        return int(self._layout.warps(place)[rank]["pc"])

    def _located(self, fault: Fault, after: bool) -> InputError:
        instructions = self.program.instructions
        instruction = instructions[min(self._pc() - after, len(instructions) - 1)]
        return diagnosis.located(fault, self._layout, instruction, self._layout.current[1])


def _over_budget(spent: str) -> Fault:
    return Fault(f"an endless loop or wait? {spent}, which is the budget; if it does end, raise --max-steps")
