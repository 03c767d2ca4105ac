"""The graph of a block whose warps wait for some of each other, and for the units that copy and multiply for them.

Its nodes are the steps, the end of each asynchronous job, and the end of each phase of a barrier. A unit serves its
jobs one at a time, in the order in which they would come if each warp had the unit to itself. A cluster is folded onto
one block: what that block sends to its neighbours, they are taken to send to it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import concatenate, is_among, latest, run_starts, take
from jaxmodel.profiles.constants import GROUP_WARPS
from jaxmodel.profiles.critical_path.dependences import COST, FREE, NO_MEETING, Edges, Steps, edges_of, within_warps
from jaxmodel.profiles.critical_path.longest import Graph, levels
from jaxmodel.profiles.critical_path.meetings import completed
from jaxmodel.profiles.isa.code import LAST_COPY, LAST_MMA, Code
from jaxmodel.profiles.isa.opcodes import NO_PIPE, Role, is_store
from jaxmodel.traces.arrays import stable_order
from jaxmodel.traces.schema import REMOTE


class Jobs(NamedTuple):
    """What one kind of unit serves."""

    step: NDArray
    end: NDArray  # the node at which it is done
    unit: NDArray
    batch: NDArray  # the first step of the jobs that are served together
    works: list[tuple[str, NDArray]]  # events, and how many of each; a job takes as long as the slowest


def coupled_paths(block: Steps, code: Code, corners: NDArray, typical: int) -> list[Edges]:
    """The longest path at each row of costs. Its edges name the steps that their nodes stem from."""
    graph = _Builder(block._replace(meeting=completed(block, code)), code)  # it may be from before any coupling showed
    alone = graph.ordered([_queued(jobs, block.warp[jobs.step], jobs.step) for jobs in graph.queues])
    times = alone.times(corners[typical])
    turns = [_turns(jobs, block.warp, times, corners[typical]) for jobs in graph.queues]
    shared = graph.ordered([_queued(jobs, jobs.unit, turn) for jobs, turn in zip(graph.queues, turns, strict=True)])
    origin = np.concatenate(graph.origins)
    paths = map(shared.longest_path, corners)
    return [path._replace(before=origin[path.before], after=origin[path.after]) for path in paths]


def _turns(jobs: Jobs, warp: NDArray, times: NDArray, costs: NDArray) -> NDArray:
    """When each job's batch comes. Warps that come in step are staggered within a batch's length, to keep one order."""
    event, amounts = jobs.works[0]
    length = np.bincount(jobs.batch, costs[COST[event]] * amounts)[jobs.batch]
    warps, rank = np.unique(warp[jobs.step], return_inverse=True)
    return times[jobs.batch] + length * rank / max(len(warps), 1)


def _queued(jobs: Jobs, unit: NDArray, time: NDArray) -> Edges:
    order = np.lexsort((jobs.step, time, unit))
    follows = np.flatnonzero(~run_starts(unit[order]))
    before, after = order[follows - 1], order[follows]
    return concatenate([edges_of(jobs.end[before], jobs.end[after], FREE, COST[x], n[after]) for x, n in jobs.works])


class _Builder:
    def __init__(self, block: Steps, code: Code) -> None:
        self.block, self.code = block, code
        self.role = np.where(block.mask > 0, code.role[block.code], Role.PLAIN)
        self.first_of_warp = latest(run_starts(block.warp))
        self.origins = [np.arange(len(block.code))]
        self.edges = [within_warps(block, self._without_stand_ins())]
        self.between_warps: list[Edges] = []  # only these can close a cycle
        self.ends = np.arange(len(block.code))  # by step: the node at which its work is done
        self.queues = [self._products(), self._loads(), self._stores()]
        self._meetings()
        later = np.arange(len(block.code), sum(map(len, self.origins)))
        firsts = np.flatnonzero(run_starts(block.warp))
        lasts = np.append(firsts[1:], len(block.code)) - 1
        start, end = self._nodes(np.array([0, lasts[-1]]))
        self.edges += [
            edges_of(np.full(len(firsts) + len(later), start), np.append(firsts, later), FREE),
            edges_of(np.append(lasts, later), np.full(len(lasts) + len(later), end), FREE),
        ]

    def ordered(self, queues: list[Edges]) -> Graph:
        """Folding a cluster, or inferring phases, can make warps seem to wait for each other. Those waits are cut."""
        size, own = sum(map(len, self.origins)), concatenate(self.edges)
        between = concatenate([*self.between_warps, *queues])
        level = levels(edges := concatenate([own, between]), size)
        if (in_cycle := level[between.before] == level[between.after]).any():
            level = levels(edges := concatenate([own, take(between, ~in_cycle)]), size)
        return Graph(edges, stable_order(level))

    def _nodes(self, origins: NDArray) -> NDArray:
        self.origins.append(origins)
        return sum(map(len, self.origins[:-1])) + np.arange(len(origins))

    def _without_stand_ins(self) -> Code:
        """Here, products and copies are awaited by name, and a product leaves the scheduler at once."""
        code, (writes, reads) = self.code, (self.code.writes.copy(), self.code.reads.copy())
        reads[reads == LAST_MMA] = -1
        if (self.block.meeting[self.role == Role.AWAIT_PHASE] != NO_MEETING).any():
            writes[(code.role == Role.BULK_COPY)[:, None] & (writes == LAST_COPY)] = -1
            reads[(code.role == Role.AWAIT_PHASE)[:, None] & (reads == LAST_COPY)] = -1
        return code._replace(pipe=np.where(code.role == Role.ASYNC_MMA, NO_PIPE, code.pipe), writes=writes, reads=reads)

    def _jobs(self, step: NDArray, unit: NDArray, batch: NDArray, works: list, latency: int = FREE) -> Jobs:
        self.ends[step] = end = self._nodes(step)
        self.edges += [edges_of(step, end, latency, COST[event], amounts) for event, amounts in works]
        return Jobs(step, end, unit, batch, works)

    def _await_groups(self, waits: NDArray, commits: NDArray, jobs: Jobs, cost: int) -> None:
        """A wait leaves its immediate's number of the latest groups pending. A group ends with its last job."""
        pending = np.clip(self.code.immediate[self.block.code[waits]], 0, len(commits))
        commit = np.append([-1], commits)[np.maximum(np.searchsorted(commits, waits) - pending, 0)]
        last = np.append([-1], jobs.step)[np.searchsorted(jobs.step, commit, "right")]
        own = last >= self.first_of_warp[waits]
        self.edges.append(edges_of(self.ends[last[own]], waits[own], cost))

    def _products(self) -> Jobs:
        """Each sub-core has its tensor core, and all read their operands at once. From sm_100, one job takes all."""
        step = np.flatnonzero(self.role == Role.ASYNC_MMA)
        row, warp = self.block.code[step], self.block.warp[step]
        spans = self.code.spans_subcores[row]
        closes = (self.code.immediate[row] != 0) | spans
        batch = step[latest(run_starts(warp) | np.roll(closes, 1))]
        slots = self.code.slots[row] / np.where(spans, GROUP_WARPS, 1)
        operands = self.code.operand_wavefronts[row] * np.where(spans, 1, GROUP_WARPS)
        works = [("tensor.interval", slots), ("replay", operands)]
        jobs = self._jobs(step, warp % GROUP_WARPS * ~spans, batch, works, COST["lsu.latency"])
        self._await_groups(np.flatnonzero(self.role == Role.AWAIT_MMA), step[closes], jobs, COST["tensor.latency"])
        commits = np.flatnonzero(self.role == Role.MMA_COMMIT)
        last = latest(self.role == Role.ASYNC_MMA)[commits]
        self.ends[commits] = np.where(last >= self.first_of_warp[commits], self.ends[last], commits)
        return jobs

    def _loads(self) -> Jobs:
        step = np.flatnonzero(self.role == Role.BULK_COPY)
        return self._jobs(step, np.zeros_like(step), step, [("receive", self.block.lines[step])])

    def _stores(self) -> Jobs:
        """Plain stores share the SM's port with bulk ones. A warp goes on only when its store before has left."""
        step = np.flatnonzero(
            (is_store(self.code.access)[self.block.code] | (self.role == Role.BULK_STORE)) & (self.block.lines > 0)
        )
        jobs = self._jobs(step, np.zeros_like(step), step, [("send", self.block.lines[step])])
        plain = step[self.role[step] != Role.BULK_STORE]
        follows = np.flatnonzero(~run_starts(self.block.warp[plain]))
        self.edges.append(edges_of(self.ends[plain[follows - 1]], plain[follows], FREE))
        waits = np.flatnonzero(self.role == Role.AWAIT_COPY)
        commit = latest(is_among(self.role, Role.COMMIT, Role.BULK_COMMIT))[waits]
        commits = np.flatnonzero(self.role == Role.BULK_COMMIT)
        self._await_groups(waits[self.role[commit] == Role.BULK_COMMIT], commits, jobs, COST["bulk"])
        return jobs

    def _meetings(self) -> None:
        role, meeting, size = self.role, self.block.meeting, len(self.role)
        meets = meeting != NO_MEETING
        arrivals = np.flatnonzero(meets & ~is_among(role, Role.AWAIT_PHASE, Role.CLUSTER_BARRIER))
        phases, first, phase = np.unique(meeting[arrivals] & ~REMOTE, return_index=True, return_inverse=True)
        nodes = self._nodes(arrivals[first])

        costs = np.full(len(Role), FREE)
        costs[[Role.ARRIVE, Role.MMA_COMMIT]] = COST["lsu.latency"], COST["tensor.latency"]
        costs[[Role.BULK_COPY, Role.COMMIT]] = COST["memory"]
        is_bulk, is_remote = role[arrivals] == Role.BULK_COPY, meeting[arrivals] & REMOTE != 0
        extra = np.where(is_bulk, COST["bulk"], COST["cluster"])
        self.between_warps.append(
            edges_of(self.ends[arrivals], nodes[phase], costs[role[arrivals]], extra, is_bulk | is_remote)
        )

        # A look at an mbarrier is itself held back. After a BAR, it is the next instruction.
        waits = np.flatnonzero(meets & is_among(role, Role.AWAIT_PHASE, Role.BARRIER, Role.CLUSTER_BARRIER))
        looks = role[waits] == Role.AWAIT_PHASE
        held = np.minimum(waits + ~looks, size - 1)
        known = np.isin(meeting[waits], phases) & (self.first_of_warp[held] <= waits) & (looks | (held > waits))
        waits, looks, held = waits[known], looks[known], held[known]
        ended, cost = nodes[np.searchsorted(phases, meeting[waits])], np.where(looks, FREE, COST["barrier"])
        self.between_warps.append(edges_of(ended, held, cost, COST["cluster"], role[waits] == Role.CLUSTER_BARRIER))
