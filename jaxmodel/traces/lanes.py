"""Lane addresses as a base and a pattern."""

import numpy as np
import pyarrow as pa

from jaxmodel.traces.arrays import to_batch
from jaxmodel.traces.hashing import factorize
from jaxmodel.traces.schema import ADDRESSES, LANES, PATTERNS


def active(masks: np.ndarray) -> np.ndarray:
    """[n] masks as [n, 32] booleans."""
    octets = np.ascontiguousarray(masks, "<u4").view(np.uint8)
    return np.unpackbits(octets, bitorder="little").view(bool).reshape(-1, LANES)


def first_lanes(counts: np.ndarray) -> np.ndarray:
    """Masks with the lowest so many lanes on."""
    return ((1 << counts.astype(np.int64)) - 1).astype(np.uint32)


def pack(masks: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Patterns as the readers hold them: [n, 33], the offset of each lane and then the mask."""
    patterns = np.empty((len(masks), LANES + 1), np.int64)
    np.multiply(offsets, active(masks), out=patterns[:, :LANES])
    patterns[:, LANES] = masks
    return patterns


def split(masks: np.ndarray, addresses: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For [n, 32] lane addresses: the first active one, its row in the distinct patterns, and those patterns."""
    addresses = addresses.astype(np.int64, copy=False)
    base = addresses[np.arange(len(masks)), active(masks).argmax(axis=1)]
    patterns, pattern = factorize(pack(masks, addresses - base[:, None]))
    return base, pattern, patterns


def pattern_batch(patterns: np.ndarray) -> pa.RecordBatch:
    return to_batch(PATTERNS, patterns[:, LANES], patterns[:, :LANES])


def address_batches(
    steps: np.ndarray, masks: np.ndarray, addresses: np.ndarray
) -> tuple[pa.RecordBatch, pa.RecordBatch]:
    """A chunk's `addresses` and `patterns`, from [n] ascending steps, their masks and [n, 32] lane addresses.

    Inactive lanes may hold anything, and steps with no active lane are left out.
    """
    if not masks.all():
        steps, addresses, masks = steps[masks != 0], addresses[masks != 0], masks[masks != 0]
    base, pattern, patterns = split(masks, addresses)
    return to_batch(ADDRESSES, steps, base, pattern), pattern_batch(patterns)
