"""Runs some blocks to their end. All the warps that stand at one instruction take it in one NumPy operation."""

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer import control
from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.faults import Fault
from jaxmodel.tracer.loader import Image
from jaxmodel.tracer.paths import DONE, POLLING, RUNNING
from jaxmodel.tracer.program import Program, Run
from jaxmodel.tracer.recording import Recording
from jaxmodel.tracer.warps import Group, Warps
from jaxmodel.traces.lanes import active

WARPS_AT_LIMIT = 256  # the warps that run together may take as many instructions as this many at the limit
STRAGGLERS = 4  # a group does not go first while another is this many times its size


def execute(program: Program, image: Image, blocks: np.ndarray, limit: int) -> Recording:
    """Run `blocks` side by side. No warp may take more than `limit` instructions."""
    # Only cooperative groups may use the driver's part of shared memory. They look up where it is.
    floor = 0 if (0, image.architecture.constants.scratch) in program.constants else image.reserved_shared
    warps = Warps(image, blocks, image.kernel.stack_bytes + program.spare_stack, floor)
    flow, recording = control.Flow(warps, program.patience), Recording(program.listing, warps)
    paths = flow.paths
    with np.errstate(all="ignore"):
        while len(members := _next_group(program, flow)):
            run = program.run_at(int(paths.pc[members[0]]))
            group = Group(warps, members, paths.active[members])
            paths.pc[group.rows] = run.following
            _run(run, group, flow, recording)
            warps.steps[group.rows] += len(run.code)
            if warps.steps[group.rows].max() > limit or recording.steps > limit * WARPS_AT_LIMIT:
                raise _located(_endless(group, limit), run.steps[-1][0], group)
    if (paths.state != DONE).any():
        raise _deadlock(program, flow)
    return recording


def _next_group(program: Program, flow: control.Flow) -> np.ndarray:
    paths = flow.paths
    if paths.state.min() != RUNNING:
        flow.barriers.open()
        paths.state[paths.state == POLLING] = RUNNING
    running = np.flatnonzero(paths.state == RUNNING)
    if len(running) < 2:
        return running
    turns = program.order.take(paths.pc[running], mode="clip")
    first = running[turns == turns.min()]
    if len(first) * STRAGGLERS > len(running):
        return first
    crowds = np.bincount(turns)
    return running[turns == (crowds * STRAGGLERS >= crowds.max()).argmax()]


def _run(run: Run, group: Group, flow: control.Flow, recording: Recording) -> None:
    entry = recording.open(run.code, group)
    try:
        for place, (instruction, function) in enumerate(run.steps):
            if instruction.guard is not None:
                group.restrict(group.predicate(instruction.guard))
            if group.masks is group.path or group.masks.any():
                if instruction.name in control.NAMES:
                    function(instruction, group, flow)
                else:
                    function(instruction, group)
            if group.accessed is not None:
                recording.note_access(entry, place, group.accessed)
                group.accessed = None
            if group.masks is not group.path:
                entry.masks.append((place, group.masks))
                group.restrict(None)
    except Fault as fault:
        raise _located(fault, instruction, group) from None


def _endless(group: Group, limit: int) -> Fault:
    if group.warps.steps.max() > limit:
        spent = f"a warp is still running after {limit:,} instructions"
    else:
        spent = f"{group.warps.count} warps are still running after {limit * WARPS_AT_LIMIT:,} instructions in all"
    return Fault(f"an endless loop or wait? {spent}, which is the budget; if it does end, raise --max-steps")


def _deadlock(program: Program, flow: control.Flow) -> InputError:
    paths = flow.paths
    member = np.flatnonzero(paths.state != DONE)[:1]
    masks = paths.active[member] if paths.active[member] else paths.waiting[member]
    lanes = active(masks)
    following = paths.pc[member[0]] if paths.active[member] else paths.lane_pc[member][lanes][0]
    fault = Fault("deadlock: threads wait here for others that never arrive", lanes)
    return _located(fault, program.instructions[following - 1], Group(paths.warps, member, masks))


def _located(fault: Fault, instruction: Instruction, group: Group) -> InputError:
    warps, launch = group.warps, group.warps.image.launch
    lanes = fault.lanes if fault.lanes is not None and fault.lanes.shape == group.shape else group.on
    row, lane = divmod(int(lanes.argmax()), lanes.shape[1])
    member = group.members[row]

    def coordinates(index: int, shape: tuple[int, ...]) -> str:
        return ",".join(map(str, np.unravel_index(index, shape, order="F")))

    place = f"{instruction.file}:{instruction.line}" if instruction.line else instruction.file
    block = coordinates(warps.blocks[warps.slot[member]], launch.grid)
    thread = coordinates(min(int(warps.thread[member, lane]), launch.threads - 1), launch.block)
    return InputError(f"{place}: {fault} (block {block}, thread {thread}, {instruction.opcode} at {instruction.pc:#x})")
