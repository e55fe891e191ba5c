"""A stored graph with its updates laid over it.

A type's *rows* count its stored nodes, and then its added ones. An added node's position is past every stored one.
A removed node keeps its row, but has no edges and cannot be found. An edge's *number* counts through the stored
lists, and then through the added edges.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.ragged import is_in, offsets_of, owners_of, spans
from sage.store import parts
from sage.store.deltas import POSITION, Delta, Latest, joined, tables_named
from sage.store.graph import StoredGraph
from sage.store.kinds import counted_at
from sage.store.sorting import edge_order
from sage.store.spill import take_chunked
from sage.tables.ids import IdIndex


@dataclass(frozen=True)
class _Added:
    """A type's added nodes, and an index of those that are not removed."""

    positions: np.ndarray
    ids: pa.Array
    living: np.ndarray
    index: IdIndex


def take_table(table: pa.Table, rows: np.ndarray) -> list[pa.Array]:
    return [it.chunk(0).take(rows) if it.num_chunks == 1 else take_chunked(it, rows) for it in table.columns]


class LiveGraph:
    def __init__(self, base: StoredGraph, deltas: Sequence[Delta] = ()) -> None:
        self.base, self.deltas, self.job = base, list(deltas), base.job
        self._types, self._keys = self.column("added", "type", np.int16), self.column("added", "key", np.uint64)
        self.removed = np.sort(self.column("removed", "position", np.int64))
        self.num_nodes = base.num_nodes + len(self._keys)
        self._kept: dict[Any, Any] = {}

    def __reduce__(self) -> tuple[type, tuple]:
        return LiveGraph, (self.base, self.deltas)

    def column(self, table: str, name: str, kind: type) -> np.ndarray:
        """Of all the deltas, end to end."""
        return np.concatenate([np.empty(0, kind), *(np.asarray(it[name]) for it in tables_named(self.deltas, table))])

    def _once(self, key: Any, make: Any) -> Any:
        return self._kept[key] if key in self._kept else self._kept.setdefault(key, make())

    def _added(self, node_type: str) -> _Added:
        def make() -> _Added:
            positions = self.base.num_nodes + np.flatnonzero(self._types == self.base.layout.type_number(node_type))
            tables = tables_named(self.deltas, f"ids/{node_type}")
            ids = joined(tables)[parts.ID].combine_chunks() if tables else pa.array([], pa.int64())
            living = np.flatnonzero(~is_in(positions, self.removed))
            return _Added(positions, ids, living, IdIndex.of(ids.take(living) if len(ids) else ids))

        found: _Added = self._once(("added", self.base.check_type(node_type)), make)
        return found

    def count(self, node_type: str) -> int:
        """Of rows, removed ones too."""
        return len(self._added(node_type).positions) + len(self.base.ranges[node_type])

    def ids(self, node_type: str) -> pa.Array:
        stored, added = self.base.ids(node_type), self._added(node_type).ids
        return self._once(("ids", node_type), lambda: pa.concat_arrays([stored, added])) if len(added) else stored

    def positions(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        """A row of -1 stays -1."""
        nodes = self.base.ranges[node_type]
        positions = np.where(rows < 0, -1, rows + nodes.start)
        if len(self._keys) and (new := rows >= len(nodes)).any():
            positions[new] = self._added(node_type).positions[rows[new] - len(nodes)]
        return positions

    def rows(self, node_type: str, positions: np.ndarray) -> np.ndarray:
        nodes = self.base.ranges[node_type]
        rows = positions - positions.dtype.type(nodes.start)
        if len(self._keys) and (new := positions >= self.base.num_nodes).any():
            rows[new] = len(nodes) + self._added(node_type).positions.searchsorted(positions[new])
        return rows

    def _by_node(self, stored: Any, added: np.ndarray, positions: np.ndarray) -> np.ndarray:
        values, new = np.empty(len(positions), added.dtype), positions >= self.base.num_nodes
        values[~new], values[new] = stored(positions[~new]), added[positions[new] - self.base.num_nodes]
        return values

    def keys(self, positions: np.ndarray) -> np.ndarray:
        return self._by_node(self.base.keys.take, self._keys, positions)

    def type_numbers(self, positions: np.ndarray) -> np.ndarray:
        stops = np.array([nodes.stop for nodes in self.base.ranges.values()])
        return self._by_node(lambda stored: stops.searchsorted(stored, "right"), self._types, positions)

    def find(self, node_type: str, ids: Any) -> np.ndarray:
        """Rows, with -1 for unknown and removed ids."""
        rows = self._once(("index", node_type), lambda: self.base.id_index(node_type)).find(ids)
        if len(self.removed):
            rows[is_in(self.positions(node_type, rows), self.removed)] = -1
        if len(self._keys) and (rows < 0).any() and len((added := self._added(node_type)).living):
            found = added.index.find(ids)
            rows = np.where(found < 0, rows, len(self.base.ranges[node_type]) + added.living[found])
        return rows

    def alive(self, node_type: str) -> np.ndarray | None:
        """A mask of rows, or None if none is removed."""

        def make() -> np.ndarray | None:
            gone = self.removed[self.type_numbers(self.removed) == self.base.layout.type_number(node_type)]
            return np.bincount(self.rows(node_type, gone), minlength=self.count(node_type)) == 0 if len(gone) else None

        return self._once(("alive", node_type), make) if len(self.removed) else None

    def order(self, node_type: str) -> np.ndarray:
        """The rows that are not removed: stored nodes by id, and then added ones by id."""
        stored, added, alive = self.base.id_index(node_type).order, self._added(node_type), self.alive(node_type)
        rows = np.append(stored, len(stored) + added.living[added.index.order]) if len(added.living) else stored
        return rows if alive is None else rows[alive[rows]]

    def _changed_rows(self, node_type: str) -> tuple[list[pa.Table], Latest]:
        tables = tables_named(self.deltas, f"nodes/{node_type}")
        return tables, self._once(("nodes", node_type), lambda: Latest.of(tables))

    def columns(self, node_type: str, names: list[str]) -> pa.Table:
        """The stored rows and then the changed ones; `places` says which row a node has."""
        stored, changed = self.base.columns(node_type, names), self._changed_rows(node_type)[0]
        return joined([stored, *(table.select(names) for table in changed)]) if names and changed else stored

    def places(self, node_type: str, rows: np.ndarray) -> np.ndarray:
        tables, latest = self._changed_rows(node_type)
        if not tables:
            return rows
        changed = latest.find(self.positions(node_type, rows))
        return np.where(changed < 0, rows, len(self.base.ranges[node_type]) + changed)

    def node_schema(self, node_type: str) -> pa.Schema:
        return self._schema(self.base.node_schema(node_type), f"nodes/{node_type}")

    def edge_schema(self, relation: str) -> pa.Schema:
        """Of its features."""
        return self._schema(
            parts.read_schema(self.base.segment, f"edge-features/{relation}.parquet"), f"edge-features/{relation}"
        )

    def _schema(self, stored: pa.Schema, name: str) -> pa.Schema:
        return joined(
            [stored.empty_table(), *(it[:0].select(stored.names) for it in tables_named(self.deltas, name))]
        ).schema

    def node_rows(self, node_type: str, rows: np.ndarray) -> pa.Table:
        """Every column of some nodes, given in rising order."""
        places, stored = self.places(node_type, rows), len(self.base.ranges[node_type])
        table, changed = self.base.node_rows(node_type, places[places < stored]), self._changed_rows(node_type)[0]
        if not table.num_columns or places.max(initial=-1) < stored:
            return table
        fresh = joined(changed).drop_columns(POSITION)
        fresh = pa.table(take_table(fresh, places[places >= stored] - stored), fresh.column_names)
        return joined([table, fresh]).take(np.argsort(np.argsort(places >= stored, kind="stable")))

    @cached_property
    def stored_lists(self) -> Adjacency:
        return self.base.lists()

    @cached_property
    def added_edges(self) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
        """Their owners, rising, with each one's place in the columns."""
        owners, kinds = self.column("edges", "owners", np.int64), self.stored_lists.columns()
        order = np.argsort(owners, kind="stable")
        return owners[order], order, {name: self.column("edges", name, it.dtype.type) for name, it in kinds.items()}

    @cached_property
    def _dropped(self) -> np.ndarray:
        return np.sort(self.column("dropped", "number", np.int64))

    def lists(self, positions: np.ndarray) -> tuple[Adjacency, np.ndarray]:
        """These nodes' lists, and their edges' numbers. A position that the graph lacks has an empty one."""
        stored, known = self.stored_lists, np.minimum(positions, self.base.num_nodes)
        offsets, numbers = spans(stored.indptr[known], stored.indptr[np.minimum(known + 1, self.base.num_nodes)])
        lists = stored.pick(offsets, numbers)
        if not self.deltas:
            return lists, numbers
        owners, order, columns = self.added_edges
        more, at = spans(owners.searchsorted(positions), owners.searchsorted(positions, "right"))
        added = {name: values[order[at]] for name, values in columns.items()}
        lists, order_of = with_edges(lists, owners_of(more), added)
        numbers = np.append(numbers, stored.indptr[-1] + order[at])[order_of]
        gone = is_in(numbers, self._dropped) | is_in(lists.indices, self.removed)
        gone |= np.repeat(is_in(positions, self.removed), lists.degrees)
        return (lists.filter(~gone), numbers[~gone]) if gone.any() else (lists, numbers)

    def history(self, lists: Adjacency) -> Adjacency:
        """Of query nodes' lists, the predicted relation's edges, as rows of candidates."""
        lists = lists.of_relations(self.base.predicted_codes(at_source=True))
        rows = self.rows(self.job.candidate_type, lists.indices).astype(np.int32, copy=False)
        return Adjacency(lists.indptr, **lists.columns() | {"indices": rows})

    def relation_numbers(self, lists: Adjacency, positions: np.ndarray) -> np.ndarray:
        """For each edge of these nodes' lists its relation's number, or -1 where it counts at its other end."""
        types = np.repeat(self.type_numbers(positions), lists.degrees)
        return counted_at(self.job, self.base.relations, np.repeat(positions, lists.degrees), types, lists.columns())

    @cached_property
    def feature_rows(self) -> int:
        """How many rows of edge features there are."""
        return sum(map(len, [*self.base.edge_features().values(), *tables_named(self.deltas, "gates")]))

    @cached_property
    def latest_times(self) -> dict[str, float]:
        """Of each relation that has times."""
        latest = {name: it["time_range"][1] for name, it in self.base.relations.items() if it["time_range"]}
        for table in tables_named(self.deltas, "latest"):
            latest |= dict(zip(table["relation"].to_pylist(), table["time"].to_pylist(), strict=True))
        return latest


def with_edges(lists: Adjacency, owners: np.ndarray, columns: dict[str, np.ndarray]) -> tuple[Adjacency, Any]:
    """The lists with more edges, in the store's order, and where each edge was in the old and the new, end to end."""
    if not len(owners):
        return lists, slice(None)
    every = {name: np.concatenate([it, columns[name]], dtype=it.dtype) for name, it in lists.columns().items()}
    order = edge_order(np.append(lists.owners, owners), every)
    indptr = lists.indptr + offsets_of(np.bincount(owners, minlength=len(lists)))
    return Adjacency(indptr, **{name: values[order] for name, values in every.items()}), order
