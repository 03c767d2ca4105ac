"""Matrix products on the tensor cores. Fragments lie in registers as the PTX manual draws them.

A product is made of tiles of 8 x 8. Lane 4g + t holds a quarter of row g of A, the same quarter of column g of B,
and columns 2t and 2t + 1 of row g of the accumulator.
"""

import re
from typing import Any

import numpy as np

from jaxmodel.native.flow import each, when
from jaxmodel.native.storage import Array, Struct, Variable, load, pinned, spill
from jaxmodel.native.values import (
    F32,
    F64,
    I32,
    I64,
    U32,
    U64,
    Value,
    clip,
    concatenate,
    constant,
    interleave,
    intrinsic,
    minimum,
    where,
)
from jaxmodel.tracer.compile.sass import ZERO, Instruction, Operand
from jaxmodel.tracer.instructions.formats import FORMATS, HALF, narrow, packed, parts, widen
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.instructions.transfers import transposed
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.lanes import LANE, LANE_NUMBERS
from jaxmodel.tracer.machine.state import WARP, Status, Use
from jaxmodel.tracer.machine.tensor_maps import swizzled
from jaxmodel.tracer.machine.warp import Warp, note_stray
from jaxmodel.traces.schema import LANES, Space

_SHAPE = re.compile(r"(8|16)x?8x?(4|8|16|32|64|128)")  # rows, columns and depth

# Along the depth. A tile is one register: 16 bytes, or 4 doubles, of 8 rows of A or columns of B.
Tiles = list[Value]


def _bits(kind: str) -> int:
    return 8 if kind[0] == "E" else int(re.sub(r"\D", "", kind))


def _numbers(word: Value, kind: str) -> list[Value]:
    """The elements of a register, or of a pair for doubles, in a type that multiplies them without loss."""
    if kind[0] in "SU":
        return parts(word, _bits(kind), signed=kind[0] == "S")
    if _bits(kind) < 32:
        return [widen(word >> shift, FORMATS[kind]) for shift in range(0, 32, _bits(kind))]
    return [word.view(F64) if kind == "F64" else (word & 0xFFFFE000 if kind == "TF32" else word).view(F32)]


def _held(w: Warp, operand: Operand, kind: str, index: Any) -> Value:
    return w.pair(operand, 2 * index) if kind == "F64" else w.word(operand, index)


