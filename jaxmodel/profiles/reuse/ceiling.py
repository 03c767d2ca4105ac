"""A sample that is scaled up must not seem to touch more memory than its launch has."""

import numpy as np

from jaxmodel.profiles.demand.coalescing import LINE, SECTOR
from jaxmodel.profiles.reuse.stack import to_bins
from jaxmodel.profiles.schema import BINS, L2_FIELDS, Reuse

_FETCHED = [L2_FIELDS.index(name) for name in ("own_fetched", "other_fetched")]
_IS_DIRTIED = np.array(L2_FIELDS) == "dirtied"


def within(reuse: Reuse, memory_bytes: int) -> Reuse:
    """An L2 that holds all of memory fetches each sector at most once, and dirties it at most once."""
    holds_all = np.arange(BINS) >= to_bins(np.array(memory_bytes / LINE))

    def share(sectors: np.ndarray) -> np.ndarray:
        return np.where(holds_all, np.minimum(memory_bytes / SECTOR / np.maximum(sectors, 1), 1), 1)[..., None]

    reads, writes = share(reuse.l2[..., _FETCHED].sum(axis=-1)), share(reuse.l2[..., _IS_DIRTIED].sum(axis=-1))
    return reuse._replace(
        l2=reuse.l2 * np.where(_IS_DIRTIED, writes, reads),
        waits=reuse.waits * reads[:, :1],  # the anchors of blocks in flight are those of SMs
        footprint=reuse.footprint * min(memory_bytes / max(reuse.footprint[0], 1), 1),
    )
