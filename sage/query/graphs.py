"""Graphs and sampling for people who write their own training loop."""

import os
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from pydantic import ValidationError

from sage.core.adjacency import Adjacency
from sage.core.blocks import Batch
from sage.core.errors import JobError, QueryError, StoreError, suggest
from sage.core.files import Folder
from sage.core.hosts import Hosts
from sage.core.progress import Reporter
from sage.core.sections import Walks
from sage.core.seeds import mix
from sage.interop.graphs import GraphArrays, graph_from_dgl, graph_to_dgl
from sage.query.published import Published, open_graph
from sage.query.results import as_ids
from sage.sampling.batches import sample_batch
from sage.sampling.hidden import NOTHING_HIDDEN, Hidden
from sage.sampling.neighbours import Neighbours, WeightedNeighbours
from sage.sampling.walks import WalkNeighbours
from sage.store import versions
from sage.store.graph import StoredGraph
from sage.store.kinds import kind_names
from sage.store.segments import Segment
from sage.tables.ids import IdIndex


class Graph:
    """Nodes have indices from 0, one type after another; `ranges` says which each type has."""

    def __init__(self, source: StoredGraph | GraphArrays) -> None:
        self._source, self.ranges = source, source.ranges

    @classmethod
    def open(cls, location: str | os.PathLike[str]) -> Graph:
        """The graph of the live model or, if there is none, of the last ingest."""
        output = Folder(location)
        version = versions.live_version(output) or versions.last_ingested(output)
        if version is None:
            raise StoreError(f"{output} has no graph. Name the output of `sage run`, with or without --until ingest.")
        if not version.get("deltas"):
            return cls(open_graph(output, version))
        from sage.store.folding import fold

        live = Published(location, version=version).live  # samplers need one set of arrays, which the cache keeps
        segment = Segment(Folder(live.deltas[-1].segment.cache.root), "graphs/folded")  # type: ignore[union-attr]
        return cls(StoredGraph(segment, live.job) if segment.complete else fold(live, segment, Hosts(), Reporter(True)))

    @classmethod
    def from_dgl(cls, graph: Any) -> Graph:
        """Keeps DGL's node numbers and edge directions, its `weight` and `time` edge data, and `id` and `feat`."""
        return cls(graph_from_dgl(graph))

    def to_dgl(self, split: str = "all") -> Any:
        """A DGL graph of the messages: between two types, an undirected relation also has a `rev_` twin."""
        source = self._source
        if isinstance(source, GraphArrays):
            return graph_to_dgl(source)
        lists, relations, names = source.adjacency(split), {}, kind_names(source.relations)
        for code in source.message_codes():
            name, about = names[code // 2][1], source.relations[names[code // 2][0]]
            if code % 2 == 0:
                relations[code] = (about["source"], name, about["target"])
            elif about["source"] != about["target"] or lists.relations is not None:
                relations[code] = (about["target"], f"rev_{name}", about["source"])
        by_type = [{name: read(name) for name in self.ranges} for read in (self.ids, self.features)]
        return graph_to_dgl(GraphArrays(self.ranges, relations, lists, *by_type))

    @property
    def num_nodes(self) -> int:
        return sum(map(len, self.ranges.values()))

    @property
    def num_edges(self) -> int:
        """As the tables listed them: an undirected edge counts once."""
        source = self._source
        return source.num_edges if isinstance(source, StoredGraph) else len(source.adjacency.indices)

    def _type(self, node_type: str | None) -> str:
        if node_type is None and len(self.ranges) == 1:
            return next(iter(self.ranges))
        if node_type not in self.ranges:
            raise QueryError(f"Name a node type, not {node_type!r}. {suggest(str(node_type), self.ranges)}")
        return node_type

    def ids(self, node_type: str | None = None) -> pa.Array:
        """The ids of a type's nodes, in the order of their indices."""
        source, name = self._source, self._type(node_type)
        return source.ids(name) if isinstance(source, StoredGraph) else source.ids[name]

    def features(self, node_type: str | None = None) -> np.ndarray:
        """A type's dense features, in the order of its indices."""
        source, name = self._source, self._type(node_type)
        return source.features(name).dense if isinstance(source, StoredGraph) else source.features[name]

    def indices(self, ids: Any, node_type: str | None = None) -> np.ndarray:
        source, name, ids = self._source, self._type(node_type), as_ids(ids)
        rows = (source.id_index(name) if isinstance(source, StoredGraph) else IdIndex.of(source.ids[name])).find(ids)
        if (rows < 0).any():
            raise QueryError(f"The graph has no {name} with the id {ids[int(rows.argmin())]}. Check the id.")
        return rows + self.ranges[name].start

    def adjacency(self, split: str = "all") -> Adjacency:
        """Each node's senders in `train`, in `valid` (with train) or in `all`."""
        source = self._source
        return source.adjacency(split) if isinstance(source, StoredGraph) else source.adjacency

    @cached_property
    def keys(self) -> np.ndarray:
        source = self._source
        return (
            source.keys if isinstance(source, StoredGraph) else mix(np.arange(1, self.num_nodes + 1, dtype=np.uint64))
        )


class NeighborSampler:
    """Samples up to `fanouts[i]` neighbours at hop i, from the seeds outward; -1 takes all.

    Draws are without replacement, and follow edge weights unless `weighted` is false. With `walks`, such
    as {"count": 10}, neighbours are the most visited nodes of the type `counted`, as in PinSage. With `relabel`
    false the outermost block names nodes by their indices, which is faster and is how Sage trains.
    """

    def __init__(
        self,
        graph: Graph,
        fanouts: Sequence[int],
        split: str = "train",
        *,
        weighted: bool = True,
        walks: dict[str, Any] | None = None,
        counted: str | None = None,
        relabel: bool = True,
    ) -> None:
        listed = list(fanouts) if np.iterable(fanouts) else []
        if not listed or not all(isinstance(it, int | np.integer) and (it > 0 or it == -1) for it in listed):
            raise JobError(
                f"fanouts {fanouts!r}: give a list of one or more positive integers, or -1 for all neighbours."
            )
        self.graph, self.relabel = graph, relabel
        self.fanouts = [2**31 if fanout == -1 else int(fanout) for fanout in listed]
        lists = graph.adjacency(split)
        self._sampler = (WeightedNeighbours if weighted else Neighbours)(lists, graph.keys)
        if walks is not None:
            nodes = range(graph.num_nodes) if counted is None else graph.ranges[graph._type(counted)]
            try:
                self._sampler = WalkNeighbours(lists, graph.keys, Walks(**walks), nodes)
            except ValidationError as error:
                raise JobError(f"walks {walks!r}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None

    def _nodes(self, given: Any, name: str) -> np.ndarray:
        nodes = np.asarray(given)
        if nodes.size and (nodes.dtype.kind not in "iu" or nodes.min() < 0 or nodes.max() >= self.graph.num_nodes):
            raise QueryError(
                f"`{name}` must be integers from 0 to {self.graph.num_nodes - 1}. Get them from graph.indices(ids)."
            )
        return nodes.astype(np.int64)

    def sample(self, indices: Any, seed: int = 0, exclude: Any = None, before: Any = None) -> Batch:
        """A batch that owns its memory. The same seed gives a node the same neighbours, whatever else is in it.

        `exclude` is a tuple (sources, targets), or rows of pairs: no edge between a pair is used, either way.
        `before` is a time, or one for each seed: no later edge is used. Dates count as Unix seconds.
        """
        seeds, hidden = self._nodes(indices, "indices").reshape(-1), NOTHING_HIDDEN
        try:
            if exclude is not None:
                pairs = self._nodes(np.stack(exclude, axis=-1) if isinstance(exclude, tuple) else exclude, "exclude")
                hidden = Hidden(*pairs.reshape(pairs.size // 2 if pairs.ndim < 2 else len(pairs), 2).T)
            if before is not None:
                before = np.asarray(before)
                if before.dtype.kind in "MO":
                    before = before.astype("datetime64[us]").astype(np.int64) / 1e6
                before = np.broadcast_to(before, seeds.shape).astype(np.float64)
        except ValueError as error:
            raise QueryError(f"`exclude` needs pairs, and `before` one time or one for each seed ({error}).") from None
        if before is not None and self._sampler.adjacency.times is None:
            raise QueryError("`before` needs edge times, and this graph has none. Set `time` on a relation.")
        return sample_batch(self._sampler, seeds, self.fanouts, seed, hidden, before, self.relabel)
