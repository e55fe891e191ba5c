"""The edges and nodes that a change takes out of a graph: those it names, and those that leave a window."""

from collections import Counter
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.ragged import distinct, is_in
from sage.query.new_edges import NewEdges
from sage.query.updates.changes import Change
from sage.store.kinds import table_numbers
from sage.store.live import LiveGraph
from sage.store.window import cutoffs
from sage.tables.readers import EdgeRows

_NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class Removal:
    """`tables` are for a delta, and `touched` the nodes that remain but have lost edges."""

    tables: dict[str, pa.Table]
    touched: np.ndarray
    edges: Counter[str]
    nodes: Counter[str]


def named_edges(graph: LiveGraph, tables: dict[str, EdgeRows]) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """As `NewEdges.matches`."""
    edges = NewEdges(graph)
    for name, rows in tables.items():
        about = graph.base.relations[name]
        ends = ((about["source"], rows.sources), (about["target"], rows.targets))
        sources, targets = (graph.positions(it, graph.find(it, ids)) for it, ids in ends)
        edges.add(name, rows, sources, targets)
    return edges.matches()


def _owners_between(start: float, stop: float, lists: Adjacency, first: int) -> np.ndarray:
    times = lists.columns()["times"]
    return distinct(first + lists.indptr.searchsorted(np.flatnonzero((times >= start) & (times < stop)), "right") - 1)


def _expiring(graph: LiveGraph, limits: dict[str, float]) -> np.ndarray:
    """The nodes that may have an edge which these cutoffs newly leave out."""
    before, found = cutoffs(graph.job, graph.latest_times), [_NONE]
    for start, stop in {(before[name], limits[name]) for name in limits if limits[name] > before[name]}:
        found += graph.stored_lists.map_rows(partial(_owners_between, start, stop), range(graph.base.num_nodes))
        owners, order, columns = graph.added_edges
        found.append(owners[((columns["times"] >= start) & (columns["times"] < stop))[order]])
    return np.concatenate(found)


def _expired(graph: LiveGraph, lists: Adjacency, limits: dict[str, float]) -> np.ndarray:
    if not limits or lists.times is None:
        return np.zeros(len(lists.indices), bool)
    earliest = np.array([limits.get(name, -np.inf) for name in graph.base.relations])
    return (
        lists.times < earliest[0 if lists.relations is None else table_numbers(graph.base.relations, lists.relations)]
    )


def counted(names: list[str], numbers: np.ndarray) -> Counter[str]:
    """How often each name's number occurs; -1 is none's."""
    return +Counter(dict(zip(names, np.bincount(numbers + 1, minlength=len(names) + 1)[1:].tolist(), strict=True)))


def removal(graph: LiveGraph, change: Change, limits: dict[str, float]) -> Removal:
    found = [graph.positions(name, graph.find(name, ids)) for name, ids in change.removed.items()]
    nodes = distinct(np.concatenate([_NONE, *(positions[positions >= 0] for positions in found)]))
    numbers, owners, _ = named_edges(graph, change.removed_edges)
    positions = distinct(np.concatenate([nodes, graph.lists(nodes)[0].indices, owners, _expiring(graph, limits)]))
    lists, listed = graph.lists(positions)
    dropped = is_in(listed, np.sort(numbers)) | _expired(graph, lists, limits)
    gone = dropped | is_in(lists.indices, nodes) | np.repeat(is_in(positions, nodes), lists.degrees)
    touched = distinct(np.repeat(positions, lists.degrees)[gone])
    return Removal(
        {"removed": pa.table({"position": nodes}), "dropped": pa.table({"number": listed[dropped]})},
        touched[~is_in(touched, nodes)],
        counted(list(graph.base.relations), graph.relation_numbers(lists, positions)[gone]),
        counted(list(graph.base.node_types), graph.type_numbers(nodes)),
    )
