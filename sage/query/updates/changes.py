"""What an update asks for, by the user's ids. It is stored as Parquet, so that it can be applied again."""

import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import DataError, QueryError
from sage.core.job import Job
from sage.query.given import (
    NodeTables,
    by_relation,
    check_by_type,
    open_source,
    read_edge_tables,
    read_listed_ids,
    read_node_tables,
)
from sage.query.results import as_ids, is_table
from sage.store import parts
from sage.store.erased import ERASED, Erased
from sage.store.graph import has_features
from sage.store.live import LiveGraph
from sage.store.segments import Segment
from sage.tables.ids import TEXT, as_integer, as_text_id
from sage.tables.pretrained import encoded_column
from sage.tables.readers import EdgeRows, like_stored, without

MOST_ROWS = 10_000_000
_EDGE_COLUMNS = {
    "sources": "_source",
    "targets": "_target",
    "times": "_time",
    "weights": "_weight",
    "relations": "_kind",
}
Among = Callable[[str, pa.Array], np.ndarray]


def _as_table(rows: EdgeRows) -> pa.Table:
    columns = {column: values for name, column in _EDGE_COLUMNS.items() if (values := getattr(rows, name)) is not None}
    features = rows.features or pa.table({})
    return pa.table(columns | dict(zip(features.column_names, features.columns, strict=True)))


def _as_rows(table: pa.Table) -> EdgeRows:
    found = {
        name: table[it].combine_chunks() if it in table.column_names else None for name, it in _EDGE_COLUMNS.items()
    }
    found |= {name: np.asarray(values) for name in ("times", "weights") if (values := found[name]) is not None}
    features = table.select([name for name in table.column_names if name not in _EDGE_COLUMNS.values()])
    return EdgeRows(**found, features=features if features.num_columns else None)


@dataclass(frozen=True)
class Change:
    """`dropped` counts the rows that were left out, by table and reason. `latest` has the relations' last times
    once it was applied, so that windows end where they did even if the edges that moved them are erased."""

    edges: dict[str, EdgeRows] = field(default_factory=dict)
    nodes: NodeTables = field(default_factory=dict)
    removed: dict[str, pa.Array] = field(default_factory=dict)
    removed_edges: dict[str, EdgeRows] = field(default_factory=dict)
    dropped: dict[str, Counter[str]] = field(default_factory=dict)
    latest: dict[str, float] = field(default_factory=dict)

    def tables(self) -> dict[str, pa.Table]:
        nodes = {
            name: pa.table([ids, *it.columns], [parts.ID, *it.column_names]) for name, (ids, it) in self.nodes.items()
        }
        groups = {
            "edges": {name: _as_table(rows) for name, rows in self.edges.items()},
            "nodes": nodes,
            "removed": {name: pa.table({parts.ID: ids}) for name, ids in self.removed.items()},
            "removed_edges": {name: _as_table(rows) for name, rows in self.removed_edges.items()},
        }
        return {f"{group}/{name}": it for group, tables in groups.items() for name, it in tables.items() if len(it)}

    def write(self, segment: Segment) -> None:
        """In a new folder of the segment, so that it stays whole while erasure writes it again."""
        folder = uuid.uuid4().hex[:8]
        for name, table in self.tables().items():
            parts.write_part(segment, f"{folder}/{name}.parquet", table)
        segment.finish({"latest": self.latest})

    @classmethod
    def read(cls, segment: Segment) -> Change:
        change = cls(latest=segment.manifest["latest"])
        for file in segment.manifest["files"]:
            (_, group, name), table = file.removesuffix(".parquet").split("/"), parts.read_part(segment, file)
            if group.endswith("edges"):
                getattr(change, group)[name] = _as_rows(table)
            else:
                ids = table[parts.ID].combine_chunks()
                getattr(change, group)[name] = (ids, table.drop_columns(parts.ID)) if group == "nodes" else ids
        return change

    def without(self, graph_edges: dict[str, Any], among: Among, reason: str, removals: bool = True) -> Change:
        """With no row that names some nodes. `graph_edges` is the job's `edges`."""
        dropped = {name: Counter(counts) for name, counts in self.dropped.items()}

        def edges(tables: dict[str, EdgeRows]) -> dict[str, EdgeRows]:
            return {
                name: without(rows, graph_edges[name], among, dropped.setdefault(name, Counter()), reason)
                for name, rows in tables.items()
            }

        nodes = {}
        for name, (ids, columns) in self.nodes.items():
            kept = ~among(name, ids)
            nodes[name] = ids.filter(kept), columns.filter(kept) if columns.num_columns else columns
            dropped[name] = dropped.get(name, Counter()) + Counter({reason: int(np.count_nonzero(~kept))})
        if not removals:
            return replace(self, edges=edges(self.edges), nodes=nodes, dropped=dropped)
        removed = {name: ids.filter(~among(name, ids)) for name, ids in self.removed.items()}
        return Change(edges(self.edges), nodes, removed, edges(self.removed_edges), dropped, self.latest)

    def within(self, job: Job) -> Change:
        """Less the tables and columns that this job, which may be a later or an earlier one, does not have."""

        def only(table: pa.Table, names: Iterable[str]) -> pa.Table:
            return table.select([it for it in table.column_names if it.removeprefix(encoded_column("")) in names])

        def edges(tables: dict[str, EdgeRows]) -> dict[str, EdgeRows]:
            found = {}
            for name in filter(job.edges.__contains__, tables):
                rows, own = tables[name], job.edges[name]
                unused = {"times": own.time, "weights": own.weight, "relations": own.relation}
                features = rows.features and only(rows.features, own.features)
                found[name] = replace(
                    rows, features=features or None, **{key: None for key, it in unused.items() if not it}
                )
            return found

        columns = {name: job.nodes[name].columns if name in job.nodes else [] for name in job.node_types}
        nodes = {
            name: (ids, only(table, columns[name])) for name, (ids, table) in self.nodes.items() if name in columns
        }
        removed = {name: ids for name, ids in self.removed.items() if name in columns}
        latest = {name: time for name, time in self.latest.items() if name in job.edges and job.edges[name].time}
        return Change(edges(self.edges), nodes, removed, edges(self.removed_edges), latest=latest)


