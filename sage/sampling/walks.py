"""PinSage's neighbourhoods: the nodes that short random walks visit most, weighted by their visits."""

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.blocks import Block
from sage.core.hosts import Host
from sage.core.sections import Walks
from sage.core.threads import parallel_ranges
from sage.kernels import walks as kernels
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.sampling.neighbours import NO_VALUES, Neighbours, WeightedNeighbours, cumulative_weights
from sage.sampling.owners import own_sampler
from sage.store.sharded import ShardedAdjacency

_VISITS_A_PIECE, _VISITS_A_REQUEST = 1 << 15, 1 << 20
_WALKERS = 2000
Lists = tuple[np.ndarray, np.ndarray, np.ndarray]


def _lists_of(sampler: Neighbours) -> Lists:
    return sampler.adjacency.indptr, sampler.adjacency.indices, sampler.cumulative


def _step_here(
    host: Host, key: str, nodes: np.ndarray, streams: np.ndarray, before: np.ndarray | None, hidden: Hidden, step: int
) -> np.ndarray:
    """The node that each walker reaches, or -1."""
    sampler, state = own_sampler(host, key, WeightedNeighbours), kernels.walker_state(len(nodes))
    state[kernels.AT], state[kernels.STREAM], state[kernels.ORIGIN] = nodes, streams, np.arange(len(nodes))
    times, before = (NO_VALUES, NO_VALUES) if before is None else (sampler.adjacency.times, before)
    kernels.choose_edges(_lists_of(sampler), times, hidden.table, before, step, len(nodes), state)
    reached, moved = np.full(len(nodes), -1, sampler.adjacency.indices.dtype), state[kernels.EDGE] >= 0
    reached[moved] = sampler.adjacency.indices[state[kernels.EDGE, moved]]
    return reached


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
        return self._top(None, nodes, self.keys[nodes], fanout, seed, hidden, before)

    def hop_from(self, lists: Adjacency, nodes: np.ndarray, keys: np.ndarray, fanout: int, seed: int) -> Block:
        """As `hop`, for nodes that have these lists in place of stored ones."""
        indices = lists.indices.astype(self.adjacency.indices.dtype, copy=False)
        first_step = (lists.indptr, indices, cumulative_weights(lists))
        return self._top(first_step, nodes, keys, fanout, seed, NOTHING_HIDDEN, None)

    def _walk_at_owners(
        self,
        first_step: Lists | None,
        first_rows: np.ndarray,
        keys: np.ndarray,
        before: np.ndarray,
        hidden: Hidden,
        seed: int,
        visits: np.ndarray,
    ) -> None:
        """As the kernel `walk`, with each step chosen by the owners of the nodes that the walkers are at."""
        lists, state = self.adjacency, kernels.walker_state(visits[..., 0].size)
        assert isinstance(lists, ShardedAdjacency)
        visits.fill(-1)
        alive = kernels.start_walks(first_rows, keys, 0, *visits.shape, seed, state)
        rule = ((self.counted.start, self.counted.stop), float(self.walks.restart))
        for step in range(2 * self.walks.length):
            if first_step and not step:
                kernels.choose_edges(first_step, NO_VALUES, hidden.table, before, step, alive, state)
                reached = first_step[1]
            else:
                reached, walkers = np.empty(alive, lists.indices.dtype), state[:, :alive]
                by_walker = [walkers[kernels.STREAM], before[walkers[kernels.ORIGIN]] if len(before) else None]
                for at, found in lists.at_owners(_step_here, walkers[kernels.AT], by_walker, hidden, step):
                    reached[at] = found
                walkers[kernels.EDGE] = np.where(reached < 0, -1, np.arange(alive))
            alive = kernels.follow_edges(reached, lists.indptr, *rule, step, alive, visits, state)

    def _top(
        self,
        first_step: Lists | None,
        nodes: np.ndarray,
        keys: np.ndarray,
        fanout: int,
        seed: int,
        hidden: Hidden,
        before: np.ndarray | None,
    ) -> Block:
        walks, kind, sharded = self.walks, self.adjacency.indices.dtype, isinstance(self.adjacency, ShardedAdjacency)
        most, graph = walks.count * walks.length, None if sharded else _lists_of(self)
        shape = (len(nodes), min(fanout, most))
        top, counts, offsets = np.empty(shape, kind), np.empty(shape, np.float32), np.zeros(len(nodes) + 1, np.int64)
        times = NO_VALUES if before is None else self.adjacency.times
        first_rows = np.arange(len(nodes), dtype=nodes.dtype) if first_step else nodes
        rule = ((self.counted.start, self.counted.stop), float(walks.restart), seed)

        def fill(start: int, stop: int) -> None:
            visits, rows = np.empty((stop - start, walks.count, walks.length), kind), first_rows[start:stop]
            origins = (keys[start:stop], NO_VALUES if before is None else before[start:stop])
            if sharded:
                self._walk_at_owners(first_step, rows, *origins, hidden, seed, visits)
            else:
                state = kernels.walker_state(max(_WALKERS, walks.count))
                kernels.walk(graph, first_step or graph, rows, times, hidden.table, *origins, *rule, visits, state)
            outputs = (it[start:stop] for it in (nodes, top, counts, offsets[1:]))
            kernels.most_visited(visits.reshape(-1, most), *outputs)

        parallel_ranges(fill, len(nodes), max(1, (_VISITS_A_REQUEST if sharded else _VISITS_A_PIECE) // most))
        kernels.packed(top, counts, offsets)
        return Block(nodes, None, offsets, top.ravel()[: offsets[-1]], weights=counts.ravel()[: offsets[-1]])
