"""Longest paths through a graph of delays."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.native.loops import native
from jaxmodel.profiles.arrays import take
from jaxmodel.profiles.critical_path.dependences import Edges
from jaxmodel.traces.arrays import stable_order

_TIE = 1e-4  # cycles


def delays_of(edges: Edges, costs: NDArray) -> NDArray:
    return costs[edges.cost] + costs[edges.extra] * edges.amount


class Graph:
    """`order` lists the nodes so that every edge leads forward. All paths start at its first and end at its last."""

    def __init__(self, edges: Edges, order: NDArray) -> None:
        self._rank = np.empty(len(order), np.int32)
        self._rank[order] = np.arange(len(order))
        self._edges = take(edges, stable_order(self._rank[edges.before]))
        self._before, self._after = self._rank[self._edges.before], self._rank[self._edges.after]

    def times(self, costs: NDArray) -> NDArray:
        """The earliest time of each node."""
        return self._search(costs)[0][self._rank]

    def longest_path(self, costs: NDArray) -> Edges:
        return take(self._edges, self._search(costs)[2])

    def binding(self, costs: NDArray) -> Edges:
        """The edge that holds back each node but the first, in their order."""
        return take(self._edges, self._search(costs)[1][1:])

    def _search(self, costs: NDArray) -> tuple[NDArray, NDArray, NDArray]:
        times, binding, path = np.zeros(len(self._rank)), *np.full((2, len(self._rank)), -1)
        first = _search(self._before, self._after, delays_of(self._edges, costs), times, binding, path)
        return times, binding, path[first:]


@native
def _search(before: NDArray, after: NDArray, delays: NDArray, times: NDArray, binding: NDArray, path: NDArray) -> int:
    """The edges ascend by `before`. Of equally late ones, the last from the earliest node binds.

    The longest path ends with `path`, from the place that is returned.
    """
    for edge in range(len(before)):
        node, time = after[edge], times[before[edge]] + delays[edge]
        is_later = binding[node] < 0 or time > times[node] + _TIE
        if node > before[edge] and (is_later or (time > times[node] - _TIE and before[binding[node]] == before[edge])):
            times[node], binding[node] = time, edge
    first, node = len(path), len(path) - 1
    while binding[node] >= 0:
        first -= 1
        path[first], node = binding[node], before[binding[node]]
    return first


def levels(edges: Edges, size: int) -> NDArray:
    """A number for each node, which no edge lowers. Only nodes on a cycle share theirs.

    A search for strong components finishes each after all that it leads to, and SciPy numbers them as they finish.
    """
    from scipy.sparse import csgraph, csr_array

    graph = csr_array((np.ones(len(edges.before)), (edges.before, edges.after)), (size, size))
    return -csgraph.connected_components(graph, connection="strong")[1]
