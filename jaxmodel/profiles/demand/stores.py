"""What stores send to L2, once L1 has joined those that follow each other to one line."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.constants import SMALLEST_JOINED_STORE, STORE_BUFFER_LINES
from jaxmodel.profiles.isa.code import Code
from jaxmodel.profiles.isa.opcodes import is_store
from jaxmodel.profiles.schema import Stores

_WIDE = 16  # bytes a lane: such a store needs no byte mask, unless it leaves gaps


def stores_of(code: Code, counts: dict[str, NDArray], joined: dict[str, NDArray]) -> Stores:
    """`counts` are those of the requests, and `joined` those of a warp's requests between two waits, by row of `code`.

    Stores are joined unless they are of less than a word, or each has more lines than L1's buffer holds.
    """
    apart = (counts["lines"] > STORE_BUFFER_LINES * counts["pieces"]) | (code.width < SMALLEST_JOINED_STORE)
    names = "lines", "sectors", "partial_lines", "partial_sectors"
    sent = np.where(apart, [counts[name] for name in names], [joined[name] for name in names]) * is_store(code.access)
    lines, sectors, partial_lines, partial_sectors = sent
    masked = np.where(code.width < _WIDE, lines, partial_lines)
    return Stores(sectors.sum(), masked.sum(), partial_lines.sum(), partial_sectors.sum())
