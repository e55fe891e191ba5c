"""Long random walks, and the pairs of nodes that they bring close."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from sage.core.adjacency import Adjacency
from sage.core.blocks import Array
from sage.core.ragged import offsets_of, spans
from sage.core.sections import Walks
from sage.core.seeds import derive
from sage.kernels import walks as kernels
from sage.kernels.skipgram import bias_edges, window_pairs
from sage.sampling.batches import relabel
from sage.sampling.hidden import NOTHING_HIDDEN
from sage.sampling.neighbours import NO_VALUES
from sage.sampling.traverse import epoch_slice
from sage.sampling.walks import WalkNeighbours
from sage.store.sharded import ShardedAdjacency


@dataclass(frozen=True)
class Pairs:
    """Row r of `nodes` should score high with the rows contexts[offsets[r]:offsets[r + 1]] that have a positive weight,
    and low with those that have a negative one."""

    nodes: Array
    offsets: Array
    contexts: Array
    weights: Array

    def part(self, rank: int, workers: int) -> Pairs:
        if workers == 1:
            return self
        mine = np.arange(len(self.nodes)) % workers == rank
        offsets, at = spans(self.offsets[:-1], np.where(mine, self.offsets[1:], self.offsets[:-1]))
        return Pairs(self.nodes, offsets, self.contexts[at], self.weights[at])


class Corpus(WalkNeighbours):
    """An epoch starts one walk at each node that has an edge. With p or q other than 1, they are node2vec's."""

    def __init__(self, adjacency: Adjacency, keys: np.ndarray, length: int, p: float = 1, q: float = 1) -> None:
        super().__init__(adjacency, keys, Walks(count=1, length=length - 1, restart=0), range(len(adjacency)))
        self._odds, self._degrees = (1 / p, 1 / q), adjacency.degrees
        self.origins = np.flatnonzero(self._degrees).astype(adjacency.indices.dtype)

    @cached_property
    def _ordered(self) -> np.ndarray:
        lists = self.adjacency
        matrix = sparse.csr_array((np.ones(len(lists.indices), bool), lists.indices, lists.indptr), (len(lists),) * 2)
        return np.asarray(matrix.sorted_indices().indices, lists.indices.dtype)

    def _walk_here(self, origins: np.ndarray, seed: int, visits: np.ndarray) -> None:
        lists, state = self.adjacency, kernels.walker_state(len(origins))
        graph, everyone = (lists.indptr, lists.indices, self.cumulative), (0, len(lists))
        alive = kernels.start_walks(origins, self.keys[origins], 0, *visits.shape, seed, state)
        previous = np.empty(visits.size + 2, visits.dtype)
        for step in range(self.walks.length):
            kernels.choose_edges(graph, NO_VALUES, NOTHING_HIDDEN.table, NO_VALUES, step, alive, state)
            if self._odds != (1, 1):
                if step:
                    bias_edges(graph, self._ordered, *self._odds, step, alive, previous, state)
                previous[state[kernels.SLOT, :alive] + 1] = state[kernels.AT, :alive]
            alive = kernels.follow_edges(lists.indices, lists.indptr, everyone, 0.0, step, alive, visits, state)

    def walk(self, origins: np.ndarray, seed: int) -> np.ndarray:
        """A row for each origin, which starts with it. -1 follows a dead end."""
        visits = np.full((len(origins), 1, self.walks.length), -1, origins.dtype)
        if isinstance(self.adjacency, ShardedAdjacency):
            self._walk_at_owners(None, origins, self.keys[origins], NO_VALUES, NOTHING_HIDDEN, seed, visits)
        else:
            self._walk_here(origins, seed, visits)
        return np.column_stack([origins, visits[:, 0]])

    def pairs(self, step: int, batch_size: int, window: int, negatives: float, seed: int) -> Pairs:
        """A step's pairs. The positive weights sum to 1.

        Each context brings one negative that weighs as much as `negatives` of them. It is one of the step's own
        visits, so no other row is read, and its weight turns their frequencies into word2vec's, to the power 0.75.
        """
        origins = self.origins[epoch_slice(len(self.origins), batch_size, step, seed)]
        walks = self.walk(origins, derive(seed, "walks", step))
        real = walks >= 0
        nodes, walks[real] = relabel(origins[:0], walks[real], len(self.adjacency))
        counts, rule = np.zeros(len(nodes), np.int64), (walks, window, derive(seed, "windows", step))
        window_pairs(*rule, counts, False, nodes[:0], np.empty(0, np.float32))
        offsets = offsets_of(counts)
        contexts, weights = np.empty(offsets[-1], nodes.dtype), np.empty(offsets[-1], np.float32)
        window_pairs(*rule, offsets.copy(), True, contexts, weights)
        rarity = np.maximum(self._degrees[nodes], 1).astype(np.float32) ** -0.25
        weights[1::2] *= (rarity * np.float32(negatives / rarity[walks[real]].mean())).take(contexts[1::2])
        weights *= 2 / len(weights)
        return Pairs(nodes, offsets, contexts, weights)
