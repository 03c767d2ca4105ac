"""What a kernel asks of each resource, in all and by instruction."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import offsets
from jaxmodel.profiles.demand.coalescing import BANK_COUNTS, LINE, SECTOR, Lines, Requests, SharedRequests
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import NO_PIPE, PIPES, Access, Role
from jaxmodel.profiles.schema import Demand

_ATOMIC_BUCKETS = 16381  # a prime; lines that share a bucket count as one
INSTRUCTION_BYTES = 16
_WIDE = 16  # bytes a lane


class DemandCounter:
    def __init__(self, host_ranges: tuple[tuple[int, int], ...] = ()) -> None:
        self._host_edges = np.array(
            [(start // LINE, -(-(start + size) // LINE)) for start, size in host_ranges]
        ).ravel()
        self._host_sectors = np.zeros(2)
        self.thread_instructions = 0
        self.by_code: dict[str, NDArray] = {}
        self._atomics = np.zeros(1)

    def add(
        self, code: Code, steps: NDArray, masks: NDArray, shared: SharedRequests, requests: Requests, lines: Lines
    ) -> None:
        self.thread_instructions += int(np.bitwise_count(masks).sum(dtype=np.int64))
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
        count("requests", requests.code, np.diff(requests.step, prepend=-1) > 0)
        count("wavefronts", requests.code, requests.wavefronts)
        count("lines", requests.code, requests.lines)
        count("sectors", requests.code, by_request(sectors))
        count("bytes", requests.code, by_request(lines.bytes))
        unwritten = np.maximum(sectors * np.int16(SECTOR) - lines.bytes, 0)
        narrow = code.width[requests.code] < _WIDE
        count("masked_lines", requests.code, np.where(narrow, requests.lines, by_request(unwritten > 0)))
        count("partial_sectors", requests.code, by_request(np.minimum(-(-unwritten // SECTOR), sectors)))
        count("multiple", requests.code, requests.wavefronts >= 2)
        count("multiple", shared.code, shared.wavefronts[:, BANK_COUNTS.index(32)] >= 2)
        count("shared_requests", shared.code)
        for banks, wavefronts in zip(BANK_COUNTS, shared.wavefronts.T, strict=True):
            count(f"shared_{banks}", shared.code, wavefronts)

        if len(self._host_edges):
            on_host = np.searchsorted(self._host_edges, lines.line, "right") % 2
            writes = np.isin(code.access[requests.code], (Access.STORE, Access.ATOMIC))
            self._host_sectors += np.bincount(writes, by_request(sectors * on_host), 2)
        if (code.access == Access.ATOMIC).any():
            atomic = np.repeat(code.access[requests.code] == Access.ATOMIC, requests.lines)
            operations = (sectors + lines.repeats)[atomic]
            self._atomics = self._atomics + np.bincount(
                lines.line[atomic] % _ATOMIC_BUCKETS, operations, _ATOMIC_BUCKETS
            )

    def by_access(self, name: str, code: Code) -> NDArray:
        return np.bincount(code.access + 1, self.by_code[name], len(Access) + 1)[1:]

    def finish(self, code: Code, scale: float) -> Demand:
        counts = self.by_code
        slots = counts["executions"] * code.slots
        lsu = code.pipe == PIPES.index("lsu")
        # Shuffles, special registers and accesses with no active lane each take one wavefront too.
        served = counts["executions"][lsu | (code.role == Role.SPECIAL) & (code.pipe == NO_PIPE)].sum()
        bare = max(served - counts["requests"].sum() - counts["shared_requests"].sum(), 0)
        pipes = np.bincount(code.pipe, slots, NO_PIPE + 1)[:NO_PIPE]
        pipes[PIPES.index("lsu")] = served
        demand = Demand(
            instructions=counts["executions"].sum(),
            pipes=pipes,
            variants=np.bincount(code.pipe, slots * code.variant, NO_PIPE + 1)[:NO_PIPE],
            async_tensor=slots[code.role == Role.ASYNC_MMA].sum(),
            bank_conflicts=counts["executions"] @ code.bank_conflicts,
            wavefronts=counts["wavefronts"].sum(),
            shared_wavefronts=np.array([counts[f"shared_{banks}"].sum() + bare for banks in BANK_COUNTS]),
            single_wavefronts=max(served - counts["multiple"].sum(), 0),
            requests=self.by_access("requests", code),
            lines=self.by_access("lines", code),
            sectors=self.by_access("sectors", code),
            read_only_sectors=counts["sectors"][code.read_only & (code.access == Access.LOAD)].sum(),
            host_sectors=self._host_sectors,
            masked_lines=self.by_access("masked_lines", code)[[Access.STORE, Access.LOCAL_STORE]].sum(),
            partial_sectors=self.by_access("partial_sectors", code)[[Access.STORE, Access.LOCAL_STORE]].sum(),
            atomic_operations=self._atomics.sum(),
            hottest_line=self._atomics.max(),
            atomic_norm=np.linalg.norm(self._atomics),
            code_bytes=0,
        )
        scaled = Demand(*(scale * np.asarray(value) for value in demand))
        return scaled._replace(code_bytes=INSTRUCTION_BYTES * len(np.unique(code.pc)))
