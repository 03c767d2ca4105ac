"""Rows that tell of barriers travel among a reader's addresses, marked, until a chunk is made."""

from dataclasses import replace

import numpy as np

from jaxmodel.traces.arrays import to_batch, to_numpy
from jaxmodel.traces.schema import ADDRESSES, Chunk

MEETING = 1 << 62  # in the base of such a row


def moved_to_shared(chunk: Chunk, moved: np.ndarray) -> Chunk:
    """With some rows of `addresses`, unmarked, as its `shared_addresses`."""
    if not moved.any():
        return chunk
    step, base, pattern = map(to_numpy, chunk.addresses.columns)
    base = np.where(moved, base & MEETING - 1, base)
    rest, shared = (to_batch(ADDRESSES, step[rows], base[rows], pattern[rows]) for rows in (~moved, moved))
    return replace(chunk, addresses=rest, shared_addresses=shared)
