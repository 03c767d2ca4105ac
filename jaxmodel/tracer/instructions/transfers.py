"""Loads, stores and copies."""

import numpy as np

from jaxmodel.tracer.addressing import Access, Footprint, Place, footprint, lane_addresses, locate, places, spaces_of
from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.faults import Unsupported
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.warps import LANE, Group, to_masks
from jaxmodel.traces import opcodes
from jaxmodel.traces.schema import LANES, Space

# Ordering, scope and caching change the time, which is the model's affair, and never the value.
HINTS = r"E STRONG WEAK MMIO CONSTANT PRIVATE CTA SM GPU SYS EF EN EL EU LU NA LTC\d+B"
_SIZES = "[SU](8|16) 32 64 128"


def space(i: Instruction) -> Space | None:
    return None if i.name in opcodes.GENERIC else opcodes.space(i.name)


def gather(found: list[Place]) -> np.ndarray:
    value = found[0].cells.take(found[0].indices)
    for place in found[1:]:
        np.copyto(value, place.cells.take(place.indices), where=place.lanes)  # type: ignore[arg-type]
    return value


def scatter(g: Group, found: list[Place], value: np.ndarray) -> None:
    g.warps.writes += 1
    for cells, index, lanes in found:
        if lanes is None:
            cells[index] = value
        else:
            cells[index[lanes]] = g.spread(value)[lanes]


def read_cells(g: Group, operand: Operand, size: int) -> np.ndarray:
    """Registers as one element of `size` bytes a lane."""
    if size <= 4:
        return g.word(operand).astype(f"u{size}", copy=False)
    words = np.stack([g.spread(g.word(operand, index)) for index in range(size // 4)], axis=-1)
    return words.view(np.complex128 if size == 16 else np.uint64)[..., 0]


def write_cells(g: Group, operand: Operand, value: np.ndarray) -> None:
    words = value[..., None].view(np.uint32) if value.itemsize >= 4 else value.astype(np.uint32)[..., None]
    for index in range(words.shape[-1]):
        g.write(operand, words[..., index], index)


def _heed_condition(i: Instruction, g: Group) -> bool:
    """Turn off the lanes that an instruction's own predicate excludes. False if none is left."""
    for condition in i.conditions:
        g.restrict(g.on & g.predicate(condition))
    return not i.conditions or bool(g.masks.any())


@implements("LD LDG LDS LDL LDC ULDC", f"{HINTS} {_SIZES}")
def load(i: Instruction, g: Group) -> None:
    (d, address), size = i.values, opcodes.width(i.opcode)
    if i.conditions or i.results:
        raise Unsupported("a load with a predicate operand")
    if address.kind == "constant" and not address.terms:
        here = Footprint(np.zeros((1, 1), np.int64), None, g.masks)
        value = gather([locate(g, here, address.number, Space.CONSTANT, size, False, address.bank)])
    else:
        value = gather(places(g, address, space(i), size, writing=False))
    write_cells(g, d, value.view(f"i{size}") if "S8" in i or "S16" in i else value)


@implements("ST STG STS STL", f"{HINTS} {_SIZES}")
def store(i: Instruction, g: Group) -> None:
    (address, source), size = i.values, opcodes.width(i.opcode)
    scatter(g, places(g, address, space(i), size, writing=True), read_cells(g, source, size))


@implements("LDGSTS", rf"{HINTS} {_SIZES} BYPASS(L?T?C\d+B)? ZFILL")
def copy_to_shared(i: Instruction, g: Group) -> None:
    """Lanes whose predicate is false store zeros. With ZFILL, an address's low bits count trailing bytes to zero."""
    (target, source), size = i.values, opcodes.width(i.opcode)
    targets = places(g, target, Space.SHARED, size, writing=True)
    value, g.accessed = np.zeros(g.shape, targets[0].cells.dtype), None
    if _heed_condition(i, g):
        addresses = lane_addresses(g, source, wide=True) + source.number
        unread = addresses & size - 1 if "ZFILL" in i else np.zeros((1, 1), np.int64)
        partial = g.on & (unread != 0)
        if (whole := g.on & ~partial).any():
            where = Footprint(addresses, None if whole.all() else whole, to_masks(whole))
            np.copyto(value, gather([locate(g, where, 0, Space.GLOBAL, size, False)]), where=whole)
        for byte in range(size - 1 if partial.any() else 0):
            if (lanes := partial & (byte < size - unread)).any():
                place = locate(g, Footprint(addresses - unread, lanes, to_masks(lanes)), byte, Space.GLOBAL, 1, False)
                np.copyto(value[..., None].view(np.uint8)[..., byte], gather([place]), where=lanes)
        g.accessed = Access(Footprint(addresses - unread, g.lanes, g.masks) if partial.any() else where, 0)
    scatter(g, targets, value)


def _matrix_rows(i: Instruction, g: Group, address: Operand, writing: bool) -> tuple[int, Place]:
    """How many 8 x 8 matrices move, and their rows: lane 8m + r holds the address of row r of matrix m."""
    count = i.pick({"2": 2, "4": 4}, 1)
    if count < 4:
        g.restrict(g.on & (8 * count > LANE))
    (place,) = places(g, address, Space.SHARED, 16, writing)
    g.restrict(None if i.guard is None else g.predicate(i.guard))
    return count, place


def _transposed(words: np.ndarray) -> np.ndarray:
    """[..., 32] words, each 32 of which are an 8 x 8 matrix of 16-bit elements."""
    elements = np.ascontiguousarray(words).view(np.uint16).reshape(-1, 8, 8)
    return np.ascontiguousarray(elements.swapaxes(1, 2)).view(np.uint32).reshape(words.shape)


@implements("LDSM", "16 MT?88 2 4")
def load_matrices(i: Instruction, g: Group) -> None:
    count, place = _matrix_rows(i, g, i.values[1], writing=False)
    words = gather([place]).view(np.uint32).reshape(-1, 4, LANES)
    words = _transposed(words) if "MT88" in i else words
    for index in range(count):
        g.write(i.values[0], words[:, index], index)


@implements("STSM", "16 MT?88 2 4")
def store_matrices(i: Instruction, g: Group) -> None:
    count, place = _matrix_rows(i, g, i.values[0], writing=True)
    words = np.stack([g.spread(g.word(i.values[1], index % count)) for index in range(4)], axis=1)
    words = _transposed(words) if "MT88" in i else words
    scatter(g, [place], words.reshape(len(words), -1).view(np.complex128))


@implements("MOVM", "16 MT88")
def transpose_matrix(i: Instruction, g: Group) -> None:
    g.write(i.values[0], _transposed(g.spread(g.word(i.values[1]))))


@implements("QSPC", "E [GSLD]")
def query_space(i: Instruction, g: Group) -> None:
    wanted = i.pick({"G": Space.GLOBAL, "L": Space.LOCAL}, Space.SHARED)
    g.write(i.results[0], spaces_of(footprint(g, i.values[1], wide=True).addresses) == wanted)
