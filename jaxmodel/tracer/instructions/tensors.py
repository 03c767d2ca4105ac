"""Matrix products on the tensor cores. Fragments lie in registers as the PTX manual draws them.

Lane 4g + t holds rows g and g + 8 of A and of the accumulator, and column g of B; t picks its share of each.
"""

import re
from typing import Any

import numpy as np

from jaxmodel.tracer.addressing import Footprint, locate
from jaxmodel.tracer.compile.sass import Instruction, Operand
from jaxmodel.tracer.faults import Unsupported
from jaxmodel.tracer.instructions.formats import FORMATS, INTEGERS, widen
from jaxmodel.tracer.instructions.table import implements
from jaxmodel.tracer.instructions.transfers import gather
from jaxmodel.tracer.warps import Group
from jaxmodel.traces.schema import Space

_SHAPES = {"884": (8, 4), "8816": (8, 16), "1684": (16, 4), "1688": (16, 8), "16816": (16, 16), "16832": (16, 32)}


def _numbers(raw: np.ndarray, kind: str) -> np.ndarray:
    """The elements in some bytes, in a type that multiplies them without loss."""
    if kind == "TF32":
        return (raw.view(np.uint32) & 0xFFFFE000).view(np.float32)
    if kind in INTEGERS:
        return raw.view(INTEGERS[kind]).astype(np.float64 if kind == "S32" else np.float32)
    return raw.view(FORMATS[kind]) if kind in ("F32", "F64") else widen(raw, FORMATS[kind])


def _bits(kind: str) -> int:
    return 8 if kind[0] == "E" else int(re.sub(r"\D", "", kind))


def _fragment(g: Group, operand: Operand, kind: str, lines: int, depth: int) -> np.ndarray:
    """[warps, lines, depth]: rows of A or columns of B. Registers go down the lines first, eight at a time."""
    wide = kind == "F64"
    slices = depth * _bits(kind) // (256 if wide else 128)
    held = np.empty((g.shape[0], lines // 8, 8, slices, 4), np.uint64 if wide else np.uint32)
    for index, (along, down) in enumerate(np.ndindex(slices, lines // 8)):
        value = g.pair(operand, 2 * index) if wide else g.word(operand, index)
        held[:, down, :, along] = g.spread(value).reshape(-1, 8, 4)
    matrix = _numbers(held, kind).reshape(-1, lines, depth)
    return -matrix if operand.negated else matrix


def _accumulate(i: Instruction, g: Group, product: np.ndarray, c: Operand, kind: str, keep: Any = None) -> None:
    """Lane 4g + t holds columns 2t and 2t + 1 of row g, in each 8 x 8 tile."""
    warps, rows, columns = product.shape
    tiles, words = product.reshape(warps, rows // 8, 8, columns // 8, 8), _bits(kind) // 16
    results = []
    for tile, (across, down) in enumerate(np.ndindex(columns // 8, rows // 8)):
        before = _numbers(np.stack([g.spread(g.word(c, tile * words + n)) for n in range(words)], axis=-1), kind)
        total = tiles[:, down, :, across].reshape(before.shape) + (
            before if keep is None else np.where(keep[..., None], before, 0)
        )
        if kind == "S32":
            total = (np.clip(total, -(2**31), 2**31 - 1) if "SAT" in i else total).astype(np.int64)
        results.append(total.astype(np.int32 if kind == "S32" else FORMATS[kind], copy=False).view(np.uint32))
    for tile, n in np.ndindex(len(results), words):
        g.write(i.values[0], results[tile][..., n], tile * words + n)


def _kinds(i: Instruction) -> tuple[str, str, str]:
    """The types of A, B and the accumulator."""
    named = [modifier for modifier in i.modifiers[1:] if modifier != "SAT"]
    if i.name == "DMMA":
        return "F64", "F64", "F64"
    if i.name[0] == "I":
        return named[0], named[1], "S32"
    inputs = named[1:] or ["F16"]
    return inputs[0], inputs[-1], named[0]


@implements("HMMA IMMA DMMA", rf"{' '.join(_SHAPES)} (8|16)x8x(4|8|16) F16 F32 BF16 TF32 [SU]8 SAT")
def warp_product(i: Instruction, g: Group) -> None:
    (_, a, b, c), (a_kind, b_kind, c_kind) = i.values, _kinds(i)
    rows, depth = _SHAPES[i.modifiers[0].replace("x", "")]
    left, right = _fragment(g, a, a_kind, rows, depth), _fragment(g, b, b_kind, 8, depth)
    _accumulate(i, g, left @ right.swapaxes(1, 2), c, c_kind)


def _from_shared(g: Group, descriptor: np.ndarray, kind: str, lines: np.ndarray, transposed: bool) -> np.ndarray:
    """[warps, lines, depth]: rows of A or columns of B, from the tile in shared memory that a descriptor lays out."""
    fields = descriptor.view(np.int64)[:, :, None]
    start, leading, stride = ((fields >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    span = np.array([16, 128, 64, 32])[fields >> 62 & 3]  # of the swizzle; 16 bytes is none
    if transposed:
        along, k = lines[:, ::8, None] * 2, np.arange(16)
        across, down = np.where(span == 16, stride, leading), np.where(span == 16, leading, stride)
        offsets = along % span + along // span * across + k % 8 * span + k // 8 * down
    else:
        line = lines[:, :, None]
        offsets = line % 8 * span + line // 8 * stride + np.arange(2) * np.where(span == 16, leading, 16)
    addresses = start + offsets
    addresses ^= (addresses >> 7 & span // 16 - 1) << 4
    where = Footprint(addresses.reshape(len(addresses), -1), None, g.masks)
    values = _numbers(gather([locate(g, where, 0, Space.SHARED, 16, writing=False)]), kind)
    if transposed:
        values = values.reshape(len(values), -1, 16, 8).swapaxes(2, 3)
    return values.reshape(len(values), lines.shape[1], -1)


@implements("HGMMA IGMMA QGMMA", r"64x\d+x(8|16|32) F16 F32 BF16 TF32 E4M3 E5M2 [SU]8 SAT")
def warpgroup_product(i: Instruction, g: Group) -> None:
    """Each of four warps works out its own 16 rows."""
    _, *a, tiles, c = [operand for operand in i.values if operand.kind != "name"]
    (a_kind, b_kind, c_kind), (_, columns, depth) = _kinds(i), map(int, i.modifiers[0].split("x"))
    flags = set(filter(None, tiles.suffix.split(".")))
    if flags - {"tnspA", "tnspB", "negA", "negB"}:
        raise Unsupported(f"the tile modifiers .{tiles.suffix}")
    first = tiles.terms[0]
    rows = g.warps.rank[g.rows, None] % 4 * 16 + np.arange(16)
    left = (
        _fragment(g, a[0], a_kind, 16, depth) if a else _from_shared(g, g.pair(first), a_kind, rows, "tnspA" in flags)
    )
    second = g.pair(first, 2)
    right = _from_shared(g, second, b_kind, np.arange(columns)[None], "tnspB" in flags).swapaxes(1, 2)
    product = -left @ right if ("negA" in flags) != ("negB" in flags) else left @ right
    keep = [g.predicate(operand) for operand in i.operands if operand.kind == "UP"]
    _accumulate(i, g, product, c, c_kind, *keep)
