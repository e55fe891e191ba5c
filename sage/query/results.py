"""The user's side of a ranked query: ids and filters in, a table out."""

import os
import warnings
from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError, UnknownId
from sage.query.output import plain
from sage.store.graph import title_column
from sage.store.live import LiveGraph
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

    def __init__(self, graph: LiveGraph, node_type: str) -> None:
        self.graph, self.node_type, self._count = graph, node_type, graph.count(node_type)
        self._meets = lru_cache(32)(self._evaluate)

    def __len__(self) -> int:
        return self._count

    @cached_property
    def _kept(self) -> pa.Table:
        nodes = self.graph.job.nodes.get(self.node_type)
        return self.graph.columns(self.node_type, [name for name in nodes.keep if name != "id"] if nodes else [])

    @cached_property
    def _kept_arrays(self) -> dict[str, Any]:
        return {
            name: it.chunk(0) if it.num_chunks == 1 else it
            for name, it in zip(self.kept_names, self._kept.columns, strict=True)
        }

    @cached_property
    def kept_names(self) -> list[str]:
        return list(self._kept.column_names)

    @cached_property
    def title(self) -> str | None:
        return title_column(self._kept.schema)

    def kept(self, rows: np.ndarray) -> dict[str, pa.Array]:
        if not self.kept_names:
            return {}
        taken = pa.array(places := self.graph.places(self.node_type, rows))
        return {
            name: it.take(taken) if isinstance(it, pa.Array) else take_chunked(it, places)
            for name, it in self._kept_arrays.items()
        }

    @cached_property
    def ids(self) -> pa.Array:
        return plain(self.graph.ids(self.node_type))

    @property
    def order(self) -> np.ndarray:
        """The rows that are not removed."""
        return self.graph.order(self.node_type)

    @cached_property
    def degrees(self) -> np.ndarray:
        """As of the last export."""
        stored = self.graph.stored_lists.degrees_of(self.graph.base.ranges[self.node_type])
        return np.pad(stored.astype(np.float32), (0, len(self) - len(stored)))

    @property
    def example(self) -> Any:
        """An id that is not removed, if there is one."""
        alive = self.graph.alive(self.node_type)
        return self.ids[0 if alive is None else int(alive.argmax())].as_py() if len(self) else None

    def find(self, ids: list[Any] | pa.Array) -> np.ndarray:
        return self.graph.find(self.node_type, ids)

    def rows(self, ids: list[Any] | pa.Array, advice: str = "") -> np.ndarray:
        rows = self.find(ids)
        if len(rows) and rows.min() < 0:
            unknown = ids[int(rows.argmin())]
            raise UnknownId(
                f"{self.graph.base.segment.output} has no {self.node_type} with the id "
                f"{unknown.as_py() if isinstance(unknown, pa.Scalar) else unknown!r}. "
                f"Its ids look like {self.example!r}. {advice or 'Check the id.'}"
            )
        return rows

    def whole_columns(self, names: Iterable[str]) -> dict[str, Any]:
        """Those of the kept columns, in the order of the rows."""
        places = self.graph.places(self.node_type, np.arange(len(self)))
        unchanged = len(self._kept) == len(self.graph.base.ranges[self.node_type])
        return {name: self._kept[name] if unchanged else self._kept[name].take(places) for name in names}

    def _evaluate(self, where: str) -> np.ndarray:
        from sage.tables.expressions import Condition

        condition, own_name = Condition(where, QueryError), self.graph.job.id_column(self.node_type)
        used = {name.casefold() for name in condition.columns}
        columns = {"id": self.ids} | ({} if own_name.lower() == "id" else {own_name: self.ids})
        columns |= {name: pa.nulls(len(self)) for name in self.kept_names}
        columns |= self.whole_columns(name for name in self.kept_names if name.casefold() in used)
        return condition.holds(pa.table(columns))

    def allowed(self, where: str | None, exclude: Any, only: Any) -> np.ndarray | None:
        """A mask of the nodes that may be returned, or None for all. Ids that are not here are passed over."""
        if not isinstance(where, str | None):
            raise QueryError(f"`where` is {where!r:.60}. Give SQL as text, such as 'year >= 2010'.")
        exclude = [] if exclude is None else as_ids(exclude)
        alive = self.graph.alive(self.node_type)
        if where is None and only is None and not len(exclude):
            return alive
        mask = np.ones(len(self), bool) if alive is None else alive.copy()
        if where is not None:
            mask &= self._meets(where)
        if only is not None:
            rows = self.find(self.listed(only) if is_table(only) else as_ids(only))
            if len(rows) and rows.max() < 0:
                warnings.warn(f"`only` lists no known {self.node_type}, so there are no results.", stacklevel=2)
            listed = np.zeros(len(self), bool)
            listed[rows[rows >= 0]] = True
            mask &= listed
        rows = self.find(exclude)
        mask[rows[rows >= 0]] = False
        return mask

    def listed(self, table: Any) -> pa.Array:
        from sage.query.given import read_listed_ids

        return read_listed_ids(self.graph.base, self.node_type, table)

    def no_results(self, queries: pa.Array) -> pa.Table:
        return self.ranked(queries, np.empty((0, 0), np.int64), np.empty((0, 0), np.float32))

    def ranked(self, queries: pa.Array, rows: np.ndarray, scores: np.ndarray) -> pa.Table:
        """`query, rank, id, score` and the kept columns, from (queries, k) rows padded with -1."""
        query, rank = (rows >= 0).nonzero()
        chosen = rows[query, rank]
        columns = [queries.take(query), pa.array(rank + 1), self.ids.take(chosen), pa.array(scores[query, rank])]
        return pa.Table.from_arrays(
            [*columns, *self.kept(chosen).values()], ["query", "rank", "id", "score", *self.kept_names]
        )
