"""Instructions that decide what runs next. Each finds its warps' program counters already at the next instruction."""

import numpy as np

from jaxmodel.tracer.barriers import BARRIERS, Barriers
from jaxmodel.tracer.compile.sass import INSTRUCTION_BYTES, Instruction
from jaxmodel.tracer.faults import Fault, Unsupported
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.paths import AT_BARRIER, BLOCK_SYNC, COLLECTIVE, POLLING, WARP_SYNC, Paths
from jaxmodel.tracer.warps import EVERY_LANE, Group, Warps, first_lane, to_masks

NAMES = frozenset({"BRA", "BRX", "BRXU", "CALL", "RET", "EXIT", "BPT", "BSYNC", "BREAK", "WARPSYNC", "BAR"})


class Flow:
    """The control state of the warps that run together."""

    def __init__(self, warps: Warps, patience: dict[int, int]) -> None:
        self.paths = Paths(warps)
        self.barriers = Barriers(self.paths)
        self.patience = patience  # by the PC of a loop's branch: rounds in vain until a path gives way
        self.writes_seen, self.rounds_in_vain = np.zeros((2, warps.count), np.int64)


def _following(i: Instruction) -> int:
    return i.pc // INSTRUCTION_BYTES + 1


def _taking(i: Instruction, g: Group) -> np.ndarray:
    masks = g.masks
    for condition in (*i.results, *i.conditions):
        masks = masks & to_masks(g.spread(g.predicate(condition)))
    return masks


@implements("BSSY")
def note_lanes(i: Instruction, g: Group) -> None:
    g.write(i.values[0], g.masks[:, None])


@implements("BRA", "U DIV CONV")
def branch(i: Instruction, g: Group, flow: Flow) -> None:
    paths, w, taken = flow.paths, g.members, _taking(i, g)
    if "DIV" in i or "CONV" in i:
        wanted = g.integer(i.values[0]) if len(i.values) > 1 else EVERY_LANE
        diverged = (wanted & (paths.live[w] & ~g.path)[:, None]).any(axis=1)
        taken = taken * (diverged == ("DIV" in i))
    paths.branch(w, taken, i.values[-1].number // INSTRUCTION_BYTES, _following(i))
    if i.pc in flow.patience:
        _poll(flow, w[paths.pc[w] < _following(i)], flow.patience[i.pc])


def _poll(flow: Flow, w: np.ndarray, patience: int) -> None:
    """Warps that may be waiting for others go round again only after those have had their turn."""
    paths, writes = flow.paths, flow.paths.warps.writes
    paths.state[w] = POLLING
    flow.rounds_in_vain[w] = rounds = (flow.rounds_in_vain[w] + 1) * (flow.writes_seen[w] == writes)
    flow.writes_seen[w] = writes
    if len(w := w[(rounds >= patience) & (paths.active[w] != paths.live[w])]):
        flow.rounds_in_vain[w] = 0
        paths.give_way(w)


@implements("CALL RET BRX BRXU", "REL ABS NOINC NODEC")
def jump(i: Instruction, g: Group, flow: Flow) -> None:
    first, last, taken = i.values[0], i.values[-1], _taking(i, g)
    if "ABS" in i:
        _call_driver(i, g)
    elif first.kind == "bits":
        flow.paths.branch(g.members, taken, first.number // INSTRUCTION_BYTES, _following(i))
    else:
        origin = last.number + (i.pc + INSTRUCTION_BYTES) * i.name.startswith("BRX")
        targets = (g.word(first).view(np.int32) + origin) // INSTRUCTION_BYTES
        flow.paths.scatter(g.members, taken, targets, _following(i))


def _call_driver(i: Instruction, g: Group) -> None:
    """`printf` prints nothing and costs one instruction."""
    address = int(g.spread(g.pair(i.values[0]))[g.on][0])
    name = g.warps.image.services.get(address, "a function outside the kernel")
    if name == "__assertfail":
        raise Fault("an assertion failed", g.on)
    if name != "vprintf":
        raise Unsupported(f"a call of {name}")


@implements("EXIT", "KEEPREFCOUNT NO_ATEXIT")
def leave(i: Instruction, g: Group, flow: Flow) -> None:
    flow.paths.leave(g.members, _taking(i, g))


@implements("BPT", "TRAP")
def trap(i: Instruction, g: Group, flow: Flow) -> None:
    raise Fault("the kernel trapped", g.on)


@implements("BSYNC")
def reconverge(i: Instruction, g: Group, flow: Flow) -> None:
    on = g.masks != 0
    flow.paths.meet(g.members[on], i.values[0].number, g.word(i.values[0])[on], _following(i))


@implements("BREAK")
def break_out(i: Instruction, g: Group, flow: Flow) -> None:
    flow.paths.excuse(g.members, i.values[0].number, _taking(i, g))
    flow.paths.release(g.members)


@implements("WARPSYNC", "ALL COLLECTIVE EXCLUSIVE")
def synchronize_warp(i: Instruction, g: Group, flow: Flow) -> None:
    on = g.masks != 0
    w, wanted = g.members[on], g.spread(EVERY_LANE if "ALL" in i else g.integer(i.values[0]))[on]
    alone = "COLLECTIVE" in i or "EXCLUSIVE" in i
    if alone:  # lanes that name another mask come here again, by themselves
        own = wanted[np.arange(len(w)), first_lane(g.path[on])]
        flow.paths.suspend(w, g.path[on] & to_masks(wanted != own[:, None]), _following(i) - 1)
    flow.paths.meet(w, COLLECTIVE if alone else WARP_SYNC, wanted, _following(i))


@implements("BAR", "SYNC ARV RED POPC AND OR DEFER_BLOCKING")
def synchronize_block(i: Instruction, g: Group, flow: Flow) -> None:
    on, barriers = g.masks != 0, flow.barriers
    w, lane = g.members[on], first_lane(g.masks)[on]
    barrier, *threads = (np.broadcast_to(g.word(operand), g.shape)[on, lane] for operand in i.values)
    if "ARV" in i:
        barriers.arrive(w, barrier % BARRIERS)
        return
    barriers.barrier[w] = barrier % BARRIERS
    barriers.quorum[w] = threads[0] // 32 if threads else 0
    if "RED" in i:
        ayes = _taking(i, g)
        barriers.votes[w] += np.bitwise_count(g.masks & ~ayes if "AND" in i else ayes)[on]
        barriers.against[w] = "AND" in i
    whole = flow.paths.meet(w, BLOCK_SYNC, EVERY_LANE, _following(i))
    flow.paths.state[w[whole]] = AT_BARRIER
