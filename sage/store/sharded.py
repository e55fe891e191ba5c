"""A graph whose lists and features lie with the hosts that own their partitions.

Each process maps only what there is one of for each node: its key, its id and where its list starts.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from uuid import uuid4

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.features import FeatureRows
from sage.core.hosts import Host, Hosts
from sage.core.job import Job
from sage.core.spread import Piece, Spread, lend
from sage.core.threads import ranges
from sage.store.cache import EntryWriter
from sage.store.graph import StoredGraph
from sage.store.holdout import Holdout
from sage.store.segments import Segment

Lent = dict[str, list[Piece]]
_opened: dict[str, ShardedGraph] = {}


@dataclass(frozen=True)
class ShardedAdjacency(Adjacency):
    """Its edge columns are spread. Each host keeps its own lists, and the nodes' keys, under `key`."""

    graph: ShardedGraph = field(kw_only=True)
    key: str = field(kw_only=True)
    selected: tuple[Any, ...] = field(kw_only=True)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.graph._select, self.selected

    def map_rows[Result](self, function: Callable[[Adjacency, int], Result], nodes: range) -> list[Result]:
        found = self.graph.hosts.each(_map_own_rows, self, function, nodes)
        return [result for by_type in zip(*found, strict=True) for results in by_type for result in results]

    def at_owners[Value](
        self, function: Callable[..., Value], nodes: np.ndarray, by_node: list[np.ndarray | None], *common: Any
    ) -> list[tuple[np.ndarray, Value]]:
        """function(host, key, its nodes, their `by_node` values, *common), with those nodes' places in `nodes`."""
        owners = self.graph.owners(nodes)
        places = {
            int(host): np.flatnonzero(owners == host) for host in np.flatnonzero(np.bincount(owners, minlength=1))
        }
        calls = {
            host: (self.key, nodes[at], *(it if it is None else it[at] for it in by_node), *common)
            for host, at in (places or {0: np.arange(0)}).items()
        }
        return [(places.get(host, np.arange(0)), it) for host, it in self.graph.hosts.ask(function, calls).items()]


def _map_own_rows(host: Host, lists: ShardedAdjacency, function: Any, nodes: range) -> list[list[Any]]:
    spans = [lists.graph.owned(name, host) for name in lists.graph.ranges]
    spans = [range(max(span.start, nodes.start), min(span.stop, nodes.stop)) for span in spans]
    return [Adjacency.map_rows(lists, function, span) if span else [] for span in spans]


def _own_graph(host: Host, graph: ShardedGraph) -> StoredGraph:
    return host.keep(graph.name, lambda: StoredGraph(graph.segment, graph.job, graph.share_of(host)))


def _lend_lists(host: Host, graph: ShardedGraph, key: str, selection: tuple[Any, ...]) -> Lent:
    own, lent = _own_graph(host, graph), Lent()
    lists = own.selection(*selection)
    host.kept[key] = lists, own.keys
    for name in graph.ranges:
        nodes = graph.owned(name, host)
        edges = lists.edges_of(nodes)
        arrays = {column: values[edges.start : edges.stop] for column, values in lists.columns().items()}
        for column, values in (arrays | {"indptr": lists.indptr[nodes.start : nodes.stop + 1]}).items():
            lent.setdefault(column, []).append(lend(host, f"{key}/{name}/{column}", values))
    return lent


def _lend_features(host: Host, graph: ShardedGraph, key: str, node_type: str) -> Lent:
    features = _own_graph(host, graph).features(node_type)
    return {column: [lend(host, f"{key}/{column}", values)] for column, values in vars(features).items()}


class ShardedGraph(StoredGraph):
    def __init__(self, segment: Segment, job: Job, hosts: Hosts, name: str | None = None) -> None:
        super().__init__(segment, job)
        self.hosts, self.name, self._joined = hosts, name or uuid4().hex, dict[str, Any]()
        _opened.clear()  # a process serves one run at a time
        _opened[self.name] = self
        spans = [self.owned(name, Host(number, hosts.count)) for name in self.ranges for number in range(hosts.count)]
        self._stops = np.array([span.stop for span in spans])

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self.segment, self.job, self.hosts, self.name)

    def owners(self, nodes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self._stops, nodes, "right") % self.hosts.count

    def _join(self, entry: str, offsets: str, lender: Callable[..., Lent], *arguments: Any) -> dict[str, Any]:
        """What the hosts lend, end to end. Only the column of `offsets` is copied here."""
        if entry in self._joined:
            return dict(self._joined[entry])
        lent = self.hosts.each(lender, self, f"{self.name}/{entry}", *arguments)
        # In the order of positions: by type, and then by host.
        pieces = {
            name: [it for row in zip(*(own[name] for own in lent), strict=True) for it in row] for name in lent[0]
        }
        bounds = [Spread(self.hosts, [piece]) for piece in pieces.pop(offsets)]

        def build(writer: EntryWriter) -> None:
            writer.put(offsets, total := np.zeros(1, np.int64))
            for own in bounds:
                for start, stop in ranges(len(own) - 1, 1 << 22):
                    values = own[start : stop + 1]
                    writer.put(offsets, total := values[1:] - values[0] + total[-1])

        columns = {name: Spread.end_to_end(self.hosts, it) for name, it in pieces.items()}
        self._joined[entry] = columns | self._entry(f"{entry}-offsets", build)
        return dict(self._joined[entry])

    def selection(self, split: str, codes: list[int] | None, holdout: Holdout | None) -> Adjacency:
        entry = f"view-{self._selection_key(split, codes)}"
        columns = self._join(entry, "indptr", _lend_lists, (split, codes, holdout))
        return ShardedAdjacency(**columns, graph=self, key=f"{self.name}/{entry}", selected=(split, codes))

    def features(self, node_type: str) -> FeatureRows:
        lender = partial(_lend_features, node_type=node_type)
        return FeatureRows(**self._join(f"features-nodes-{self.check_type(node_type)}", "offsets", lender))


def _reopen(segment: Segment, job: Job, hosts: Hosts, name: str) -> ShardedGraph:
    return _opened.get(name) or ShardedGraph(segment, job, hosts, name)
