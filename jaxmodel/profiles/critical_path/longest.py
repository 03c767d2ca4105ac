"""Longest paths through a graph of delays."""

import numpy as np
from numpy.typing import NDArray

from jaxmodel.profiles.arrays import follow, run_starts, stable_order, take
from jaxmodel.profiles.critical_path.dependences import Edges


def delays_of(edges: Edges, costs: NDArray) -> NDArray:
    return costs[edges.cost] + costs[edges.extra] * edges.amount


class Graph:
    """`order` lists the nodes so that every edge leads forward. All paths start at its first and end at its last.

    Charging every edge `most x the places that it spans - its delay` makes the longest path the shortest one, with
    positive weights, since all paths to a node span the same places in all.
    """

    def __init__(self, edges: Edges, order: NDArray) -> None:
        self._size = len(order)
        self._rank = np.empty(self._size, np.int32)
        self._rank[order] = np.arange(self._size)
        self._edges = take(edges, stable_order(self._rank[edges.before]))
        self._before, self._after = self._rank[self._edges.before], self._rank[self._edges.after]
        self._rows = np.searchsorted(self._before, np.arange(self._size + 1)).astype(np.int32)

    def times(self, costs: NDArray) -> NDArray:
        """The earliest time of each node."""
        return self._search(delays_of(self._edges, costs))[0][self._rank]

    def longest_path(self, costs: NDArray) -> Edges:
        before, delays = self._before, delays_of(self._edges, costs)
        nodes = follow(np.maximum(self._search(delays)[1], 0), self._size - 1)
        successor = np.full(self._size, -1)
        successor[nodes[1:]] = nodes[:-1]
        # Two instructions can be joined by several edges: the slowest is the one on the path.
        taken = np.flatnonzero(successor[before] == self._after)
        taken = taken[stable_order(before[taken].astype(np.int64) << 24 | (16 * delays[taken]).astype(np.int64))]
        return take(self._edges, taken[run_starts(before[taken][::-1])[::-1]])

    def _search(self, delays: NDArray) -> tuple[NDArray, NDArray]:
        """The time and the predecessor of each place."""
        from scipy.sparse import csgraph, csr_array  # slow to import, and a cached profile never needs it

        most = delays.max(initial=0) + 1
        graph = csr_array((most * (self._after - self._before) - delays, self._after, self._rows), (self._size,) * 2)
        distances, previous = csgraph.dijkstra(graph, indices=0, return_predecessors=True)
        return most * np.arange(self._size) - distances, previous


def levels(edges: Edges, size: int) -> NDArray:
    """A number for each node, which no edge lowers. Only nodes on a cycle share theirs.

    A search for strong components finishes each after all that it leads to, and SciPy numbers them as they finish.
    """
    from scipy.sparse import csgraph, csr_array

    graph = csr_array((np.ones(len(edges.before)), (edges.before, edges.after)), (size, size))
    return -csgraph.connected_components(graph, connection="strong")[1]
