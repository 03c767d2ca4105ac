"""What a kernel asks of each resource, in all and by instruction."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import by_name, grown, is_among
from jaxmodel.profiles.constants import CODE_GAP
from jaxmodel.profiles.critical_path.meetings import Meetings
from jaxmodel.profiles.demand.coalescing import BANK_COUNTS, LINE
from jaxmodel.profiles.demand.requests import Requests
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import NO_PIPE, PIPES, Access, Role
from jaxmodel.profiles.schema import Demand
from jaxmodel.traces.schema import LANES, Space

INSTRUCTION_BYTES = 16
_ALL_LANES = (1 << LANES) - 1

# By row of code. `idle_lanes` are those of the executions with some lane on, and `skipped` the other executions.
_RUNS = np.dtype([(name, "i8") for name in ("executions", "idle_lanes", "skipped")])
# An access in L1 may be several `pieces`. `multiple` counts the requests with more than one wavefront.
_IN_L1 = "requests", "pieces", "lines", "sectors", "bytes", "partial_lines", "partial_sectors"
_OTHERS = "multiple", "constant_replays", "shared_requests", "shared_ideal", *(f"shared_{n}" for n in BANK_COUNTS)
_REQUESTS = np.dtype([("wavefronts", "f8"), *((name, "i8") for name in (*_IN_L1, *_OTHERS))])


class DemandCounter:
    def __init__(self, host_ranges: tuple[tuple[int, int], ...] = ()) -> None:
        self._host_edges = [edge for start, size in host_ranges for edge in (start // LINE, -(-(start + size) // LINE))]
        self._host_sectors = np.zeros(2)
        self.multicast_lines = self._multicast_sectors = 0.0  # as received; the sectors without the sender's own
        self._runs, self._requests = np.zeros(0, _RUNS), np.zeros(0, _REQUESTS)

    def add(self, code: Code, steps: NDArray, masks: NDArray, requests: Requests, meetings: Meetings | None) -> None:
        self._runs, self._requests = grown(self._runs, len(code.pc)), grown(self._requests, len(code.pc))
        _count(steps, masks, requests, code.space, self._runs, self._requests)
        step, row = requests.each["step"], requests.each["code"]
        if meetings and len(meetings.step) and code.multicast.any():
            meeting = np.minimum(np.searchsorted(meetings.step, step), len(meetings.step) - 1)
            receivers = meetings.blocks[meeting] * (code.multicast[row] & (meetings.step[meeting] == step))
            self.multicast_lines += float(receivers @ requests.total("lines").astype(float))
            self._multicast_sectors += float((np.maximum(receivers, 1) - 1) @ requests.total("sectors").astype(float))
        if self._host_edges:
            first = requests.each["line"] + requests.shapes.lines["line"][requests.total("first_line")]
            on_host = np.searchsorted(self._host_edges, first, "right") % 2
            writes = is_among(code.access[row], Access.STORE, Access.ATOMIC)
            self._host_sectors += np.bincount(writes, requests.total("sectors") * on_host, 2)

    def by_code(self, scale: float) -> dict[str, NDArray]:
        return {**by_name(self._runs, scale), **by_name(self._requests, scale)}

    def finish(self, code: Code, counts: dict[str, NDArray], scale: float) -> Demand:
        """`counts` are those of `by_code`."""

        def by_access(name: str) -> NDArray:
            return np.bincount(code.access + 1, counts[name], len(Access) + 1)[1:]

        slots = counts["executions"] * code.slots + counts["constant_replays"]
        lsu = code.pipe == PIPES.index("lsu")
        # Shuffles, special registers and accesses with no active lane each take one wavefront too.
        served = counts["executions"][lsu | (code.role == Role.SPECIAL) & (code.pipe == NO_PIPE)].sum()
        bare = max(served - counts["requests"].sum() - counts["shared_requests"].sum(), 0)
        pipes = np.bincount(code.pipe, slots, NO_PIPE + 1)[:NO_PIPE]
        pipes[PIPES.index("lsu")] = served
        executed = np.unique(code.pc[counts["executions"] > 0])
        return Demand(
            instructions=counts["executions"].sum(),
            pipes=pipes,
            variants=np.bincount(code.pipe, slots * code.variant, NO_PIPE + 1)[:NO_PIPE],
            active_lanes=np.bincount(code.pipe, active_lanes(counts) * code.slots, NO_PIPE + 1)[:NO_PIPE],
            async_tensor=slots[code.role == Role.ASYNC_MMA].sum(),
            operand_wavefronts=counts["executions"] @ code.operand_wavefronts,
            bulk_lines=counts["lines"][code.role == Role.BULK_COPY].sum(),
            bulk_sectors=counts["sectors"][code.role == Role.BULK_COPY].sum(),
            multicast_sectors=scale * self._multicast_sectors,
            bank_conflicts=counts["executions"] @ code.bank_conflicts,
            wavefronts=counts["wavefronts"].sum(),
            shared_wavefronts=np.array([counts[f"shared_{banks}"].sum() + bare for banks in BANK_COUNTS]),
            ideal_shared_wavefronts=counts["shared_ideal"].sum() + bare,
            single_wavefronts=max(served - counts["multiple"].sum(), 0),
            requests=by_access("requests"),
            lines=by_access("lines"),
            sectors=by_access("sectors"),
            read_only_sectors=counts["sectors"][code.read_only & (code.access == Access.LOAD)].sum(),
            host_sectors=scale * self._host_sectors,
            code_bytes=INSTRUCTION_BYTES * len(executed),
            code_runs=1 + np.count_nonzero(np.diff(executed) > CODE_GAP),
            texture_requests=counts["requests"][code.is_texture].sum(),
            barriers=counts["executions"][is_among(code.role, Role.BARRIER, Role.BARRIER_ARRIVE)].sum(),
        )


def active_lanes(counts: dict[str, NDArray]) -> NDArray:
    return LANES * (counts["executions"] - counts["skipped"]) - counts["idle_lanes"]


@native
def _count(steps: NDArray, masks: NDArray, requests: Requests, spaces: NDArray, runs: NDArray, totals: NDArray) -> None:
    for step in range(len(steps)):
        run, mask = runs[steps[step]], masks[step]
        run.executions += 1
        if mask != _ALL_LANES:
            run.skipped += mask == 0
            run.idle_lanes += (LANES - mask.bit_count()) * (mask != 0)
    previous = -1
    for index in range(len(requests.each)):
        request = requests.each[index]
        shape, total, space = requests.shapes.each[request.shape], totals[request.code], spaces[request.code]
        if space == Space.CONSTANT:
            total.constant_replays += shape.wavefronts - 1
            continue
        total.multiple += shape.wavefronts >= 2
        if space == Space.SHARED:
            total.shared_requests += 1
            total.shared_ideal += shape.ideal
            total.shared_16 += shape.by_banks[0]
            total.shared_32 += shape.by_banks[1]
            total.shared_64 += shape.by_banks[2]
            continue
        total.requests += request.step != previous
        total.pieces += 1
        total.wavefronts += shape.wavefronts
        total.lines += shape.lines
        total.sectors += shape.sectors
        total.bytes += shape.bytes
        total.partial_lines += shape.partial_lines
        total.partial_sectors += shape.partial_sectors
        previous = request.step
