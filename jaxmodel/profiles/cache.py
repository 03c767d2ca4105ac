"""Profiles as entries of the cache on disk, keyed by content."""

import io
import json
from dataclasses import replace

import numpy as np
import pyarrow as pa

from jaxmodel.disk_cache import Shelf, key_of, source_version
from jaxmodel.profiles.pipeline.chunk_pass import Built, Facts
from jaxmodel.profiles.pipeline.one_trace import build
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.profiles.reuse.warm import Touches
from jaxmodel.profiles.schema import flatten, unflatten
from jaxmodel.traces.schema import Trace

PROFILES = Shelf("profiles", most_bytes=2 * 2**30)


def entry_for(trace: Trace, fidelity: Fidelity) -> str:
    code = source_version("traces/**/*.py", "profiles/**/*.py")
    launch = replace(trace.launch, id=0, stream=0)  # the repeats of a launch share a profile
    return key_of(code, trace.digest(), launch, trace.sampled, trace.memory_bytes, trace.host_ranges, fidelity)


def unpack(content: bytes) -> Built:
    body = io.BytesIO(pa.input_stream(pa.py_buffer(content), "zstd").read())
    facts, layout = json.loads(body.readline())
    leaves = [np.frombuffer(body.read(size), dtype).reshape(shape) for dtype, shape, size in layout]
    touched = len(Touches._fields)
    return Built(Facts(*facts), unflatten(leaves[touched:]), Touches(*leaves[:touched]))


def build_packed(trace: Trace, fidelity: Fidelity) -> bytes:
    return pack(build(trace, fidelity))


def pack(built: Built) -> bytes:
    leaves = [*built.touches, *flatten(built.arrays)]
    header = json.dumps([built.facts, [(leaf.dtype.str, leaf.shape, leaf.nbytes) for leaf in leaves]])
    return pa.compress(b"".join([header.encode(), b"\n", *(leaf.tobytes() for leaf in leaves)]), "zstd", asbytes=True)
