"""PinSage's neighbourhoods: the nodes that short random walks visit most, weighted by their visits."""

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.blocks import Block
from sage.core.job import Walks
from sage.core.ragged import offsets_of
from sage.core.threads import parallel_ranges
from sage.kernels.walks import most_visited, walk
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.sampling.neighbours import NO_VALUES, WeightedNeighbours, cumulative_weights

_VISITS_A_PIECE = 1 << 15
_WALKERS = 256


class WalkNeighbours(WeightedNeighbours):
    """Walks follow edge weights, and count their visits to the nodes in `counted`."""

    def __init__(self, adjacency: Adjacency, keys: np.ndarray, walks: Walks, counted: range) -> None:
        super().__init__(adjacency, keys)
        self.walks, self.counted = walks, counted

    def hop(
        self,
        nodes: np.ndarray,
        fanout: int,
        seed: int,
        hidden: Hidden = NOTHING_HIDDEN,
        before: np.ndarray | None = None,
    ) -> Block:
        return self._top(self._graph, nodes, nodes, self.keys[nodes], fanout, seed, hidden, before)

    def hop_from(self, lists: Adjacency, nodes: np.ndarray, keys: np.ndarray, fanout: int, seed: int) -> Block:
        """As `hop`, for nodes that have these lists in place of stored ones."""
        first_step = (
            lists.indptr,
            lists.indices.astype(self.adjacency.indices.dtype),
            cumulative_weights(lists),
        )
        rows = np.arange(len(nodes), dtype=nodes.dtype)
        return self._top(first_step, rows, nodes, keys, fanout, seed, NOTHING_HIDDEN, None)

    @property
    def _graph(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.adjacency.indptr, self.adjacency.indices, self.cumulative

    def _top(
        self,
        first_step: tuple[np.ndarray, np.ndarray, np.ndarray],
        first_rows: np.ndarray,
        nodes: np.ndarray,
        keys: np.ndarray,
        fanout: int,
        seed: int,
        hidden: Hidden,
        before: np.ndarray | None,
    ) -> Block:
        walks, graph, kind = self.walks, self._graph, self.adjacency.indices.dtype
        most = walks.count * walks.length
        shape = (len(nodes), min(fanout, most))
        top, counts = np.empty(shape, kind), np.empty(shape, np.float32)
        times = NO_VALUES if before is None else self.adjacency.times
        rule = ((self.counted.start, self.counted.stop), float(walks.restart), seed)

        def fill(start: int, stop: int) -> None:
            visits = np.full((stop - start, walks.count, walks.length), -1, kind)
            origins = (keys[start:stop], NO_VALUES if before is None else before[start:stop])
            state = np.empty((5, max(_WALKERS, walks.count)), np.int64)
            walk(graph, first_step, first_rows[start:stop], times, hidden.table, *origins, *rule, visits, state)
            scratch = np.zeros((5, 1 << (4 * most).bit_length()), kind)
            most_visited(visits.reshape(-1, most), nodes[start:stop], top[start:stop], counts[start:stop], scratch)

        parallel_ranges(fill, len(nodes), max(1, _VISITS_A_PIECE // most))
        found = top >= 0
        return Block(nodes, None, offsets_of(np.count_nonzero(found, axis=1)), top[found], weights=counts[found])
