"""One pass over a kernel's trace, into its profile."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from jaxmodel.disk_cache import key_of
from jaxmodel.profiles.arrays import by_name, column, run_starts
from jaxmodel.profiles.constants import WAITING_TOGETHER
from jaxmodel.profiles.critical_path.intervals import intervals
from jaxmodel.profiles.critical_path.meetings import is_coupled, meetings_of
from jaxmodel.profiles.critical_path.paths import PathSampler
from jaxmodel.profiles.critical_path.phases import critical_share, stage_shares
from jaxmodel.profiles.demand.atomics import AtomicCounter
from jaxmodel.profiles.demand.blocks import roomy_occupancy, spread_of_work
from jaxmodel.profiles.demand.counts import DemandCounter, active_lanes
from jaxmodel.profiles.demand.requests import STACK_OWNERS, forms_of, requests_of
from jaxmodel.profiles.demand.stores import stores_of
from jaxmodel.profiles.isa.code import Code, decode
from jaxmodel.profiles.isa.opcodes import Role
from jaxmodel.profiles.lattice.reuse import LatticeCollector
from jaxmodel.profiles.lattice.strides import Lattice
from jaxmodel.profiles.lines import source_lines
from jaxmodel.profiles.packed import Built, Facts
from jaxmodel.profiles.reuse.accesses import Clock, Warps
from jaxmodel.profiles.reuse.anchors import Fidelity, ReuseCollector, ReuseResult
from jaxmodel.profiles.reuse.ceiling import within
from jaxmodel.profiles.schema import HOTSPOTS, Arrays, Hotspots
from jaxmodel.profiles.waste import waste
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.launches import warps_per_block
from jaxmodel.traces.schema import Chunk, Trace


def one_pass(trace: Trace, fidelity: Fidelity, chunks: Iterable[Chunk], lattice: Lattice | None = None) -> Built:
    builder = _Builder(trace, fidelity, lattice)
    for chunk in chunks:
        builder.add(chunk)
    return builder.finish()


class _Builder:
    def __init__(self, trace: Trace, fidelity: Fidelity, lattice: Lattice | None) -> None:
        self._trace, self._launch = trace, trace.launch
        self._demand, self._atomics = DemandCounter(trace.host_ranges), AtomicCounter()
        self._paths, self._clock = PathSampler(trace.launch.threads), Clock()
        self._reuse = (
            LatticeCollector(trace.launch, fidelity, lattice) if lattice else ReuseCollector(trace.launch, fidelity)
        )
        self._by_block: list[tuple[NDArray, ...]] = []  # steps, those of its longest warp, line accesses and ticks
        self._by_slot = np.zeros(64)
        self._blocks = self._warps = self._rows = 0

    def add(self, chunk: Chunk) -> None:
        launch = self._launch = replace(self._launch, cluster=max(self._launch.cluster, chunk.cluster))
        if chunk.code.num_rows != self._rows:
            self._rows, self._table, self._code = chunk.code.num_rows, chunk.code, decode(chunk.code)
            self._forms, self._is_coupled = forms_of(self._code), is_coupled(self._code, launch.threads)
        code, steps, masks = self._code, column(chunk.steps, "code"), column(chunk.steps, "mask")
        lengths, slot = column(chunk.warps, "steps"), column(chunk.warps, "warp") % len(self._by_slot)
        edges, new_block = bounds(lengths), run_starts(column(chunk.warps, "block"))
        first_warps, block = np.flatnonzero(new_block), np.cumsum(new_block) - 1 + self._blocks

        stacks = block % (STACK_OWNERS * roomy_occupancy(launch)) * warps_per_block(launch) + slot
        requests = requests_of(chunk, self._forms, edges[1:], stacks)
        meetings = meetings_of(chunk, code) if self._is_coupled else None
        self._demand.add(code, steps, masks, requests, meetings)
        self._atomics.add(code, requests)

        longest, block_warps = np.maximum.reduceat(lengths, first_warps), np.append(first_warps, len(lengths))
        for index, keys in self._paths.wanted(longest).items():
            warps = slice(block_warps[index], block_warps[index + 1] + 1)
            self._paths.keep(keys, code, edges[warps], steps, masks, requests.of_warps(warps), meetings)

        accesses, ticks = self._clock.accesses(requests, Warps(edges[1:], block, slot), steps, code)
        numbers = np.arange(self._blocks, self._blocks + len(block_warps), dtype=accesses.block.dtype)
        counts = np.diff(np.searchsorted(accesses.block, numbers))
        self._reuse.add(accesses, counts)
        self._by_block.append((np.add.reduceat(lengths, first_warps), longest, counts, ticks))
        self._by_slot += np.bincount(slot, lengths, len(self._by_slot))
        self._blocks += len(first_warps)
        self._warps += len(lengths)

    def finish(self) -> Built:
        trace, blocks = self._trace, self._launch.blocks
        code, scale = self._code, trace.launch.blocks / self._blocks if trace.sampled else 1.0
        work, longest, accesses, ticks = map(np.concatenate, zip(*self._by_block, strict=True))
        counts, joined = self._demand.by_code(scale), by_name(self._clock.joined, scale)
        paths, alone, stalls = self._paths.finish(code, longest, self._demand.multicast_lines / self._blocks)
        traced = scale * self._blocks / trace.launch.blocks  # below 1 where blocks were empty
        paths = paths._replace(mean=paths.mean * traced, waits=paths.waits * [traced, 1])
        together = bool(paths.in_phase > WAITING_TOGETHER and (code.role == Role.BARRIER).any())
        reuse = self._reuse.finish(code, ticks, joined["sectors"], scale, together)
        if trace.memory_bytes:
            reuse = reuse._replace(reuse=within(reuse.reuse, trace.memory_bytes))
        rows, hotspots = self._hotspots(stalls, reuse, counts)

        executions, opcodes = counts["executions"], self._table.column("opcode")
        unknown: dict[str, float] = {}
        for row in np.flatnonzero(~code.known).tolist():
            name = opcodes[row].as_py().partition(".")[0]
            unknown[name] = unknown.get(name, 0.0) + executions[row] / executions.sum()
        facts = Facts(
            warp_instructions=round(int(work.sum()) * scale),
            thread_instructions=round(active_lanes(counts).sum()),
            sampled=1 / scale,
            unknown_opcodes=unknown,
            silent_warps=1 - self._warps / warps_per_block(trace.launch) / (self._blocks if trace.sampled else blocks),
            build=_build(code) if code.control else "",
        )
        typical = self._paths.typical(longest)
        stages = stage_shares(typical, code, counts, reuse.l1_by_code[:, -1])
        grid = spread_of_work(
            self._launch,
            work,
            accesses,
            longest,
            alone,
            self._by_slot,
            stages,
            critical_share(typical),
            1 / scale,
        )
        warp = intervals(typical, code, counts, reuse.l1_by_code)
        arrays = Arrays(
            grid,
            self._demand.finish(code, counts, scale),
            stores_of(code, counts, joined),
            self._atomics.finish(scale),
            paths,
            reuse.reuse,
            hotspots,
            warp,
        )
        lines, line_numbers = source_lines(self._table, code, counts, stalls, reuse), column(self._table, "line")
        named = [(int(code.pc[row]), opcodes[row].as_py(), int(line_numbers[row])) for row in rows.tolist()]
        return Built(facts, lines, named, waste(code, counts, stalls, reuse), arrays, reuse.touches)

    def _hotspots(self, stalls: NDArray, reuse: ReuseResult, counts: dict[str, NDArray]) -> tuple[NDArray, Hotspots]:
        """The rows with the largest share of the stalls, the sectors or the wavefronts."""
        wavefronts = counts["wavefronts"] + counts["shared_32"]
        shares = [values / max(values.sum(), 1e-9) for values in (stalls, counts["sectors"], wavefronts)]
        rows = np.lexsort((self._code.pc, -np.max(shares, axis=0)))[:HOTSPOTS]
        requests = counts["requests"] + counts["shared_requests"]
        columns = counts["executions"], stalls, requests, counts["sectors"], counts["bytes"], wavefronts
        padded = []
        for values in (*columns, reuse.l1_by_code, reuse.l2_by_code):
            padded.append(np.zeros((HOTSPOTS, *values.shape[1:])))
            padded[-1][: len(rows)] = values[rows]
        return rows, Hotspots(*padded)


def _build(code: Code) -> str:
    return key_of(*(values.tobytes() for values in (code.pipe, code.immediate, code.reads, code.writes)))[:8]
