"""The three ways in which a line gives its lanes' addresses."""

import binascii
from contextlib import suppress

import numpy as np

from jaxmodel.traces import lanes
from jaxmodel.traces.accelsim.instruction import LISTED, STRIDED
from jaxmodel.traces.arrays import factorize
from jaxmodel.traces.schema import LANES
from jaxmodel.traces.spans import SPACE, Spans

_PADDED = np.dtype([("space", "u1"), ("0x", "<u2"), ("digits", "V16")])  # " 0x%016lx"


def parse_addresses(texts: Spans, mode: np.ndarray, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The base and pattern of each access, and the patterns, from the text that starts with its first address."""
    if (texts.start == texts.end).any():
        raise ValueError("the addresses are missing")
    first = texts.word(0)
    base = first.integers("an address").copy()
    pattern = np.empty(len(base), np.int32)
    patterns = [np.zeros((0, LANES + 1), np.int64)]
    for kind in np.flatnonzero(np.bincount(mode)):
        rows = np.flatnonzero(mode == kind)
        tails = Spans(texts.data, first.end[rows], texts.end[rows])
        if kind == LISTED:
            found, which = factorize(_listed(tails, mask[rows], base[rows]))
        else:
            tails, tail = tails.distinct()
            pairs, which = factorize(tail << LANES | mask[rows])
            parse = _strided if kind == STRIDED else _deltas
            found = parse(tails.gather(pairs >> LANES), pairs.astype(np.uint32))
        pattern[rows] = which + sum(map(len, patterns))
        patterns.append(found)
    return base, pattern, np.concatenate(patterns)


def _strided(tails: Spans, masks: np.ndarray) -> np.ndarray:
    strides = tails.word(0).integers("the stride")
    return lanes.pack(masks, strides[:, None] * (lanes.active(masks).cumsum(axis=1) - 1))


def _deltas(tails: Spans, masks: np.ndarray) -> np.ndarray:
    deltas = np.zeros((len(masks), LANES), np.int64)
    deltas[lanes.active(masks & masks - 1)] = tails.words().leading(_later(masks)).integers("an address delta")
    return lanes.pack(masks, deltas.cumsum(axis=1))


def _listed(tails: Spans, masks: np.ndarray, base: np.ndarray) -> np.ndarray:
    addresses = np.repeat(base, LANES).reshape(-1, LANES)
    addresses[lanes.active(masks & masks - 1)] = _hexadecimal(tails, _later(masks))
    return lanes.pack(masks, addresses - base[:, None])


def _later(masks: np.ndarray) -> np.ndarray:
    """How many active lanes follow the first."""
    return np.bitwise_count(masks).astype(np.int64) - 1


def _hexadecimal(tails: Spans, counts: np.ndarray) -> np.ndarray:
    """The first so many addresses of each tail. The tracer pads them to one width, which spares looking for words."""
    slots = tails.window(tails.start, LANES * _PADDED.itemsize).view(_PADDED)
    used, spaced = np.arange(LANES) < counts[:, None], slots["space"] <= SPACE
    padded = (spaced & (slots["0x"] == int.from_bytes(b"0x", "little"))) | ~used
    inside = tails.start + counts * _PADDED.itemsize < tails.end
    if padded.all() and inside.all() and spaced[np.arange(len(counts)), counts].all():
        with suppress(binascii.Error):
            return np.frombuffer(binascii.unhexlify(np.ascontiguousarray(slots["digits"])[used].tobytes()), ">i8")
    return tails.words().leading(counts).integers("an address")
