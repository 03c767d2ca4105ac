"""Matrix products on the tensor cores. Fragments lie in registers as the PTX manual draws them.

A product is made of tiles of 8 x 8. Lane 4g + t holds a quarter of row g of A, the same quarter of column g of B,
and columns 2t and 2t + 1 of row g of the accumulator.
"""

import re
from typing import Any

from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.instructions.formats import FORMATS, HALF, narrow, packed, parts, widen
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.machine import moving
from jaxmodel.tracer.machine.addressing import locate
from jaxmodel.tracer.machine.faults import Unsupported
from jaxmodel.tracer.machine.lanes import LANE, LANE_NUMBERS
from jaxmodel.tracer.machine.state import ALL_LANES
from jaxmodel.tracer.machine.warp import Warp
from jaxmodel.tracer.native.flow import each
from jaxmodel.tracer.native.values import F32, F64, I32, I64, U32, U64, Value, clip, constant, intrinsic, where
from jaxmodel.traces.schema import LANES, Space

_SHAPE = re.compile(r"(8|16)x?8x?(4|8|16|32|64)")  # rows, columns and depth


def _bits(kind: str) -> int:
    return 8 if kind[0] == "E" else int(re.sub(r"\D", "", kind))


def _numbers(word: Value, kind: str) -> list[Value]:
    """The elements of a register, or of a pair for doubles, in a type that multiplies them without loss."""
    if kind[0] in "SU":
        return parts(word, _bits(kind), signed=kind[0] == "S")
    if _bits(kind) < 32:
        return [widen(word >> shift, FORMATS[kind]) for shift in range(0, 32, _bits(kind))]
    return [word.view(F64) if kind == "F64" else (word & 0xFFFFE000 if kind == "TF32" else word).view(F32)]


def _held(w: Warp, operand: Operand, kind: str, index: Any) -> list[Value]:
    return _numbers(w.pair(operand, 2 * index) if kind == "F64" else w.word(operand, index), kind)


def _fragment(w: Warp, operand: Operand, kind: str, tiles: int, depth: int) -> list[list[Value]]:
    """Each lane's elements, for each eight rows of A or columns of B. Registers go down the tiles first."""
    registers = depth * _bits(kind) // (256 if kind == "F64" else 128)
    held = [[x for n in range(registers) for x in _held(w, operand, kind, n * tiles + tile)] for tile in range(tiles)]
    return [[-x for x in tile] for tile in held] if operand.negated else held


def _product(left: list[Value], right: list[Value]) -> list[Value]:
    """Each lane's two elements of one tile."""
    row, column = LANE_NUMBERS // 4, LANE_NUMBERS % 4 * 2
    sums = [constant(0, left[0].dtype)] * 2
    for a, b in zip(left, right, strict=True):
        for quarter in range(4):
            for n in range(2):
                x, y = a[4 * row + quarter], b[4 * (column + n) + quarter]
                sums[n] = x * y + sums[n] if x.dtype == I32 else intrinsic("fma", x, y, sums[n])
    return sums


def _accumulate(
    i: Instruction, w: Warp, products: list[list[Value]], c: Operand, kind: str, first: Any, keep: Value | None = None
) -> None:
    """Add tiles to the accumulator's, from its tile `first`."""
    each_tile, totals = 1 if kind == "F16" else 2, []
    for tile, product in enumerate(products):
        before = [x for n in range(each_tile) for x in _held(w, c, kind, (first + tile) * each_tile + n)]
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
    named = [modifier for modifier in i.modifiers[1:] if modifier != "SAT"]
    if i.name == "DMMA":
        return "F64", "F64", "F64"
    if i.name[0] == "I":
        return named[0], named[1], "S32"
    inputs = named[1:] or ["F16"]
    return inputs[0], inputs[-1], named[0]


@implements("HMMA IMMA DMMA QMMA", f"{_SHAPE.pattern} F16 F32 BF16 TF32 E4M3 E5M2 [SU][48] SAT")
def warp_product(i: Instruction, w: Warp) -> None:
    (_, a, b, c), (a_kind, b_kind, c_kind) = i.values, _kinds(i)
    rows, depth = map(int, *_SHAPE.findall(i.modifiers[0]))
    left, (right,) = _fragment(w, a, a_kind, rows // 8, depth), _fragment(w, b, b_kind, 1, depth)
    _accumulate(i, w, [_product(tile, right) for tile in left], c, c_kind, 0)


def _from_shared(w: Warp, descriptor: Value, kind: str, first_line: Value, transposed: bool) -> list[Value]:
    """The fragment of eight rows of A or columns of B, from the matrix in shared memory that a descriptor lays out."""
    start, leading, stride = ((descriptor >> shift & 0x3FFF).astype(U32) << 4 for shift in (0, 16, 32))
    mode = (descriptor >> 62).astype(U32)
    span = where(mode == 0, 16, constant(256, U32) >> mode)  # of the swizzle; 16 bytes is none
    line, quarter, plain = first_line + (LANE >> 2), LANE & 3, mode == 0

    def fetch(offsets: Value, size: int) -> Value:
        addresses = start + offsets
        addresses ^= (addresses >> 7 & span // 16 - 1) << 4
        pointers = locate(w, addresses.astype(U64), constant(ALL_LANES, U32), Space.SHARED, size, writing=False)
        return moving.gather(w, pointers, size).astype(U32)

    if transposed:
        across, down = where(plain, stride, leading), where(plain, leading, stride)
        along = (2 * line & span - 1) + 2 * first_line // span * across
        words = [
            packed([fetch(along + (2 * quarter + n) * span + half * down, 2) for n in (0, 1)], 16) for half in (0, 1)
        ]
    else:
        along = line % 8 * span + line // 8 * stride + 4 * quarter
        words = [fetch(along + half * where(plain, leading, 16), 4) for half in (0, 1)]
    return [x.spread(LANES) for word in words for x in _numbers(word, kind)]


@implements("HGMMA IGMMA QGMMA", r"64x\d+x(8|16|32) F16 F32 BF16 TF32 E4M3 E5M2 [SU]8 SAT")
def warpgroup_product(i: Instruction, w: Warp) -> None:
    """Each of four warps works out its own 16 rows."""
    _, *a, matrices, c = [operand for operand in i.values if operand.kind != "name"]
    (a_kind, b_kind, c_kind), (_, columns, depth) = _kinds(i), map(int, i.modifiers[0].split("x"))
    flags = set(filter(None, matrices.suffix.split(".")))
    if flags - {"tnspA", "tnspB", "negA", "negB"}:
        raise Unsupported(f"the tile modifiers .{matrices.suffix}")
    descriptors, row = matrices.terms[0], w.state.rank % 4 * 16
    if a:
        left = _fragment(w, a[0], a_kind, 2, depth)
    else:
        left = [_from_shared(w, w.pair(descriptors), a_kind, row + down, "tnspA" in flags) for down in (0, 8)]
    if ("negA" in flags) != ("negB" in flags):
        left = [[-x for x in tile] for tile in left]
    keep = [w.predicate(operand) for operand in i.operands if operand.kind == "UP"]
    for across in each(columns // 8):
        right = _from_shared(w, w.pair(descriptors, 2), b_kind, across.astype(U32) * 8, "tnspB" in flags)
        _accumulate(i, w, [_product(tile, right) for tile in left], c, c_kind, 2 * across, *keep)
