"""Edges and nodes that a published model has not seen, joined to its graph: what to compute for them."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError
from sage.core.features import FeatureRows
from sage.core.ragged import distinct
from sage.inference.states import Chunk
from sage.query.given import NodeTables
from sage.query.new_edges import Merged, NewEdges
from sage.store.graph import StoredGraph, has_features
from sage.store.live import LiveGraph
from sage.tables.ids import stable_keys
from sage.tables.pretrained import encoded_column
from sage.tables.readers import EdgeRows, concat_columns, concat_ids

_NO_NODES = np.empty(0, np.int64)


def feature_table(transforms: Any, given: pa.Table | None, count: int) -> pa.Table:
    """The columns that the transforms read; those that are not given are missing in every row."""
    columns = {"_": pa.nulls(count)}
    for name, feature in transforms.features.items():
        for column in [name, *[encoded_column(name)] * bool(feature.encoder)]:
            columns[column] = given[column] if given is not None and column in given.column_names else pa.nulls(count)
    return pa.table(columns)


@dataclass(frozen=True)
class Named:
    """A type's nodes that a request names: their ids in the order met, positions and keys."""

    ids: pa.Array
    positions: np.ndarray
    keys: np.ndarray

    def locate(self, ids: pa.Array) -> np.ndarray:
        import pyarrow.compute as pc

        return self.positions[np.asarray(pc.index_in(ids.cast(self.ids.type), self.ids))]


def name_nodes(graph: LiveGraph, node_type: str, ids: pa.Array, first_new: int, all_new: bool = False) -> Named:
    """Known nodes keep their positions; the others get positions from `first_new` on, in the order of their keys."""
    ids = ids.unique()
    positions = np.full(len(ids), -1) if all_new else graph.positions(node_type, graph.find(node_type, ids))
    keys, new = stable_keys(ids, node_type), positions < 0
    keys[~new] = graph.keys(positions[~new])
    positions[new] = first_new + np.argsort(np.argsort(keys[new]))
    return Named(ids, positions, keys)


@dataclass
class Request:
    """What to compute: a chunk for each type, and in `described` its nodes that are new or have new columns.

    `columns` has the described nodes' rows, `merged` what the edges changed, and `shared` the sorted positions
    that their neighbours see afresh.
    """

    named: dict[str, Named]
    edge_features: dict[str, FeatureRows]
    chunks: list[Chunk] = field(default_factory=list)
    described: list[Chunk] = field(default_factory=list)
    columns: dict[str, pa.Table] = field(default_factory=dict)
    merged: list[Merged] = field(default_factory=list)
    shared: np.ndarray = field(default_factory=_NO_NODES.copy)


def _new_edges(graph: LiveGraph, ends: dict[str, tuple[EdgeRows, np.ndarray, np.ndarray]]) -> tuple[NewEdges, Any]:
    new_edges, features = NewEdges(graph), dict[str, FeatureRows]()
    for relation, (rows, sources, targets) in ends.items():
        first = None
        if has_features(graph.base.relations[relation]):
            first = graph.feature_rows + sum(map(len, features.values()))
            transforms = graph.base.edge_transforms(relation)
            features[relation] = transforms.apply(feature_table(transforms, rows.features, len(rows)))
        new_edges.add(relation, rows, sources, targets, first)
    return new_edges, features


def _node_columns(
    graph: LiveGraph, node_type: str, positions: np.ndarray, given: tuple[np.ndarray, pa.Table] | None
) -> pa.Table:
    """Stored columns, with those of the `given` rows replaced."""
    known = positions[positions < graph.num_nodes]
    table = graph.node_rows(node_type, graph.rows(node_type, known))
    blank = pa.table([pa.nulls(len(positions) - len(known), it.type) for it in table.schema], schema=table.schema)
    table = pa.concat_tables([table, blank])
    if given is not None:
        order = np.arange(len(positions))
        order[np.searchsorted(positions, given[0])] = len(positions) + np.arange(len(given[0]))
        for name in given[1].column_names:
            column = concat_columns([table.select([name]), given[1].select([name])])[name].take(order)
            table = table.set_column(table.column_names.index(name), name, column)
    return table


