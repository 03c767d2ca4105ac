"""A trace's profile, by the cheapest way that suits its size."""

from collections import OrderedDict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import chain

import pyarrow as pa

from jaxmodel.profiles.lattice.strides import lattice_of
from jaxmodel.profiles.packed import Built
from jaxmodel.profiles.pipeline.chunk_pass import one_pass
from jaxmodel.profiles.pipeline.repeats import relocate
from jaxmodel.profiles.reuse.anchors import Fidelity
from jaxmodel.traces.arrays import to_batch
from jaxmodel.traces.rows import Instruction, code_batch
from jaxmodel.traces.schema import ADDRESSES, PATTERNS, STEPS, WARPS, Chunk, Trace

_SMALL_STEPS, _MOST_RECENT = 50_000, 1024  # kernels whose profiles a process keeps for their repeats
_recent: OrderedDict[tuple, Built] = OrderedDict()


def build(trace: Trace, fidelity: Fidelity) -> Built:
    chunks = (chunk for chunk in trace.chunks() if chunk.steps.num_rows)
    first = next(chunks, None)
    if first is None:
        built = one_pass(trace, fidelity, [_bare_exit()])
        return built._replace(facts=built.facts._replace(warp_instructions=0, sampled=1.0, silent_warps=1.0))
    if lattice := lattice_of(trace):
        return one_pass(trace, fidelity, chain([first], chunks), lattice)
    if first.steps.num_rows > _SMALL_STEPS:
        return one_pass(trace, fidelity, chain([first], _read_ahead(chunks)))
    if second := next(chunks, None):
        return one_pass(trace, fidelity, chain([first, second], chunks))
    if trace.host_ranges:  # where its arrays lie does matter
        return one_pass(trace, fidelity, [first])
    moved = relocate(first)
    key = moved.digest(), replace(trace.launch, id=0, name=""), trace.sampled, trace.memory_bytes, fidelity
    built = _recent.get(key) or one_pass(trace, fidelity, [moved.chunk])
    _recent[key] = built
    if len(_recent) > _MOST_RECENT:
        _recent.popitem(last=False)
    return built._replace(touches=built.touches._replace(line=moved.real(built.touches.line)))


def _read_ahead(chunks: Iterator[Chunk]) -> Iterator[Chunk]:
    """Reading and profiling both spend their time outside Python's lock, so one long trace can use two cores."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, chunks, None)
        while chunk := coming.result():
            coming = reader.submit(next, chunks, None)
            yield chunk
        reader.submit(pa.default_memory_pool().release_unused)  # or hundreds of megabytes would stay with the process


def _bare_exit() -> Chunk:
    """A kernel with no instruction at all still costs its launch."""
    code = code_batch([Instruction(0, "EXIT")])
    tables = to_batch(WARPS, [0], [0], [1]), to_batch(STEPS, [0], [0]), to_batch(ADDRESSES, [], [], [])
    return Chunk(code, *tables, to_batch(PATTERNS, [], []))
