"""A launch's profile as a few kilobytes: how it leaves a worker, lies in the cache, and waits in memory.

Each part can be read without the others. Its arrays alone take 79 KB once they are unpacked.
"""

import json
import struct
from collections.abc import Sequence
from enum import IntEnum
from itertools import accumulate, pairwise
from math import prod
from typing import Any, NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray

from jaxmodel.profiles.lines import SourceLines
from jaxmodel.profiles.reuse.warm import Touches
from jaxmodel.profiles.schema import CARRIED_FIELDS, SHAPES, Arrays, unflatten
from jaxmodel.profiles.waste import Waste

Part = IntEnum("Part", ["FACTS", "LINES", "HOTSPOTS", "WASTE", "TOUCHES", "ARRAYS"], start=0)

_ENDS = struct.Struct(f"{len(Part) + 1}I")  # of this header, and then of each part
_EDGES = [0, *accumulate(map(prod, SHAPES))]  # of the arrays, in one row of floats
_TOUCH = np.dtype([*zip(Touches._fields, ("i8", "f8", "f8", "i8", "i8", "i8", "u1", "f8"), strict=True)], align=True)


class Facts(NamedTuple):
    """What a profile knows exactly: the fields of `Kernel` that follow its launch."""

    warp_instructions: int
    thread_instructions: int
    sampled: float
    unknown_opcodes: dict[str, float]
    silent_warps: float
    build: str


class Built(NamedTuple):
    facts: Facts
    lines: SourceLines
    hotspots: list[tuple[int, str, int]]  # PC, opcode and source line of each row of `Hotspots`
    waste: Waste
    arrays: Arrays
    touches: Touches


def pack(built: Built) -> bytes:
    row, leaves = np.empty(_EDGES[-1], np.float32), [leaf for group in built.arrays for leaf in group]
    for leaf, (start, end) in zip(leaves, pairwise(_EDGES), strict=True):
        row[start:end] = leaf.reshape(end - start) if isinstance(leaf, np.ndarray) else leaf
    touches = np.zeros(len(built.touches.line), _TOUCH)
    for name, values in built.touches._asdict().items():
        touches[name] = values
    parts = [json.dumps(part).encode() for part in (built.facts, built.lines, built.hotspots, built.waste)]
    compressor = zstandard.ZstdCompressor(1)
    parts += compressor.compress(touches.tobytes()), compressor.compress(row.data)
    return b"".join([_ENDS.pack(*accumulate(map(len, parts), initial=_ENDS.size)), *parts])


def _bytes_of(packed: bytes, part: Part) -> bytes:
    ends = _ENDS.unpack_from(packed)
    return packed[ends[part] : ends[part + 1]]


def in_words(packed: bytes, part: Part) -> Any:
    """One of the parts before TOUCHES, as lists and dictionaries."""
    return json.loads(_bytes_of(packed, part).decode())


def facts_of(packed: bytes) -> Facts:
    return Facts(*in_words(packed, Part.FACTS))


def touches_of(packed: bytes) -> Touches:
    touches = np.frombuffer(zstandard.decompress(_bytes_of(packed, Part.TOUCHES)), _TOUCH)
    return Touches(*[touches[name] for name in Touches._fields])


class PackedArrays(NamedTuple):
    """Those of some launches."""

    launches: Sequence[bytes]
    # [launches, 2, BINS, 1 + CARRIED_FIELDS] `Reuse.warm` beside `Reuse.carried`, and then `Reuse.uncopied`. With None,
    # each launch finds L2 empty.
    warm_l2: NDArray | None

    def take(self, rows: NDArray) -> "PackedArrays":
        launches = [self.launches[row] for row in rows.tolist()]
        return PackedArrays(launches, None if self.warm_l2 is None else self.warm_l2[rows])

    def unpacked(self) -> Arrays:
        rows = np.empty((len(self.launches), _EDGES[-1]), np.float32)
        frames = b"".join(_bytes_of(packed, Part.ARRAYS) for packed in self.launches)
        zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True).readinto(rows.reshape(-1).data)
        places = zip(pairwise(_EDGES), SHAPES, strict=True)
        arrays = unflatten([rows[:, start:end].reshape(len(rows), *shape) for (start, end), shape in places])
        reuse, tables = arrays.reuse, self.warm_l2
        if tables is None:
            reuse.carried[..., CARRIED_FIELDS.index("left")] = reuse.left_dirty
            reuse.uncopied[..., 0], reuse.uncopied[..., 1:] = reuse.warm, reuse.carried
        else:
            reuse.warm[:], reuse.carried[:], reuse.uncopied[:] = tables[:, 0, :, 0], tables[:, 0, :, 1:], tables[:, 1]
        return arrays
