"""Neighbourhood samplers: each answers one hop."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.blocks import Block
from sage.core.memory import large
from sage.core.ragged import kept_offsets
from sage.core.threads import parallel_ranges
from sage.kernels.neighbours import draw_few, draw_many, locate, redraw, running_weights
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.sampling.owners import hop_at_owners
from sage.store.sharded import ShardedAdjacency

NO_VALUES = np.empty(0, np.float64)
_EDGES_A_PIECE = _NODES_A_PIECE = 1 << 15
_FEW, _LONG = 48, 1 << 31


def cumulative_weights(adjacency: Adjacency) -> np.ndarray:
    if adjacency.weights is None:
        return NO_VALUES
    cumulative = large(len(adjacency.weights), np.float64)
    running_weights(adjacency.indptr, adjacency.weights, cumulative)
    return cumulative


def block_of(adjacency: Adjacency, nodes: np.ndarray, offsets: np.ndarray, edges: np.ndarray) -> Block:
    """The block that gives each node these edges of the adjacency."""
    return _with_columns(adjacency, Block(nodes, None, offsets, adjacency.indices[edges], edges=edges))


def _with_columns(adjacency: Adjacency, block: Block) -> Block:
    columns = adjacency.columns()
    names = [name for name in ("weights", "relations", "feature_rows") if name in columns]
    return replace(block, **{name: columns[name][block.edges] for name in names}) if names else block


class Neighbours:
    """Uniform samples without replacement. Subclass it and override `hop` for a sampler of your own."""

    def __init__(self, adjacency: Adjacency, keys: np.ndarray) -> None:
        self.adjacency, self.keys = adjacency, keys

    @cached_property
    def cumulative(self) -> np.ndarray:
        return NO_VALUES

    def _spans(self, nodes: np.ndarray, fanout: int, before: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Each node's visible edges, and where its sample goes in the output."""
        lists, spans, offsets = self.adjacency, np.empty((len(nodes), 2), np.int64), np.zeros(len(nodes) + 1, np.int64)

        def find(start: int, stop: int) -> None:
            times, limits = (NO_VALUES, NO_VALUES) if before is None else (lists.times, before[start:stop])
            locate(lists.indptr, times, nodes[start:stop], limits, fanout, spans[start:stop], offsets[start + 1 :])

        parallel_ranges(find, len(nodes), _NODES_A_PIECE)
        return spans, offsets.cumsum(out=offsets)

    def hop(
        self,
        nodes: np.ndarray,
        fanout: int,
        seed: int,
        hidden: Hidden = NOTHING_HIDDEN,
        before: np.ndarray | None = None,
    ) -> Block:
        """Up to `fanout` neighbours of each node, none hidden and none later than its `before`."""
        if isinstance(self.adjacency, ShardedAdjacency):
            kind = WeightedNeighbours if isinstance(self, WeightedNeighbours) else Neighbours
            return hop_at_owners(self.adjacency, kind, nodes, fanout, seed, hidden, before)
        lists, cumulative = self.adjacency, self.cumulative
        spans, offsets = self._spans(nodes, fanout, before)
        edges, neighbours = np.empty(offsets[-1], np.int64), np.empty(offsets[-1], lists.indices.dtype)
        short = len(lists.indices) < _LONG or np.diff(spans).max(initial=0) < _LONG

        def fill(start: int, stop: int) -> None:
            arrays = (nodes[start:stop], spans[start:stop], offsets[start : stop + 1], edges, neighbours)
            (draw_few if fanout <= _FEW and short else draw_many)(lists.indices, self.keys, seed, fanout, *arrays)
            if len(cumulative) or len(hidden.table):
                redraw(lists.indices, self.keys, seed, cumulative, hidden.table, *arrays)

        parallel_ranges(fill, len(nodes), max(1, _EDGES_A_PIECE * len(nodes) // max(1, len(edges))))
        if len(hidden.table) and not (filled := edges >= 0).all():
            offsets, edges, neighbours = kept_offsets(offsets, filled), edges[filled], neighbours[filled]
        return _with_columns(lists, Block(nodes, None, offsets, neighbours, edges=edges))


class WeightedNeighbours(Neighbours):
    """Successive draws in proportion to edge weight, without replacement."""

    @cached_property
    def cumulative(self) -> np.ndarray:
        return cumulative_weights(self.adjacency)
