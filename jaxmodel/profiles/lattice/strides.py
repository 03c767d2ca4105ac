"""Whether the blocks of a small sample touch the same addresses, but for a shift that is linear in their index."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import column, run_starts
from jaxmodel.traces.arrays import bounds, to_numpy
from jaxmodel.traces.hashing import GOLDEN, factorize
from jaxmodel.traces.schema import LANES, Chunk, Launch, Space, Trace

MOST_BLOCKS = 64  # a larger sample shows its reuse by itself
EXPLAINED = 0.99  # of the global requests, which must follow their strides to the byte
_LANE_HASHES = (np.arange(1, LANES + 1, dtype=np.uint64) ** np.uint64(5) * GOLDEN).view(np.int64)


class Lattice(NamedTuple):
    """Block b touches the template's addresses + strides @ (coordinates of b - those of the template)."""

    template: int  # its place among the traced blocks
    origin: NDArray  # [3] its coordinates
    strides: NDArray  # [rows of code, 3] bytes


class _Requests(NamedTuple):
    block: NDArray  # its place among the traced blocks
    site: NDArray  # row of code << 6 | warp
    base: NDArray
    pattern: NDArray  # a hash of the active lanes and their offsets


def coordinates(blocks: NDArray, launch: Launch) -> NDArray:
    """[blocks, 3] x, y and z."""
    return np.stack(np.unravel_index(blocks, launch.grid, order="F"), axis=-1)


def is_interior(places: NDArray, launch: Launch) -> NDArray:
    """Blocks on a grid's faces may clip or clamp their addresses. A side of under four blocks has no inside."""
    lengths = np.array(launch.grid)
    return ((lengths < 4) | (places > 0) & (places < lengths - 1)).all(axis=-1)


def fewest_blocks(launch: Launch) -> int:
    """The template, a block to find the stride along each side of the grid, and one to test them."""
    return 2 + sum(length > 1 for length in launch.grid)


def lattice_of(trace: Trace) -> Lattice | None:
    """None unless the trace is a small sample, and proves the strides of nearly all its requests."""
    if not trace.sampled or trace.launch.cluster > 1:
        return None
    blocks, parts, rows = np.zeros(0, np.int64), [], 0
    for chunk in trace.chunks():
        numbers = column(chunk.warps, "block")
        earlier, blocks = len(blocks), np.append(blocks, numbers[run_starts(numbers)])
        if len(blocks) > MOST_BLOCKS or _has_bulk_copies(chunk):
            return None
        parts.append(_global_requests(chunk, earlier))
        rows = chunk.code.num_rows
    places = coordinates(blocks, trace.launch)
    inside = np.flatnonzero(is_interior(places, trace.launch))
    if len(inside) < fewest_blocks(trace.launch):
        return None
    requests = _Requests(*map(np.concatenate, zip(*parts, strict=True)))
    by_size = np.argsort(np.bincount(requests.block, minlength=len(blocks))[inside], kind="stable")
    template = int(inside[by_size[len(inside) // 2]])
    strides = _strides(requests, places - places[template], inside, template, rows, fewest_blocks(trace.launch))
    return None if strides is None else Lattice(template, places[template], strides)


def _has_bulk_copies(chunk: Chunk) -> bool:
    return any(opcode.startswith(("UTMA", "UBLK")) for opcode in chunk.code["opcode"].unique().to_pylist())


def _global_requests(chunk: Chunk, earlier_blocks: int) -> _Requests:
    step, base, pattern = (column(chunk.addresses, name) for name in ("step", "base", "pattern"))
    row = column(chunk.steps, "code")[step]
    chosen = np.flatnonzero(column(chunk.code, "space")[row] == Space.GLOBAL)
    warp = np.searchsorted(bounds(column(chunk.warps, "steps")), step[chosen], "right") - 1
    block = earlier_blocks + np.cumsum(run_starts(column(chunk.warps, "block"))) - 1
    offsets = to_numpy(chunk.patterns.column("offsets").flatten()).reshape(-1, LANES)
    hashes = (offsets * _LANE_HASHES).sum(axis=1) + column(chunk.patterns, "mask")
    site = row[chosen].astype(np.int64) << 6 | column(chunk.warps, "warp")[warp] & 63
    return _Requests(block[warp], site, base[chosen], hashes[pattern[chosen]])


def _strides(
    requests: _Requests, steps: NDArray, inside: NDArray, template: int, rows: int, fewest: int
) -> NDArray | None:
    """Least squares for each instruction, over the warps that ran it as often as the template's, in the same patterns.

    `steps` holds each block's coordinates less the template's.
    """
    sites, site = factorize(requests.site)
    sums = np.zeros((3, len(steps) * len(sites)), np.int64)
    for total, values in zip(sums, (np.ones_like(site), requests.base, requests.pattern), strict=True):
        np.add.at(total, requests.block * len(sites) + site, values)
    count, base, pattern = sums.reshape(3, len(steps), -1)
    alike = ((count == count[template]) & (pattern == pattern[template]) & (count > 0))[inside]
    shift = ((base - base[template]) / np.maximum(count, 1))[inside] * alike
    used, row = factorize(sites >> 6)

    def by_row(values: NDArray) -> NDArray:
        total = np.zeros((len(used), *values.shape[1:]))
        np.add.at(total, row, values)
        return total

    steps = steps[inside].astype(float)
    seen = by_row(alike.T) > 0  # [rows, blocks]
    normal = by_row(np.einsum("bs,bi,bj->sij", alike, steps, steps))
    found = np.round(np.einsum("rij,rj->ri", np.linalg.pinv(normal), by_row(np.einsum("bs,bi->si", shift, steps))))
    errors = by_row((alike & (np.einsum("bi,si->bs", steps, found[row]) != shift)).sum(axis=0))
    proven = (errors == 0) & (np.linalg.matrix_rank(normal) == fewest - 2) & (seen.sum(axis=1) >= fewest)
    if (count * (count[template] > 0))[inside][:, proven[row]].sum() < EXPLAINED * count[inside].sum():
        return None
    strides = np.zeros((rows, 3), np.int64)
    strides[used] = found
    return strides
