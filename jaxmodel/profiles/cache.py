"""The cache of profiles, by content. An entry that is missing, damaged or cannot be written is simply built again."""

import contextlib
import io
import json
import os
from functools import cache
from pathlib import Path

import numpy as np
import pyarrow as pa
import xxhash

from jaxmodel.files import atomic, cache_folder
from jaxmodel.profiles.pipeline.chunk_pass import Built, Facts
from jaxmodel.profiles.pipeline.one_trace import build
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.profiles.reuse.warm import Touches
from jaxmodel.profiles.schema import flatten, unflatten
from jaxmodel.traces.schema import Trace

MOST_BYTES = 2 * 2**30  # the entries used longest ago go first
_CHECKSUM_BYTES = 16


def entry_for(trace: Trace, fidelity: Fidelity) -> Path:
    key = repr((_code_version(), trace.digest(), trace.launch, trace.sampled, fidelity))
    return cache_folder() / "profiles" / xxhash.xxh3_128_hexdigest(key.encode())


def load(entry: Path) -> bytes | None:
    try:
        content = entry.read_bytes()
    except OSError:
        return None
    if xxhash.xxh3_128_digest(content[_CHECKSUM_BYTES:]) != content[:_CHECKSUM_BYTES]:
        return None
    with contextlib.suppress(OSError):
        os.utime(entry)
    return content


def unpack(content: bytes) -> Built:
    body = io.BytesIO(pa.input_stream(pa.py_buffer(content[_CHECKSUM_BYTES:]), "zstd").read())
    facts, layout = json.loads(body.readline())
    leaves = [np.frombuffer(body.read(size), dtype).reshape(shape) for dtype, shape, size in layout]
    touched = len(Touches._fields)
    return Built(Facts(*facts), unflatten(leaves[touched:]), Touches(*leaves[:touched]))


def build_packed(trace: Trace, fidelity: Fidelity) -> bytes:
    built = build(trace, fidelity)
    leaves = [*built.touches, *flatten(built.arrays)]
    header = json.dumps([built.facts, [(leaf.dtype.str, leaf.shape, leaf.nbytes) for leaf in leaves]])
    body = pa.compress(b"".join([header.encode(), b"\n", *(leaf.tobytes() for leaf in leaves)]), "zstd", asbytes=True)
    return xxhash.xxh3_128_digest(body) + body


def save(entry: Path, content: bytes) -> None:
    with contextlib.suppress(OSError), atomic(entry) as scratch:
        scratch.write_bytes(content)


def trim() -> None:
    with contextlib.suppress(OSError):
        entries = [(entry.stat(), entry) for entry in (cache_folder() / "profiles").iterdir() if entry.is_file()]
        total = 0
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_mtime):
            total += status.st_size
            if total > MOST_BYTES:
                entry.unlink()


@cache
def _code_version() -> str:
    """A hash of the code that makes profiles, so that no entry outlives it."""
    package = Path(__file__).parents[1]
    sources = sorted([*package.glob("traces/**/*.py"), *package.glob("profiles/**/*.py")])
    return xxhash.xxh3_128_hexdigest(b"".join(source.read_bytes() for source in sources))
