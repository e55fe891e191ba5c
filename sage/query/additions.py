"""Edges and nodes that a published model has not seen, joined to the stored graph for one request."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.errors import DataError, QueryError, suggest
from sage.core.features import FeatureRows
from sage.core.files import absolute
from sage.core.job import IN_MEMORY, Edges, Nodes, as_source
from sage.core.ragged import distinct, offsets_of
from sage.inference.states import Chunk
from sage.store.graph import StoredGraph, has_features
from sage.store.kinds import target_codes
from sage.store.sorting import sort_edges
from sage.tables.interning import stable_keys
from sage.tables.pretrained import encoded_column
from sage.tables.readers import EdgeRows, concat_columns, concat_ids, loosened, read_all_edges, read_nodes
from sage.tables.sources import Source, match_column


def open_source(given: Any) -> Source:
    try:
        source = as_source(given)
    except ValueError as error:
        raise QueryError(f"{type(given).__name__} is not a table: {error}.") from None
    return Source(absolute(source) if isinstance(source, str) else source)


def _can_supply(source: Source, columns: list[str], edges: Edges) -> bool:
    if not all(match_column(end.column, columns) for end in (edges.source, edges.target)):
        return False
    # Tables that were given in memory all have one path, so only a filter shows that they were one log.
    return bool(loosened(edges, source).where) if edges.where else edges.path != IN_MEMORY


def read_edge_tables(graph: StoredGraph, given: Any) -> dict[str, EdgeRows]:
    """By relation. A table with no relation named is the predicted one's, and any other's that read the same log."""
    job, found = graph.job, {}
    tables = dict(given) if isinstance(given, Mapping) else {} if given is None else {None: given}
    for name, table in tables.items():
        if name is not None and name not in job.edges:
            raise QueryError(f"There is no relation {name!r}. {suggest(name, job.edges)}")
        source, main = open_source(table), job.edges[name or job.predicted]
        columns = source.head([main.source.column, main.target.column]).table.column_names
        for other, edges in job.edges.items():
            same_log = name is None and edges.path == main.path
            if edges is not main and not (same_log and _can_supply(source, columns, edges)):
                continue
            widths = graph.edge_transforms(other).widths if has_features(graph.relations[other]) else None
            found[other] = read_all_edges(source, loosened(edges, source), graph.text_types, widths)
    return found


def read_node_tables(graph: StoredGraph, given: Mapping[str, Any]) -> dict[str, tuple[pa.Array, pa.Table]]:
    found = {}
    for name, table in given.items():
        nodes = graph.job.nodes.get(graph.check_type(name)) or Nodes(path="", id=graph.job.id_column(name))
        nodes = nodes.model_copy(update={"keep": [], "label": None, "split": None})
        source, widths = open_source(table), graph.node_transforms(name).widths
        batches = list(read_nodes(source, nodes, name in graph.text_types, partial=True, widths=widths))
        ids = concat_ids([ids for _, ids, _ in batches])
        counts = ids.value_counts()
        if len(counts) < len(ids):
            twice = counts.field("values")[int(np.argmax(counts.field("counts")))]
            raise DataError(f"{source.place}: the id {twice.as_py()!r} is listed twice. Keep one row for each node.")
        found[name] = ids, concat_columns([pa.table(columns) for *_, columns in batches])
    return found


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


def name_nodes(graph: StoredGraph, node_type: str, ids: pa.Array, first_new: int, all_new: bool = False) -> Named:
    """Stored nodes keep their positions; the others get positions from `first_new` on, in the order of their keys."""
    ids = ids.unique()
    rows = np.full(len(ids), -1) if all_new else graph.id_index(node_type).find(ids)
    positions, keys, new = rows + graph.ranges[node_type].start, stable_keys(ids, node_type), rows < 0
    keys[~new] = graph.keys[positions[~new]]
    positions[new] = first_new + np.argsort(np.argsort(keys[new]))
    return Named(ids, positions, keys)


class NewEdges:
    """New edges, listed at their ends as the store would list them."""

    def __init__(self, graph: StoredGraph) -> None:
        self.graph, self._stored = graph, graph.lists()
        self._pieces: list[dict[str, np.ndarray]] = []
        self.features: dict[str, FeatureRows] = {}
        self._feature_rows = sum(map(len, graph.edge_features().values()))

    def add(self, relation: str, rows: EdgeRows, sources: np.ndarray, targets: np.ndarray) -> None:
        """An end of -1 drops the edge."""
        job, about, count = self.graph.job, self.graph.relations[relation], len(sources)
        now = about["time_range"][1] if about["time_range"] else -np.inf
        columns = {
            "times": np.full(count, now) if rows.times is None else rows.times,
            "weights": np.ones(count, np.float32) if rows.weights is None else rows.weights,
            "feature_rows": np.full(count, -1),
            "dated": np.full(count, rows.times is not None),
        }
        if has_features(about):
            transforms = self.graph.edge_transforms(relation)
            self.features[relation] = transforms.apply(feature_table(transforms, rows.features, count))
            columns["feature_rows"] = self._feature_rows + np.arange(count)
            self._feature_rows += count
        for at_source in range(1 + job.lists_sources(relation)):
            owners, others = (sources, targets) if at_source else (targets, sources)
            keeps_loops = not at_source or about["directed"] or "kinds" in about
            keep = (owners >= 0) & (others >= 0) & ((owners != others) | keeps_loops)
            code = target_codes(self.graph.relations, relation, rows.relations, count) + at_source
            piece = {"owners": owners, "indices": others, "relations": code, **columns}
            self._pieces.append({name: values[keep] for name, values in piece.items()})

    def lists(self, positions: np.ndarray) -> Adjacency:
        """The stored and new edges of nodes in rising order. A new edge that is already stored counts once."""
        known = positions[positions < self.graph.num_nodes]
        stored = self._stored.take(known)
        owners, columns = stored.owners, stored.columns()
        if self._pieces:
            new = {name: np.concatenate([piece[name] for piece in self._pieces]) for name in self._pieces[0]}
            rows = np.minimum(np.searchsorted(positions, new["owners"]), len(positions) - 1)
            keep = positions[rows] == new["owners"]
            if len(known):
                keep &= ~_already_stored(stored, rows, new)
            owners = np.concatenate([owners, rows[keep]])
            columns = {name: np.concatenate([it, new[name][keep]], dtype=it.dtype) for name, it in columns.items()}
            owners, columns = sort_edges(owners, columns)
        return Adjacency(offsets_of(np.bincount(owners, minlength=len(positions))), **columns)


def _already_stored(stored: Adjacency, rows: np.ndarray, new: dict[str, np.ndarray]) -> np.ndarray:
    def identities(owners: np.ndarray, columns: dict[str, np.ndarray], dated: bool) -> np.ndarray:
        parts = [owners, columns["indices"]] + ([] if stored.relations is None else [columns["relations"]])
        parts += [columns["times"].view(np.int64)] if dated and stored.times is not None else []
        return np.column_stack(parts).astype(np.int64).view(f"V{8 * len(parts)}").ravel()

    found = np.zeros(len(rows), bool)
    for dated in np.unique(new["dated"]):
        matches = np.isin(identities(rows, new, dated), identities(stored.owners, stored.columns(), dated))
        found |= matches & (new["dated"] == dated)
    return found


def _node_features(
    graph: StoredGraph, node_type: str, positions: np.ndarray, given: tuple[np.ndarray, pa.Table] | None
) -> FeatureRows:
    """Stored columns, with those of the `given` rows replaced."""
    transforms, first = graph.node_transforms(node_type), graph.ranges[node_type].start
    known = positions[positions < graph.num_nodes] - first
    blank = feature_table(transforms, None, len(positions) - len(known))
    table = concat_columns([feature_table(transforms, graph.node_rows(node_type, known), len(known)), blank])
    if given is not None:
        order = np.arange(len(positions))
        order[np.searchsorted(positions, given[0])] = len(positions) + np.arange(len(given[0]))
        for name in given[1].column_names:
            column = concat_columns([table.select([name]), given[1].select([name])])[name].take(order)
            table = table.set_column(table.column_names.index(name), name, column)
    features: FeatureRows = transforms.apply(table)
    return features


def no_features(graph: StoredGraph, node_type: str, count: int) -> FeatureRows:
    dense = np.zeros((count, graph.node_types[node_type]["dense_width"]), np.float32)
    return FeatureRows(dense, np.zeros(count + 1, np.int64), np.empty(0, np.int32), np.empty(0, np.float32))


@dataclass(frozen=True)
class Request:
    """What to compute: a chunk for each type, and which of its nodes their neighbours should see afresh."""

    named: dict[str, Named]
    chunks: list[Chunk]
    shared: np.ndarray
    edge_features: dict[str, FeatureRows]


def _chunk(node_type: str, named: Named, new_edges: NewEdges, features: Any) -> Chunk:
    order = np.argsort(named.positions)
    positions = named.positions[order]
    lists = new_edges.lists(positions)
    return Chunk(node_type, positions.astype(lists.indices.dtype), named.keys[order], lists, features)


def embedding_request(
    graph: StoredGraph, edges: dict[str, EdgeRows], nodes: dict[str, tuple[pa.Array, pa.Table]], all_new: bool = False
) -> Request:
    """For every node that these tables name."""
    mentions = {name: [ids] for name, (ids, _) in nodes.items()}
    for relation, rows in edges.items():
        for end, ids in (("source", rows.sources), ("target", rows.targets)):
            mentions.setdefault(graph.relations[relation][end], []).append(ids)
    named, first_new = {}, graph.num_nodes
    for name, ids in mentions.items():
        named[name] = name_nodes(graph, name, concat_ids(ids), first_new, all_new)
        first_new += int((named[name].positions >= graph.num_nodes).sum())
    new_edges = NewEdges(graph)
    for relation, rows in edges.items():
        about = graph.relations[relation]
        new_edges.add(
            relation,
            rows,
            named[about["source"]].locate(rows.sources),
            named[about["target"]].locate(rows.targets),
        )
    named = {name: found for name, found in named.items() if len(found.ids)}
    chunks, shared = [], [np.empty(0, bool)]
    for name, found in named.items():
        positions = distinct(found.positions)
        given = (found.locate(nodes[name][0]), nodes[name][1]) if name in nodes and nodes[name][1].num_columns else None
        features = _node_features(graph, name, positions, given) if has_features(graph.node_types[name]) else None
        chunks.append(_chunk(name, found, new_edges, partial(lambda rows: rows, features)))
        shared.append((positions >= graph.num_nodes) | np.isin(positions, given[0] if given else []))
    return Request(named, chunks, np.concatenate(shared), new_edges.features)


def history_request(
    graph: StoredGraph, edges: dict[str, EdgeRows], queries: pa.Array | None = None
) -> tuple[Request, int]:
    """For the edges' sources, as nodes never seen. Also returns how many edges name an unknown target."""
    own = graph.job.query_type
    edges = {relation: rows for relation, rows in edges.items() if graph.relations[relation]["source"] == own}
    if not edges:
        raise QueryError(f"A history needs a relation whose source is {own!r}, such as {graph.job.predicted!r}.")
    ids = concat_ids([rows.sources for rows in edges.values()]) if queries is None else queries
    named, new_edges, unknown = name_nodes(graph, own, ids, graph.num_nodes, all_new=True), NewEdges(graph), 0
    for relation, rows in edges.items():
        far = graph.relations[relation]["target"]
        found = graph.id_index(far).find(rows.targets)
        unknown += int((found < 0).sum())
        new_edges.add(
            relation,
            rows,
            named.locate(rows.sources),
            np.where(found < 0, -1, found + graph.ranges[far].start),
        )
    chunks = [_chunk(own, named, new_edges, partial(no_features, graph, own, len(named.ids)))] if len(named.ids) else []
    # A history's vector must not depend on the name that it is given.
    chunks = [replace(chunk, keys=np.zeros_like(chunk.keys)) for chunk in chunks]
    return Request({own: named}, chunks, np.zeros(len(named.ids), bool), new_edges.features), unknown
