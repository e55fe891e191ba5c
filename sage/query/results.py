"""The user's side of a ranked query: ids and filters in, a table out."""

import os
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError
from sage.query.output import plain
from sage.store.graph import StoredGraph
from sage.store.spill import take_chunked


def as_ids(given: Any) -> list[Any] | pa.Array:
    """One id or many, from a list, an array or a column."""
    if isinstance(given, pa.Array | pa.ChunkedArray):
        return given.combine_chunks() if isinstance(given, pa.ChunkedArray) else given
    if hasattr(given, "columns"):
        raise QueryError("Expected ids, but got a table. Give one of its columns.")
    given = given.tolist() if hasattr(given, "tolist") else given
    many = isinstance(given, Iterable) and not isinstance(given, str | bytes)
    return [it.as_py() if isinstance(it, pa.Scalar) else it for it in (given if many else [given])]


def is_table(given: Any) -> bool:
    return isinstance(given, str | os.PathLike | Mapping) or hasattr(given, "columns")


def check_k(k: int) -> None:
    if not isinstance(k, int | np.integer) or k < 1:
        raise QueryError(f"k is {k!r}. Ask for 1 or more results.")


class Catalogue:
    """The nodes of one type, with their kept columns."""

    def __init__(self, graph: StoredGraph, node_type: str) -> None:
        self.graph, self.node_type, self.index = graph, node_type, graph.id_index(node_type)
        self._meets = lru_cache(32)(self._evaluate)

    def __len__(self) -> int:
        return len(self.index.ids)

    @cached_property
    def kept(self) -> pa.Table:
        nodes = self.graph.job.nodes.get(self.node_type)
        return self.graph.columns(self.node_type, [name for name in nodes.keep if name != "id"] if nodes else [])

    @cached_property
    def _kept_arrays(self) -> list[pa.Array]:
        return [column.chunk(0) if column.num_chunks == 1 else column for column in self.kept.columns]

    @cached_property
    def ids(self) -> pa.Array:
        return plain(self.index.ids)

    @property
    def order(self) -> np.ndarray:
        """The rows, by id."""
        return self.index.order

    def rows(self, ids: list[Any] | pa.Array, advice: str = "") -> np.ndarray:
        rows = self.index.find(ids)
        if len(rows) and rows.min() < 0:
            unknown = ids[int(rows.argmin())]
            raise QueryError(
                f"{self.graph.segment.output} has no {self.node_type} with the id "
                f"{unknown.as_py() if isinstance(unknown, pa.Scalar) else unknown!r}. "
                f"Its ids look like {self.ids[0].as_py()!r}. {advice or 'Check the id.'}"
            )
        return rows

    def _evaluate(self, where: str) -> np.ndarray:
        from sage.tables.expressions import Condition

        own_name = self.graph.job.id_column(self.node_type)
        columns = {"id": self.ids} | ({} if own_name.lower() == "id" else {own_name: self.ids})
        return Condition(where, QueryError).holds(
            pa.table(columns | dict(zip(self.kept.column_names, self.kept.columns, strict=True)))
        )

    def allowed(self, where: str | None, exclude: Any, only: Any) -> np.ndarray | None:
        """A mask of the nodes that may be returned, or None for all. Ids that are not here are passed over."""
        if not isinstance(where, str | None):
            raise QueryError(f"`where` is {where!r:.60}. Give SQL as text, such as 'year >= 2010'.")
        exclude = [] if exclude is None else as_ids(exclude)
        if where is None and only is None and not len(exclude):
            return None
        mask = np.ones(len(self), bool) if where is None else self._meets(where).copy()
        if only is not None:
            rows = self.index.find(self.listed(only) if is_table(only) else as_ids(only))
            if len(rows) and rows.max() < 0:
                warnings.warn(f"`only` lists no known {self.node_type}, so there are no results.", stacklevel=2)
            mask &= np.bincount(rows[rows >= 0], minlength=len(mask)) > 0
        rows = self.index.find(exclude)
        mask[rows[rows >= 0]] = False
        return mask

    def listed(self, table: Any) -> pa.Array:
        from sage.query.additions import open_source
        from sage.tables.readers import read_id_list
        from sage.tables.sources import match_column

        source, job = open_source(table), self.graph.job
        ends = [
            end.column
            for edges in job.edges.values()
            for end in (edges.source, edges.target)
            if end.type == self.node_type
        ]
        names = [job.id_column(self.node_type), *ends, "id"]
        columns = source.head(names).table.column_names
        column = next((name for name in names if match_column(name, columns)), names[0])
        return read_id_list(source, column, self.node_type in self.graph.text_types)

    def no_results(self, queries: pa.Array) -> pa.Table:
        return self.ranked(queries, np.empty((0, 0), np.int64), np.empty((0, 0), np.float32))

    def ranked(self, queries: pa.Array, rows: np.ndarray, scores: np.ndarray) -> pa.Table:
        """`query, rank, id, score` and the kept columns, from (queries, k) rows padded with -1."""
        query, rank = (rows >= 0).nonzero()
        chosen = pa.array(rows[query, rank])
        columns = [
            queries.take(query),
            pa.array(rank + 1),
            self.ids.take(chosen),
            pa.array(scores[query, rank]),
        ]
        columns += [
            column.take(chosen) if isinstance(column, pa.Array) else take_chunked(column, rows[query, rank])
            for column in self._kept_arrays
        ]
        return pa.Table.from_arrays(columns, names=["query", "rank", "id", "score", *self.kept.column_names])
