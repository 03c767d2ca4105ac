"""What a kernel asks of each resource, in all and by instruction."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import offsets
from jaxmodel.profiles.constants import CODE_GAP
from jaxmodel.profiles.critical_path.meetings import Meetings
from jaxmodel.profiles.demand.coalescing import BANK_COUNTS, LINE, ConstantRequests, Lines, Requests, SharedRequests
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import NO_PIPE, PIPES, Access, Role
from jaxmodel.profiles.schema import Demand
from jaxmodel.traces.schema import LANES

INSTRUCTION_BYTES = 16


class DemandCounter:
    def __init__(self, host_ranges: tuple[tuple[int, int], ...] = ()) -> None:
        self._host_edges = np.array(
            [(start // LINE, -(-(start + size) // LINE)) for start, size in host_ranges]
        ).ravel()
        self._host_sectors = np.zeros(2)
        self.multicast_lines = self._multicast_sectors = 0.0  # as received; the sectors without the sender's own
        self.thread_instructions = 0
        self.by_code: dict[str, NDArray] = {}

    def add(
        self,
        code: Code,
        steps: NDArray,
        masks: NDArray,
        shared: SharedRequests,
        constant: ConstantRequests,
        requests: Requests,
        lines: Lines,
        meetings: Meetings | None,
    ) -> None:
        lanes = np.bitwise_count(masks)
        self.thread_instructions += int(lanes.sum(dtype=np.int64))
        divergent = np.flatnonzero(lanes - np.uint8(1) < LANES - 1)  # neither all nor none
        sectors = np.bitwise_count(lines.sectors)
        first_line = offsets(requests.lines)

        def count(name: str, rows: NDArray, amounts: NDArray | None = None) -> None:
            total = np.bincount(rows, amounts, len(code.pc)).astype(float)
            earlier = self.by_code.get(name, total[:0])
            total[: len(earlier)] += earlier
            self.by_code[name] = total

        def by_request(amounts: NDArray) -> NDArray:
            return np.add.reduceat(amounts, first_line, dtype=np.int32)

        count("executions", steps)
        count("idle_lanes", steps[divergent], LANES - lanes[divergent])
        count("skipped", steps[lanes == 0])
        count("constant_replays", constant.code, constant.addresses - 1)
        count("requests", requests.code, np.diff(requests.step, prepend=-1) > 0)
        count("wavefronts", requests.code, requests.wavefronts)
        count("lines", requests.code, requests.lines)
        count("sectors", requests.code, by_request(sectors))
        count("bytes", requests.code, by_request(lines.bytes))
        count("multiple", requests.code, requests.wavefronts >= 2)
        count("multiple", shared.code, shared.wavefronts[:, BANK_COUNTS.index(32)] >= 2)
        count("shared_requests", shared.code)
        count("shared_ideal", shared.code, shared.ideal_wavefronts)
        for banks, wavefronts in zip(BANK_COUNTS, shared.wavefronts.T, strict=True):
            count(f"shared_{banks}", shared.code, wavefronts)

        if meetings and len(meetings.step) and code.multicast.any():
            meeting = np.minimum(np.searchsorted(meetings.step, requests.step), len(meetings.step) - 1)
            receivers = meetings.blocks[meeting] * (
                code.multicast[requests.code] & (meetings.step[meeting] == requests.step)
            )
            self.multicast_lines += float(receivers @ requests.lines.astype(float))
            self._multicast_sectors += float((np.maximum(receivers, 1) - 1) @ by_request(sectors).astype(float))

        if len(self._host_edges):
            on_host = np.searchsorted(self._host_edges, lines.line, "right") % 2
            writes = np.isin(code.access[requests.code], (Access.STORE, Access.ATOMIC))
            self._host_sectors += np.bincount(writes, by_request(sectors * on_host), 2)

    def by_access(self, name: str, code: Code) -> NDArray:
        return np.bincount(code.access + 1, self.by_code[name], len(Access) + 1)[1:]

    def finish(self, code: Code, scale: float) -> Demand:
        counts = self.by_code
        slots = counts["executions"] * code.slots + counts["constant_replays"]
        lsu = code.pipe == PIPES.index("lsu")
        # Shuffles, special registers and accesses with no active lane each take one wavefront too.
        served = counts["executions"][lsu | (code.role == Role.SPECIAL) & (code.pipe == NO_PIPE)].sum()
        bare = max(served - counts["requests"].sum() - counts["shared_requests"].sum(), 0)
        pipes = np.bincount(code.pipe, slots, NO_PIPE + 1)[:NO_PIPE]
        pipes[PIPES.index("lsu")] = served
        active_lanes = (LANES * (counts["executions"] - counts["skipped"]) - counts["idle_lanes"]) * code.slots
        demand = Demand(
            instructions=counts["executions"].sum(),
            pipes=pipes,
            variants=np.bincount(code.pipe, slots * code.variant, NO_PIPE + 1)[:NO_PIPE],
            active_lanes=np.bincount(code.pipe, active_lanes, NO_PIPE + 1)[:NO_PIPE],
            async_tensor=slots[code.role == Role.ASYNC_MMA].sum(),
            operand_wavefronts=counts["executions"] @ code.operand_wavefronts,
            bulk_lines=counts["lines"][code.role == Role.BULK_COPY].sum(),
            bulk_sectors=counts["sectors"][code.role == Role.BULK_COPY].sum(),
            multicast_sectors=self._multicast_sectors,
            bank_conflicts=counts["executions"] @ code.bank_conflicts,
            wavefronts=counts["wavefronts"].sum(),
            shared_wavefronts=np.array([counts[f"shared_{banks}"].sum() + bare for banks in BANK_COUNTS]),
            ideal_shared_wavefronts=counts["shared_ideal"].sum() + bare,
            single_wavefronts=max(served - counts["multiple"].sum(), 0),
            requests=self.by_access("requests", code),
            lines=self.by_access("lines", code),
            sectors=self.by_access("sectors", code),
            read_only_sectors=counts["sectors"][code.read_only & (code.access == Access.LOAD)].sum(),
            host_sectors=self._host_sectors,
            code_bytes=0,
            code_runs=0,
            texture_requests=counts["requests"][code.is_texture].sum(),
        )
        scaled = Demand(*(scale * np.asarray(value) for value in demand))
        executed = np.unique(code.pc[counts["executions"] > 0])
        runs = 1 + np.count_nonzero(np.diff(executed) > CODE_GAP)
        return scaled._replace(code_bytes=INSTRUCTION_BYTES * len(executed), code_runs=runs)
