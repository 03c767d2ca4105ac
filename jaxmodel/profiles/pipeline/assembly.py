"""Packed profiles into one `Profile`, with what each launch finds in a warm L2."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import zstandard
from numpy.typing import NDArray

from jaxmodel.disk_cache import key_of
from jaxmodel.profiles import cache as store
from jaxmodel.profiles.packed import PackedArrays, facts_of, touches_of
from jaxmodel.profiles.pipeline.workers import Job
from jaxmodel.profiles.profile import Kernel, Profile
from jaxmodel.profiles.reuse.warm import NO_TOUCHES, WarmL2
from jaxmodel.profiles.schema import BINS, CARRIED_FIELDS

_SETTLING_REPEATS = 3  # after so many equal launches in a row, the next finds and leaves L2 just as the last did
_WORTH_KEEPING = 50  # launches, from which their warm L2 is kept in the cache
_WARM_TABLES = 2, BINS, 1 + len(CARRIED_FIELDS)


def assemble(launches: list[Job], packed: list[bytes | None], warm: bool) -> Profile:
    """A launch that was not chosen may lack its profile."""
    chosen = [(job.trace, content) for job, content in zip(launches, packed, strict=True) if job.chosen and content]
    kernels = tuple(Kernel(trace.source, trace.launch, *facts_of(content), content) for trace, content in chosen)
    warm_l2 = _kept_warm_tables(launches, packed) if warm else None
    return Profile(PackedArrays([content for _, content in chosen], warm_l2), kernels)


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
            touches = touches_of(content) if content else NO_TOUCHES
        if not follows[index]:
            caches = [WarmL2() for _ in range(1 + has_copies)]
        if repeats < _SETTLING_REPEATS:
            for address, size in job.trace.copies:
                caches[0].copy(address, size)
            tables = [np.column_stack(cache.run(touches)) for cache in caches]
        if job.chosen:
            yield [tables[0], tables[-1]]