def read_id_tables(graph: LiveGraph, given: Any, name: str) -> dict[str, pa.Array]:
    """By type and as text, from tables or from lists of ids."""

    def read(node_type: str, it: Any) -> pa.Array:
        ids = read_listed_ids(graph.base, node_type, it) if is_table(it) else as_ids(it)
        values = [value for value in (ids.to_pylist() if isinstance(ids, pa.Array) else ids) if value is not None]
        if node_type not in graph.base.text_types:  # one spelling, whatever else the list holds
            values = [value if (number := as_integer(value)) is None else number for value in values]
        return pa.array(map(as_text_id, values), TEXT)

    return {node_type: read(node_type, it) for node_type, it in check_by_type(graph.base, given, name).items()}


def _check_size(tables: list[Any]) -> None:
    if (rows := sum(open_source(table).row_estimate() for table in tables)) > MOST_ROWS:
        raise QueryError(
            f"An update takes up to {MOST_ROWS:,} rows, and this one has about {rows:,}. "
            "Divide it, or add the rows to the job's tables and run the job again."
        )


def _stored_ids(graph: LiveGraph, node_type: str, ids: pa.Array) -> pa.Array:
    if node_type in graph.base.text_types or ids.type != TEXT:
        return ids.cast(TEXT) if node_type in graph.base.text_types else ids
    numbers = list(map(as_integer, ids.to_pylist()))
    if None in numbers:
        raise DataError(
            f"The model's {node_type} ids are integers, and {ids[numbers.index(None)].as_py()!r} is not one. Fix the "
            "row, or add it to the job's tables and run the job again, which makes all these ids text."
        )
    return pa.array(numbers, pa.int64())


def storable(graph: LiveGraph, change: Change) -> Change:
    """With the ids and columns that it adds in the graph's types."""
    base, edges, nodes = graph.base, {}, {}
    for name, rows in change.edges.items():
        ends = {
            f"{end}s": _stored_ids(graph, base.relations[name][end], getattr(rows, f"{end}s"))
            for end in ("source", "target")
        }
        features = rows.features if has_features(base.relations[name]) else None
        features = features and like_stored(features, graph.edge_schema(name), graph.job.edges[name].features, name)
        edges[name] = EdgeRows(**vars(rows) | ends | {"features": features})
    for name, (ids, columns) in change.nodes.items():
        features = graph.job.nodes[name].features if name in graph.job.nodes else {}
        nodes[name] = _stored_ids(graph, name, ids), like_stored(columns, graph.node_schema(name), features, name)
    return replace(change, edges=edges, nodes=nodes)


def _check_clear(name: str, added: EdgeRows, removed: EdgeRows) -> None:
    tables = [_as_table(rows) for rows in (added, removed)]
    keys = [it for it in ("_source", "_target", "_time", "_kind") if all(it in table.column_names for table in tables)]
    first, second = (pa.table({key: table[key].cast(TEXT) for key in keys}) for table in tables)
    if len(both := first.join(second, keys, join_type="left semi")):
        raise DataError(
            f"The {name} edge from {both['_source'][0].as_py()!r} to {both['_target'][0].as_py()!r} is both added "
            "and removed. Leave it out of one file, or make two updates."
        )


def read_change(graph: LiveGraph, erased: Erased, edges: Any, nodes: Any, remove: Any, remove_edges: Any) -> Change:
    base, dropped = graph.base, dict[str, Counter[str]]()
    _check_size(
        [
            *by_relation(edges).values(),
            *check_by_type(base, nodes, "nodes").values(),
            *by_relation(remove_edges).values(),
        ]
    )
    added = read_edge_tables(base, edges, dropped)
    removed_edges = read_edge_tables(base, remove_edges, dropped, identities=True)
    for name, rows in added.items():
        job_edges = graph.job.edges[name]
        for column, values, effect in (
            (job_edges.time, rows.times, "the latest time"),
            (job_edges.weight, rows.weights, "weight 1"),
        ):
            if column and values is None and len(rows):
                warnings.warn(f"The new {name} edges have no column {column!r}, so they get {effect}.", stacklevel=4)
        if name in removed_edges:
            _check_clear(name, rows, removed_edges[name])
    removed = read_id_tables(graph, remove, "remove")

    def is_removed(node_type: str, ids: pa.Array) -> np.ndarray:
        return np.asarray(pc.is_in(ids.cast(TEXT), removed.get(node_type, ids[:0]).cast(TEXT)))

    change = storable(graph, Change(added, read_node_tables(base, nodes, whole=True), removed, removed_edges, dropped))
    change = change.without(graph.job.edges, is_removed, "name a node that is being removed", removals=False)
    return change.without(graph.job.edges, erased.among, ERASED)