def _features(graph: StoredGraph, node_type: str, columns: pa.Table | None, count: int) -> FeatureRows:
    if columns is None or not has_features(graph.node_types[node_type]):
        dense = np.zeros((count, graph.node_types[node_type]["dense_width"]), np.float32)
        return FeatureRows(dense, np.zeros(count + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))
    features: FeatureRows = graph.node_transforms(node_type).apply(columns)
    return features


def _name_all(graph: LiveGraph, edges: dict[str, EdgeRows], nodes: NodeTables, all_new: bool) -> dict[str, Named]:
    mentions = {name: [ids] for name, (ids, _) in nodes.items()}
    for relation, rows in edges.items():
        for end, ids in (("source", rows.sources), ("target", rows.targets)):
            mentions.setdefault(graph.base.relations[relation][end], []).append(ids)
    named, first_new = {}, graph.num_nodes
    for name, ids in mentions.items():
        named[name] = name_nodes(graph, name, concat_ids(ids), first_new, all_new)
        first_new += int((named[name].positions >= graph.num_nodes).sum())
    return named


def embedding_request(
    graph: LiveGraph,
    edges: dict[str, EdgeRows],
    nodes: NodeTables,
    touched: np.ndarray = _NO_NODES,
    all_new: bool = False,
) -> Request:
    """For every node that these tables name, and for the `touched` ones, which have lost edges."""
    base, named, ends = graph.base, _name_all(graph, edges, nodes, all_new), {}
    for name, rows in edges.items():
        source, target = (named[base.relations[name][end]] for end in ("source", "target"))
        ends[name] = rows, source.locate(rows.sources), target.locate(rows.targets)
    new_edges, edge_features = _new_edges(graph, ends)
    request, shared = Request({name: it for name, it in named.items() if len(it.ids)}, edge_features), [touched]
    for number, name in enumerate(base.node_types):
        found = named.get(name) or Named(pa.array([]), _NO_NODES, np.empty(0, np.uint64))
        positions = distinct(np.append(found.positions, touched[graph.type_numbers(touched) == number]))
        if not len(positions):
            continue
        new = found.positions >= graph.num_nodes
        keys = np.append(graph.keys(positions[positions < graph.num_nodes]), np.sort(found.keys[new]))
        request.merged.append(merged := new_edges.merge(positions))
        chunk = Chunk(name, positions.astype(merged.lists.indices.dtype), keys, merged.lists)
        given = (found.locate(nodes[name][0]), nodes[name][1]) if name in nodes and nodes[name][1].num_columns else None
        own = np.flatnonzero((positions >= graph.num_nodes) | np.isin(positions, given[0] if given else []))
        request.chunks.append(chunk)
        shared += [positions[own], positions[positions >= base.num_nodes]]
        if len(own):
            request.columns[name] = _node_columns(graph, name, positions[own], given)
            features = partial(_features, base, name, request.columns[name] if given else None, len(own))
            request.described.append(Chunk(name, chunk.positions[own], keys[own], merged.lists.rows(0, 0), features))
    request.shared = distinct(np.concatenate(shared))
    return request


def history_request(
    graph: LiveGraph, edges: dict[str, EdgeRows], queries: pa.Array | None = None
) -> tuple[Request, int]:
    """For the edges' sources, as nodes never seen. Also returns how many edges name an unknown target."""
    own, relations = graph.job.query_type, graph.base.relations
    edges = {relation: rows for relation, rows in edges.items() if relations[relation]["source"] == own}
    if not edges:
        raise QueryError(f"A history needs a relation whose source is {own!r}, such as {graph.job.predicted!r}.")
    ids = concat_ids([rows.sources for rows in edges.values()]) if queries is None else queries
    named, ends = name_nodes(graph, own, ids, graph.num_nodes, all_new=True), {}
    for relation, rows in edges.items():
        far = relations[relation]["target"]
        ends[relation] = rows, named.locate(rows.sources), graph.positions(far, graph.find(far, rows.targets))
    new_edges, edge_features = _new_edges(graph, ends)
    request, positions = Request({own: named}, edge_features), np.sort(named.positions)
    if len(positions):
        lists, features = new_edges.merge(positions).lists, partial(_features, graph.base, own, None, len(positions))
        # A history's vector must not depend on the name that it is given, so its key is zero.
        chunk = Chunk(own, positions.astype(lists.indices.dtype), np.zeros_like(named.keys), lists, features)
        request = replace(request, chunks=[chunk], described=[chunk])
    return request, sum(int((targets < 0).sum()) for *_, targets in ends.values())
