"""Says what stopped a kernel, and where."""

import numpy as np

from jaxmodel.errors import InputError
from jaxmodel.tracer.compile.sass import Instruction
from jaxmodel.tracer.engine.layout import Layout
from jaxmodel.tracer.loader import STACK_TOP
from jaxmodel.tracer.machine.faults import Fault
from jaxmodel.tracer.machine.state import RANK_SHIFT, State, Status
from jaxmodel.traces.schema import LANES, Space

_MESSAGES = {
    Status.TRAPPED: "the kernel trapped",
    Status.LOST: "a jump to an address outside the kernel, as through a bad function pointer",
    Status.UNBOUND: "a handle of no texture or surface; give `trace` an argument such as texture:zeros:float32:64x64",
    Status.OFF_SURFACE: "out of bounds: an access outside a surface",
    Status.BAD_TENSOR_MAP: "no tensor map of this copy's rank (give `trace` an argument such as "
    "map:64x64:zeros:float16:256x256), or one that the tracer does not support: interleaved, of packed types, or "
    "with rows narrower than their swizzle",
}


def lowest_lane(mask: int | np.integer) -> int:
    return max((int(mask) & -int(mask)).bit_length() - 1, 0)


def fault_of(status: Status, layout: Layout) -> Fault:
    fault = layout.machine["fault"]
    return Fault(_stray(layout) if status == Status.STRAY else _MESSAGES[status], lowest_lane(int(fault["mask"])))


def _stray(layout: Layout) -> str:
    address, _, space, bank, size, writing = layout.machine["fault"].item()
    if space == Space.GLOBAL:
        return layout.image.memory.stray(address, size, bool(writing))
    name, valid = {
        Space.SHARED: ("shared memory", layout.shared),
        Space.LOCAL: ("the thread's stack", range(STACK_TOP - layout.stack_bytes, STACK_TOP)),
        Space.CONSTANT: ("constant memory", range(0 if writing else len(layout.image.banks.get(bank, ())))),
    }[space]
    if space == Space.SHARED and layout.members > 1 and address >> RANK_SHIFT < 256:
        if (rank := address >> RANK_SHIFT) >= layout.members:
            return f"an access to the shared memory of block {rank} of a cluster of {layout.members}"
        address -= rank << RANK_SHIFT
    offset = (address + 2**63) % 2**64 - 2**63 - valid.start
    access = f"{'write' if writing else 'read'} of {size} bytes at byte {offset} of {name}"
    if 0 <= offset <= len(valid) - size:
        return f"a misaligned {access}"
    remedy = "; give dynamic shared memory with --shared" if space == Space.SHARED and not valid else ""
    return f"out of bounds: a {access}, which has {len(valid)} bytes{remedy}"


def deadlock(layout: Layout, instructions: list[Instruction]) -> InputError:
    first = layout.current[0]
    warps = layout.warps(slice(first, first + layout.members))
    member, rank = np.argwhere(warps["state"] != State.DONE)[0]
    layout.machine["member"], warp = member, warps[member, rank]
    lane = lowest_lane(warp["active"] or warp["waiting"])
    following = warp["pc"] if warp["active"] else warp["lane_pc"][lane]
    fault = Fault("deadlock: threads wait here for others that never arrive", lane)
    return located(fault, layout, instructions[following - 1], int(warp["rank"]))


def located(fault: Fault, layout: Layout, instruction: Instruction, rank: int) -> InputError:
    launch, place = layout.image.launch, layout.current[0]
    lane = lowest_lane(layout.warps(place)[rank]["active"]) if fault.lane is None else fault.lane

    def coordinates(index: int, shape: tuple[int, ...]) -> str:
        return ",".join(map(str, np.unravel_index(index, shape, order="F")))

    line = f"{instruction.file}:{instruction.line}" if instruction.line else instruction.file
    block = ",".join(map(str, layout.block(place)["coordinates"]))
    thread = coordinates(min(rank * LANES + lane, launch.threads - 1), launch.block)
    return InputError(f"{line}: {fault} (block {block}, thread {thread}, {instruction.opcode} at {instruction.pc:#x})")
