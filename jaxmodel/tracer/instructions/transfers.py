"""Loads, stores and copies."""

import numpy as np

from jaxmodel.native import storage
from jaxmodel.native.flow import each, each_bit, when
from jaxmodel.native.storage import Array, Variable, spill
from jaxmodel.native.values import U8, U16, U32, Value, constant, interleave, where
from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine import moving
from jaxmodel.tracer.machine.addressing import access, lane_addresses, locate, record, spaces_of
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.lanes import LANE_NUMBERS, to_lanes, to_mask
from jaxmodel.tracer.machine.state import RANK_SHIFT, Use
from jaxmodel.tracer.machine.warp import Warp
from jaxmodel.traces import opcodes
from jaxmodel.traces.schema import LANES, Space

# Ordering, scope and caching change the time, which is the model's affair, and never the value.
HINTS = r"E U STRONG WEAK MMIO CONSTANT PRIVATE CTA SM GPU SYS EF EN EL EU LU NA E[NFL]L2 LTC\d+B"
SIZES = "[SU](8|16) 32 64 128 256"


def space(i: Instruction) -> Space | None:
    return None if i.name in opcodes.GENERIC else opcodes.space(i.name)


def cell_type(i: Instruction) -> np.dtype:
    """Of what a load gives to one register."""
    return np.dtype(f"{'i' if 'S8' in i or 'S16' in i else 'u'}{min(opcodes.width(i.opcode), 4)}")


@implements("LD LDG LDS LDL LDC LDCU", f"{HINTS} {SIZES}")
def load(i: Instruction, w: Warp) -> None:
    """A load of 256 bits names two runs of four registers, the later first."""
    (*later, d, address), size = i.values, opcodes.width(i.opcode)
    if i.conditions or i.results:
        raise Unsupported("a load with a predicate operand")
    dtype, count = cell_type(i), max(size // 4, 1)
    if address.kind == "constant" and all(term.kind == "UR" for term in address.terms):
        cell = storage.load(w.constant_address(address, size), dtype, count)
        if address.terms:
            record(w, lane_addresses(w, address, Space.CONSTANT), w.mask, Space.CONSTANT)
        for index in range(count):
            w.write(d, cell[index].astype(U32), index)
    else:
        if "STRONG" in i:
            w.let_grid_pass()
        pointers = access(w, address, space(i), size, Use.READ)
        moving.write_cells(w, [d, *later], moving.gather(w, pointers, size).view(dtype))


@implements("ST STG STS STL", f"{HINTS} {SIZES}")
def store(i: Instruction, w: Warp) -> None:
    (address, *sources), size = i.values, opcodes.width(i.opcode)
    moving.scatter(w, w.mask, access(w, address, space(i), size, Use.WRITE), moving.read_cells(w, sources, size))


@implements("LDGSTS", rf"{HINTS} {SIZES} BYPASS(L?T?C\d+B)? ZFILL")
def copy_to_shared(i: Instruction, w: Warp) -> None:
    """Lanes whose predicate is false store zeros. With ZFILL, an address's low bits count trailing bytes to zero."""
    (target, source), size = i.values, opcodes.width(i.opcode)
    offsets, addresses = lane_addresses(w, target, Space.SHARED), lane_addresses(w, source, Space.GLOBAL)
    targets = locate(w, offsets, w.mask, Space.SHARED, size, Use.WRITE)
    reading = w.mask & to_mask(w.predicate(i.conditions[0])) if i.conditions else w.mask
    unread = addresses & (size - 1 if "ZFILL" in i else 0)
    addresses, partial = addresses - unread, reading & to_mask(unread != 0)
    cells = Variable(constant(0, U32).spread(LANES * size // 4))
    with when((whole := reading & ~partial) != 0):
        found = moving.gather(w, locate(w, addresses, whole, Space.GLOBAL, size, Use.READ), size)
        cells.value = where(to_lanes(whole)[LANE_NUMBERS.repeat(size // 4)], found, 0)
    moving.scatter(w, w.mask, targets, cells.value)
    with when(partial != 0):
        lasts = locate(w, addresses + (size - 1 - unread), partial, Space.GLOBAL, 1, Use.READ)
        origins, ends, lengths = spill(lasts - (size - 1 - unread)), spill(targets), spill(size - unread)
        for lane in each_bit(partial):
            for byte in each(lengths[lane]):
                Array(ends[lane], U8)[byte] = Array(origins[lane], U8)[byte]
    w.step.mask = reading
    with when(reading != 0):
        record(w, addresses, reading, Space.GLOBAL)
    record(w, offsets, w.mask, Space.SHARED)


def _matrix_rows(i: Instruction, w: Warp, address: Operand, use: Use) -> tuple[int, Value, Value]:
    """How many 8 x 8 matrices move, and their rows' mask and pointers: lane 8m + r addresses row r of matrix m."""
    count, addresses = i.pick({"2": 2, "4": 4}, 1), lane_addresses(w, address, Space.SHARED)
    mask = w.mask & (1 << 8 * count) - 1
    with when(mask == 0):
        w.go_on()
    pointers = locate(w, addresses, mask, Space.SHARED, 16, use)
    record(w, addresses, mask, Space.SHARED)
    return count, mask, pointers


def transposed(words: Value) -> Value:
    """Each 32 of the words are an 8 x 8 matrix of 16-bit elements."""
    return words.view(U16)[np.arange(2 * words.lanes).reshape(-1, 8, 8).swapaxes(1, 2).ravel()].view(U32)


@implements("LDSM", "16 MT?88 2 4")
def load_matrices(i: Instruction, w: Warp) -> None:
    count, _, pointers = _matrix_rows(i, w, i.values[1], Use.READ)
    words = moving.gather(w, pointers, 16)
    for index in range(count):
        matrix = words[index * LANES : (index + 1) * LANES]
        w.write(i.values[0], transposed(matrix) if "MT88" in i else matrix, index)


@implements("STSM", "16 MT?88 2 4")
def store_matrices(i: Instruction, w: Warp) -> None:
    count, mask, pointers = _matrix_rows(i, w, i.values[0], Use.WRITE)
    matrices = [w.word(i.values[1], index % count).spread(LANES) for index in range(4)]
    words = interleave([transposed(matrix) if "MT88" in i else matrix for matrix in matrices])
    moving.scatter(w, mask, pointers, words[np.arange(4 * LANES).reshape(LANES, 4).T.ravel()])


@implements("MOVM", "16 MT88")
def transpose_matrix(i: Instruction, w: Warp) -> None:
    w.write(i.values[0], transposed(w.word(i.values[1]).spread(LANES)))


@implements("QSPC", "E [GSLD]")
def query_space(i: Instruction, w: Warp) -> None:
    wanted = i.pick({"G": Space.GLOBAL, "L": Space.LOCAL}, Space.SHARED)
    addresses = lane_addresses(w, i.values[1], None)
    found = spaces_of(addresses) == wanted
    if "S" in i:  # the block's own, where D is the whole cluster's
        found &= addresses.astype(U32) >> RANK_SHIFT == w.block.rank
    w.write(i.results[0], found)
