"""Reading the profile's capacity tables: at a cache's size, and between the anchors of concurrency."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxmodel.model.smooth import Number, between, clamp, greater, interpolate, ratio
from jaxmodel.profiles.demand.coalescing import LINE
from jaxmodel.profiles.schema import ANCHORS, BINS, BINS_AN_OCTAVE, LINE_SIZES, Reuse


class Anchors(NamedTuple):
    """The tables to blend, as rows of the profile's tables with their leading axes joined."""

    rows: Array | np.ndarray
    weights: Array | np.ndarray


ONLY_TABLE = Anchors(np.zeros(1, np.int32), np.ones(1, np.float32))


class Capacity(NamedTuple):
    lines: Array  # of 128 bytes
    blur: Array  # octaves by which some sets evict early, and others late


def around_placement(reuse: Reuse, sms: Array, resident: Array) -> Anchors:
    """The four anchors around this many SMs, each with this many resident blocks."""
    (row, along_sms), (column, along_resident) = between(sms, reuse.sms), between(resident, reuse.resident)
    weights = jnp.outer(jnp.stack([1 - along_sms, along_sms]), jnp.stack([1 - along_resident, along_resident]))
    return Anchors(row * ANCHORS + column + np.array([0, 1, ANCHORS, ANCHORS + 1]), weights.ravel())


def capacity(reuse: Reuse, size: Number, line: Number, ways: Number, scatter: Number) -> Capacity:
    """A cache as the profile knows it. Another line size holds more or less by how fully the kernel uses such lines.

    lines = size / 128 x footprint in 128-byte lines / footprint in its own lines
    blur = scatter / sqrt(ways)   [octaves]

    Args:
        reuse: The kernel's footprints.
        size, line: The cache and its lines, in bytes.
        ways: Its associativity.
        scatter: How unevenly its sets would fill with one way, in octaves of capacity.
    """
    occupied = interpolate(line, jnp.array(LINE_SIZES), reuse.footprint)
    lines = size / LINE * ratio(reuse.footprint[LINE_SIZES.index(LINE)], occupied, 1.0)
    return Capacity(lines, scatter / jnp.sqrt(ways))


def at_capacity(tables: Array, anchors: Anchors, cache: Capacity) -> Array:
    """[fields] the tables' mean at lines x 2^(-blur, 0, +blur), which stand for unevenly filled sets (equation 2)."""
    octaves = jnp.log2(greater(cache.lines, 1)) + cache.blur * np.array([-1, 0, 1])
    position = clamp(BINS_AN_OCTAVE * octaves, 0, BINS - 1)
    index = jnp.minimum(jnp.floor(position), BINS - 2)
    cells = anchors.rows[:, None] * BINS + jnp.concatenate([index, index + 1]).astype(int)
    weights = anchors.weights[:, None] * jnp.concatenate([index + 1 - position, position - index]) / 3
    return _blend(tables, cells.ravel(), weights.ravel())


def unbounded(tables: Array, anchors: Anchors) -> Array:
    """[fields] what misses in any cache: first touches."""
    return _blend(tables, anchors.rows * BINS + BINS - 1, anchors.weights)


def _blend(tables: Array, cells: Array | np.ndarray, weights: Array | np.ndarray) -> Array:
    flat = jnp.reshape(tables, (-1, tables.shape[-1]))
    return (weights[:, None] * flat.at[cells].get(mode="promise_in_bounds", wrap_negative_indices=False)).sum(axis=0)
