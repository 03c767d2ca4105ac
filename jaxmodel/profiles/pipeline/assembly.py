"""Packed profiles into the arrays of one `Profile`, with what each launch finds in a warm L2."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import zstandard
from numpy.typing import NDArray

from jaxmodel.disk_cache import key_of
from jaxmodel.profiles import cache as store
from jaxmodel.profiles.pipeline.workers import Job
from jaxmodel.profiles.profile import Kernel, Profile
from jaxmodel.profiles.reuse.warm import NO_TOUCHES, WarmL2
from jaxmodel.profiles.schema import BINS, CARRIED_FIELDS, flatten, zeros

_SETTLING_REPEATS = 3  # after so many equal launches in a row, the next finds and leaves L2 just as the last did
_WORTH_KEEPING = 50  # launches, from which their warm L2 is kept in the cache
_BATCH = 64  # rows that are dealt out to the arrays together
_WARM_TABLES = 2, BINS, 1 + len(CARRIED_FIELDS)


def assemble(launches: list[Job], packed: list[bytes | None], warm: bool) -> Profile:
    """A launch that was not chosen may lack its profile."""
    chosen = [(job.trace, content) for job, content in zip(launches, packed, strict=True) if job.chosen and content]
    arrays, rows = zeros(len(chosen)), np.empty((min(_BATCH, len(chosen)), store.ROW_EDGES[-1]), np.float32)
    leaves, kernels, last = [leaf.reshape(len(chosen), -1) for leaf in flatten(arrays)], [], None
    for first in range(0, len(chosen), _BATCH):
        batch = chosen[first : first + _BATCH]
        for index, (trace, content) in enumerate(batch):
            if content is not last:
                last, found = content, store.unpack(content)
            rows[index] = found.row
            kernels.append(Kernel(trace.source, trace.launch, *found.facts))
        for leaf, (start, end) in zip(leaves, pairwise(store.ROW_EDGES), strict=True):
            leaf[first : first + _BATCH] = rows[: len(batch), start:end]
    reuse = arrays.reuse
    if warm:
        tables = _kept_warm_tables(launches, packed)
        reuse.warm[:], reuse.carried[:], reuse.uncopied[:] = tables[:, 0, :, 0], tables[:, 0, :, 1:], tables[:, 1]
    else:
        reuse.carried[..., CARRIED_FIELDS.index("left")] = reuse.left_dirty
        reuse.uncopied[..., 0], reuse.uncopied[..., 1:] = reuse.warm, reuse.carried
    return Profile(arrays, tuple(kernels))


def _kept_warm_tables(launches: list[Job], packed: list[bytes | None]) -> NDArray:
    follows = [False, *(job.trace.follows(previous.trace) for previous, job in pairwise(launches))]
    key = key_of(store.code_version(), follows, [(job.trace.copies, job.chosen) for job in launches], *packed)
    if len(launches) >= _WORTH_KEEPING and (kept := store.PROFILES.load(key)):
        return np.frombuffer(zstandard.decompress(kept), np.float32).reshape(-1, *_WARM_TABLES)
    tables = np.fromiter(_warm_tables(launches, packed, follows), (np.float32, _WARM_TABLES))
    if len(launches) >= _WORTH_KEEPING:
        store.PROFILES.save(key, zstandard.compress(tables.data, 1))
    return tables


def _warm_tables(launches: list[Job], packed: list[bytes | None], follows: list[bool]) -> Iterator[list[NDArray]]:
    """For each chosen launch, `Reuse.warm` beside `Reuse.carried`; and the same if copies pass L2 by."""
    has_copies, repeats = any(job.trace.copies for job in launches), 0
    for index, (job, content) in enumerate(zip(launches, packed, strict=True)):
        repeats = repeats + 1 if follows[index] and content == packed[index - 1] and not job.trace.copies else 0
        if not repeats:
            touches = store.unpack(content).touches if content else NO_TOUCHES
        if not follows[index]:
            caches = [WarmL2() for _ in range(1 + has_copies)]
        if repeats < _SETTLING_REPEATS:
            for address, size in job.trace.copies:
                caches[0].copy(address, size)
            tables = [np.column_stack(cache.run(touches)) for cache in caches]
        if job.chosen:
            yield [tables[0], tables[-1]]
