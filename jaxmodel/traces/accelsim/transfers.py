"""The addresses of TMA instructions, which copy whole tiles.

The trace lists elements of any size. TMA moves aligned runs of 16 bytes, so a copy is kept as the runs that it
touches, 32 to a row, as if it were a series of `.128` accesses.
"""

import re
from functools import lru_cache

import numpy as np

from jaxmodel.traces import lanes, limits, opcodes
from jaxmodel.traces.meetings import MEETING
from jaxmodel.traces.schema import LANES, PHASE_SHIFT, REMOTE, UNKNOWN_PHASE
from jaxmodel.traces.spans import Spans

_FIELDS = re.compile(
    rb"\s*(?P<width>\d{1,9}) +(?:0x)?(?P<barrier>[0-9a-fA-F]{1,16}) +(?:0|1 +(?:0x)?(?P<blocks>[0-9a-fA-F]{1,8})) +"
    rb"(?P<bytes>\d{1,9}) +(?P<outside>\d{1,9}) +"
    rb"(?:3|4 +(?P<base>(?:0x)?0*[0-9a-fA-F]{1,15})) +(?P<count>\d{1,9})(?P<rest>\s[^NV]*)"
)

Rows = tuple[np.ndarray, np.ndarray, np.ndarray]  # as from lanes.split


def barrier_of(text: bytes) -> Rows:
    """The row that names a copy's mbarrier and the blocks that it goes to, from the same text as `transfers`."""
    match = _FIELDS.match(text)
    assert match
    barrier, blocks = int(match["barrier"], 16) & REMOTE - 1, int(match["blocks"] or b"1", 16)
    meeting = np.full((int(barrier > 0), LANES), MEETING | UNKNOWN_PHASE << PHASE_SHIFT | barrier)
    return lanes.split(np.full(len(meeting), blocks or 1, np.uint32), meeting)


def transfers(text: bytes) -> Rows:
    """The rows of one copy, from its line's text from the width on."""
    if not (match := _FIELDS.match(text)):
        raise ValueError("the fields of this TMA instruction are garbled")
    width, total, outside, count = (int(match[name]) for name in ("width", "bytes", "outside", "count"))
    size = width or max(total // max(count, 1), 1)
    if count * size > limits.TRANSFER_BYTES:
        raise ValueError(f"this copy is over {limits.TRANSFER_BYTES:,} bytes, which is the limit")
    if outside and outside >= count * size:
        count = 0
    if match["base"] is None:
        # The count includes elements outside the tensor, whose addresses are not listed.
        words = _words(match["rest"])
        listed = match["rest"].count(b" 0x")
        return _rows(_numbers(words, min(count, listed) if outside else count), size)
    start = int(match["base"], 16)
    base, pattern, patterns = _relative_rows(match["rest"], start % opcodes.BULK_BYTES, count, size, outside > 0)
    return base + (start - start % opcodes.BULK_BYTES), pattern, patterns


@lru_cache(maxsize=16)  # every tile of a tensor has the same deltas
def _relative_rows(deltas: bytes, start: int, count: int, size: int, clipped: bool) -> Rows:
    words = _words(deltas)
    if clipped:
        count = min(count, max(len(words) - 1, 1))  # two immediates follow the deltas
    return _rows(np.cumsum([start, *_numbers(words, max(count - 1, 0))])[:count], size)


def _words(text: bytes) -> Spans:
    return Spans.lines(text).words().all


def _numbers(words: Spans, count: int) -> np.ndarray:
    if len(words) < count:
        raise ValueError("the line has too few fields")
    return words[:count].integers("an address")


def _rows(addresses: np.ndarray, size: int) -> Rows:
    unit = opcodes.BULK_BYTES
    offsets = np.minimum(np.arange(0, size + unit - 1, unit), size - 1)
    runs = np.unique((addresses[:, None] + offsets) // unit) * unit
    counts = np.minimum(len(runs) - np.arange(0, len(runs), LANES), LANES)
    padded = np.pad(runs, (0, -len(runs) % LANES)).reshape(-1, LANES)
    return lanes.split(lanes.first_lanes(counts), padded)
