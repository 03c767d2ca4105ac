"""Profiles as entries of the cache on disk, keyed by content."""

import json
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np
import zstandard
from numpy.typing import NDArray

from jaxmodel.disk_cache import Shelf, key_of, source_version
from jaxmodel.profiles.pipeline.chunk_pass import Built, Facts
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.profiles.reuse.warm import Touches
from jaxmodel.profiles.schema import SHAPES
from jaxmodel.traces.arrays import bounds
from jaxmodel.traces.schema import Trace

PROFILES = Shelf("profiles", most_bytes=2 * 2**30)
ROW_EDGES = bounds(np.array([prod(shape) for shape in SHAPES])).tolist()
_TOUCH = np.dtype([*zip(Touches._fields, ("i8", "f8", "f8", "i8", "i8", "i8", "u1", "f8"), strict=True)], align=True)


def code_version() -> str:
    return source_version("traces/**/*.py", "profiles/**/*.py", "native/*.py")


def entry_for(trace: Trace, fidelity: Fidelity) -> str:
    launch = replace(trace.launch, id=0, stream=0)  # the repeats of a launch share a profile
    return key_of(
        code_version(), trace.digest(), launch, trace.sampled, trace.memory_bytes, trace.host_ranges, fidelity
    )


class Unpacked(NamedTuple):
    row: NDArray  # the arrays, one after another
    touches: Touches
    facts: Facts


def pack(built: Built) -> bytes:
    row, leaves = np.empty(ROW_EDGES[-1], np.float32), [leaf for group in built.arrays for leaf in group]
    for leaf, start, end in zip(leaves, ROW_EDGES, ROW_EDGES[1:], strict=False):
        row[start:end] = leaf.reshape(end - start) if isinstance(leaf, np.ndarray) else leaf
    touches = np.zeros(len(built.touches.line), _TOUCH)
    for name, values in built.touches._asdict().items():
        touches[name] = values
    return zstandard.compress(
        b"".join([row.data, len(touches).to_bytes(8), touches.data, json.dumps(built.facts).encode()]), 1
    )


def unpack(content: bytes) -> Unpacked:
    data = zstandard.decompress(content)
    row = np.frombuffer(data, np.float32, ROW_EDGES[-1])
    touches = np.frombuffer(data, _TOUCH, int.from_bytes(data[row.nbytes : row.nbytes + 8]), row.nbytes + 8)
    facts = json.loads(data[row.nbytes + 8 + touches.nbytes :])
    return Unpacked(row, Touches(*[touches[name] for name in Touches._fields]), Facts(*facts))