def _fragment(w: Warp, operand: Operand, kind: str, bands: int, depth: int) -> list[Tiles]:
    """For each band of eight rows of A or columns of B. Registers go down the bands first."""
    tiles = range(depth * _bits(kind) // (256 if kind == "F64" else 128))
    return [[_held(w, operand, kind, n * bands + band).spread(LANES) for n in tiles] for band in range(bands)]


def _dense(w: Warp, bands: list[Tiles], kind: str, metadata: Operand, selector: Operand) -> list[Tiles]:
    """A sparse A holds two of each four units, of 16 or 8 bits. Two bits of the metadata give each one's place."""
    unit, chosen = 16 if _bits(kind) >= 16 else 8, w.word(selector)
    listed, quarter = spill(w.word(metadata).spread(LANES)), LANE & 3

    def spread_out(stored: Value, band: int, tile: int) -> Tiles:
        holder = chosen * len(bands[0]) + tile if unit == 16 else 2 * (chosen + tile) + band
        places = listed.gather(LANE - quarter + (holder & 3))
        places >>= 16 * band + 4 * quarter if unit == 16 else 8 * quarter
        dense = constant(0, U64)
        for n in range(32 // unit):
            place = n // 2 * 4 + (places >> 2 * n & 3)
            dense |= (stored >> n * unit & (1 << unit) - 1).astype(U64) << place * unit
        return [dense.view(U32)[LANE_NUMBERS // 4 * 8 + LANE_NUMBERS % 4 + half] for half in (0, 4)]

    return [[x for n, tile in enumerate(tiles) for x in spread_out(tile, band, n)] for band, tiles in enumerate(bands)]


def _planes(tiles: Tiles, kind: str, negated: bool) -> list[Value]:
    """A plane holds one element of each word of a tile: four steps of the depth."""
    return [-x if negated else x for tile in tiles for x in _numbers(tile, kind)]


def _columns(bands: list[Tiles], kind: str, negated: bool) -> Array:
    """A, with a vector of its rows for each step of the depth, in the order of `_planes`."""
    rows = 8 * len(bands)
    by_quarter = np.arange(4 * rows).reshape(rows, 4).T.ravel()
    stored = spill(*_planes([concatenate(tiles)[by_quarter] for tiles in zip(*bands, strict=True)], kind, negated))
    return Array(pinned(stored.address), np.dtype((stored.dtype, rows)))


def _product(left: Array, planes: list[Value]) -> list[list[Value]]:
    """For each band of A, each lane's two elements of the product with eight columns of B.

    A column of A is multiplied by one element of B at a time, which a CPU does at its full rate.
    """
    dtype, (rows,) = left.dtype.base, left.dtype.shape
    right, results = Array(pinned(spill(*planes).address), dtype), []
    for odd in range(2):
        sums = [Variable(constant(0, dtype).spread(rows)) for _ in range(4)]
        for plane in each(len(planes)):
            for quarter in range(4):
                x = left[4 * plane + quarter]
                for pair, total in enumerate(sums):
                    y = right[LANES * plane + (4 * (2 * pair + odd) + quarter)]
                    total.value = x * y + total.value if dtype == I32 else intrinsic("fma", x, y, total.value)
        results.append([total.value for total in sums])
    return [[interleave([x[first : first + 8] for x in sums]) for sums in results] for first in range(0, rows, 8)]


def _accumulate(
    i: Instruction, w: Warp, products: list[list[Value]], c: Operand, kind: str, first: Any, keep: Value | None = None
) -> None:
    """Add tiles to the accumulator's, from its tile `first`."""
    each_tile, totals = 1 if kind == "F16" else 2, []
    for tile, product in enumerate(products):
        before = [
            x for n in range(each_tile) for x in _numbers(_held(w, c, kind, (first + tile) * each_tile + n), kind)
        ]
        before = [-x if c.negated else x for x in before]
        for old, new in zip(before, product, strict=True):
            old = old if keep is None else where(keep, old, 0)
            saturated = "SAT" in i and kind == "S32"
            totals.append(
                clip(old.astype(I64) + new.astype(I64), -(2**31), 2**31 - 1).astype(I32) if saturated else old + new
            )
    if kind == "F16":
        totals = [packed([narrow(x, HALF) for x in totals[n : n + 2]], 16) for n in range(0, len(totals), 2)]
    for n, total in enumerate(totals):
        w.write(i.values[0], total, (first * each_tile + n) * (total.bits // 32))


def _kinds(i: Instruction) -> tuple[str, str, str]:
    """The types of A, B and the accumulator."""
    named = [modifier for modifier in i.modifiers if modifier[0].isalpha() and modifier not in ("SAT", "SP")]
    if i.name == "DMMA":
        return "F64", "F64", "F64"
    if i.name[0] == "I":
        return named[0], named[1], "S32"
    inputs = named[1:] or ["F16"]
    return inputs[0], inputs[-1], named[0]


def _shape(i: Instruction) -> str:
    return next(modifier for modifier in i.modifiers if modifier[0].isdigit())


@implements("HMMA IMMA DMMA QMMA", f"{_SHAPE.pattern} F16 F32 BF16 TF32 E4M3 E5M2 [SU][48] SAT SP")
def warp_product(i: Instruction, w: Warp) -> None:
    (_, a, b, c, *sparsity), (a_kind, b_kind, c_kind) = i.values, _kinds(i)
    rows, depth = map(int, _SHAPE.fullmatch(_shape(i)).groups())  # type: ignore[union-attr]
    left, (right,) = _fragment(w, a, a_kind, rows // 8, depth >> ("SP" in i)), _fragment(w, b, b_kind, 1, depth)
    if sparsity:
        left = _dense(w, left, a_kind, *sparsity)
    _accumulate(i, w, _product(_columns(left, a_kind, a.negated), _planes(right, b_kind, b.negated)), c, c_kind, 0)


def _from_shared(w: Warp, descriptor: Value, first_line: Value, tiles: int, is_transposed: bool) -> Tiles:
    """Eight rows of A or columns of B, from the matrix in shared memory that a descriptor lays out."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF).astype(U32) << 4 for shift in (0, 16, 32))
    mode = (descriptor >> 62).astype(U32)
    plain, span_bits = mode == 0, where(mode == 0, 4, 8 - mode)  # of the swizzle; 16 bytes is none
    span, shared, floor = constant(1, U32) << span_bits, w.block.shared, w.machine.shared_floor.astype(U32)

    def wrapped(offset: Value, pitch: Value) -> Value:
        return (offset & span - 1) + (offset >> span_bits) * pitch

    def tile(number: int) -> Value:
        if is_transposed:
            corner = wrapped(2 * first_line, where(plain, stride, leading)) + number * where(plain, leading, stride)
        else:
            corner = first_line // 8 * stride + wrapped(constant(16 * number, U32), leading)
        addresses = swizzled(start + corner + constant(np.arange(8), U32) * span, span)
        strays = (addresses < floor) | (addresses + 16 > w.machine.shared_ceiling.astype(U32))
        with when(strays.any()):
            stray = where(strays, addresses, 0).reduce("max").astype(U64)
            note_stray(w.machine, stray, w.mask, Space.SHARED, 16, Use.READ, 0)
            w.stop(Status.STRAY)
        words = concatenate([load(shared + addresses[row].astype(U64), U32, 4) for row in range(8)])
        return transposed(words) if is_transposed else words

    return list(map(tile, range(tiles)))


@implements("HGMMA IGMMA QGMMA", r"64x\d+x(8|16|32|64) F16 F32 BF16 TF32 E4M3 E5M2 [SU]8 SAT SP")
def warpgroup_product(i: Instruction, w: Warp) -> None:
    """Each of four warps works out its own 16 rows."""
    d, *sources = [operand for operand in i.values if operand.kind != "name"]
    if d.number == ZERO:  # it only closes a group
        return
    w.state.products += 1
    w.machine.writes += 1
    a = sources.pop(0) if sources[0].kind == "R" else None
    matrices, c, *sparsity = sources
    (a_kind, b_kind, c_kind), (_, columns, depth) = _kinds(i), map(int, _shape(i).split("x"))
    flags = set(filter(None, matrices.suffix.split(".")))
    if flags - {"tnspA", "tnspB", "negA", "negB"}:
        raise Unsupported(f"the tile modifiers .{matrices.suffix}")
    descriptors, row, tiles = matrices.terms[0], w.state.rank % 4 * 16, depth * _bits(b_kind) // 128
    if a:
        bands = _fragment(w, a, a_kind, 2, depth >> ("SP" in i))
    else:
        bands = [_from_shared(w, w.pair(descriptors), row + down, 2, "tnspA" in flags) for down in (0, 8)]
    if sparsity:
        bands = _dense(w, bands, a_kind, *sparsity)
    left = _columns(bands, a_kind, ("negA" in flags) ^ ("negB" in flags) ^ bool(a and a.negated))
    keep, descriptor = [w.predicate(x) for x in i.operands if x.kind == "UP"], w.pair(descriptors, 2)
    for across in each(columns // 8):
        right = _from_shared(w, descriptor, across.astype(U32) * 8, tiles, "tnspB" in flags)
        _accumulate(i, w, _product(left, _planes(right, b_kind, False)), c, c_kind, 2 * across, *keep)


@implements("WARPGROUP", "ARRIVE DEPBAR LE")
def await_products(i: Instruction, w: Warp) -> None:
    """A product is done only when all four warps have done their parts: one of them may then free its operands."""
    if "DEPBAR" not in i:
        return
    rank, behind = w.state.rank.astype(U64), Variable(w.mask == 0)
    for other in each(minimum((rank | 3) + 1, w.machine.warps.astype(U64)), start=rank & -4):
        behind.value |= (
            Struct(w.state.address + (other - rank) * w.machine.warp_bytes, WARP).products < w.state.products
        )
    w.sleep_while(behind.value)
