"""Unrolling the primitives that index an array by numbers of the computation, as XLA defines them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from jax.lax import GatherDimensionNumbers, GatherScatterMode

from jaxmodel.compiled.scalars import Graph, Node
from jaxmodel.native.values import BOOL, I32


class CannotUnrollError(Exception):
    pass


def gather(
    graph: Graph,
    x: np.ndarray,
    indices: np.ndarray,
    dimension_numbers: GatherDimensionNumbers,
    slice_sizes: Sequence[int],
    mode: GatherScatterMode,
    fill_value: Any,
    **_: Any,
) -> np.ndarray:
    numbers, slices = dimension_numbers, []
    for starts in _starts(graph, indices, x.ndim, numbers.start_index_map, numbers[3:]):
        items = dynamic_slice(graph, x, *starts, slice_sizes=slice_sizes).ravel().tolist()
        if mode == GatherScatterMode.FILL_OR_DROP:
            fits = _fits(graph, starts, np.subtract(x.shape, slice_sizes))
            items = [graph.apply("where", fits, item, graph.like(item, fill_value)) for item in items]
        slices.append(items)
    window = np.delete(slice_sizes, [*numbers.collapsed_slice_dims, *numbers.operand_batching_dims])
    gathered = np.array(slices, int).reshape([*indices.shape[:-1], *window])
    return np.moveaxis(gathered, range(-len(window), 0), numbers.offset_dims)


def dynamic_slice(graph: Graph, x: np.ndarray, *starts: Any, slice_sizes: Sequence[int]) -> np.ndarray:
    """A slice that would stick out is moved inside, so the native code never reads beyond a table."""
    if not x.size:
        raise CannotUnrollError
    first = zero = graph.constant(0, I32)
    for start, length, size in zip(map(int, starts), x.shape, slice_sizes, strict=True):
        inside = graph.apply("clip", start, graph.like(start, 0), graph.like(start, length - size))
        first = graph.apply("mul", first, graph.constant(length, I32))
        first = graph.apply("add", first, graph.convert(inside, I32) if size < length else zero)
    offsets = np.ravel_multi_index(tuple(np.indices(slice_sizes)), x.shape)
    if first in graph.values:
        return x.ravel()[graph.values[first] + offsets]
    table = _table(graph, x.ravel())
    dtype = graph.nodes[table].dtype
    items = [graph.add(Node("look up", dtype, (table, first), offset)) for offset in offsets.ravel().tolist()]
    return np.reshape(items, slice_sizes)


def scatter_add(
    graph: Graph, x: np.ndarray, indices: np.ndarray, updates: np.ndarray, dimension_numbers: Any, **options: Any
) -> np.ndarray:
    """Only at places that are constant and in bounds, as the slope of a `gather` with such indices is."""
    numbers, summed = dimension_numbers, x.copy()
    windows = np.moveaxis(updates, numbers.update_window_dims, range(-len(numbers.update_window_dims), 0))
    shape = windows.shape[indices.ndim - 1 :]
    single = [*numbers.inserted_window_dims, *numbers.operand_batching_dims]
    every_start = _starts(graph, indices, x.ndim, numbers.scatter_dims_to_operand_dims, numbers[3:])
    for starts, window in zip(every_start, windows.reshape(-1, *shape), strict=True):
        window = np.expand_dims(window, single)
        if not graph.values.get(_fits(graph, starts, np.subtract(x.shape, window.shape))):
            raise CannotUnrollError
        for within, update in np.ndenumerate(window):
            place = tuple(graph.values[start] + offset for start, offset in zip(starts, within, strict=True))
            summed[place] = graph.apply("add", int(summed[place]), int(update))
    return summed


def _starts(graph: Graph, indices: np.ndarray, axes: int, indexed: Sequence[int], batched: Any) -> Iterator[list[int]]:
    """For each vector of indices, where its slice starts along each axis. `batched` pairs the array's axes with
    those of `indices` that run along with them."""
    zero = graph.constant(0, I32)
    for place in np.ndindex(indices.shape[:-1]):
        starts = dict(zip(indexed, indices[place].tolist(), strict=True))
        starts |= {axis: graph.constant(place[own], I32) for axis, own in zip(*batched, strict=True)}
        yield [starts.get(axis, zero) for axis in range(axes)]


def _fits(graph: Graph, starts: list[int], highest: np.ndarray) -> int:
    fits = graph.constant(True, BOOL)
    for start, high in zip(starts, highest, strict=True):
        inside = graph.apply("clip", start, graph.like(start, 0), graph.like(start, high))
        fits = graph.apply("and", fits, graph.apply("eq", start, inside))
    return fits


def _table(graph: Graph, items: np.ndarray) -> int:
    """A whole argument is read where it lies."""
    first = graph.nodes[items[0]]
    if first.dtype == BOOL:
        raise CannotUnrollError
    if first.operation == "input" and np.array_equal(items, items[0] + np.arange(len(items))):
        number = first.detail[0]
        if graph.nodes[items[-1]][::3] == ("input", (number, len(items) - 1)):
            return graph.add(Node("argument", first.dtype, (), number))
    return graph.add(Node("table", first.dtype, tuple(items.tolist())))
