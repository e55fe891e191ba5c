"""Edges that a request gives, listed at their ends as the store would list them, and matched with the stored ones.

An edge's identity is its relation, its ends and, if the request gives one, its time.
"""

from dataclasses import dataclass

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.ragged import is_in
from sage.store.kinds import target_codes
from sage.store.live import LiveGraph, with_edges
from sage.tables.readers import EdgeRows

Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Merged:
    """Some nodes' lists with the new edges. `added` has those, and `replaced` the stored ones that gave way."""

    lists: Adjacency
    added: Columns
    replaced: Columns


def _select(columns: Columns, rows: np.ndarray) -> Columns:
    return {name: values[rows] for name, values in columns.items()}


def _agree(first: Columns, second: Columns, names: list[str]) -> np.ndarray:
    """Which rows of the first have a row of the second with the same values in these columns."""

    def packed(columns: Columns) -> np.ndarray:
        columns = columns | ({"kinds": columns["relations"] // 2} if "kinds" in names else {})
        values = np.column_stack([columns[name].astype(np.float64) + 0.0 for name in names])
        return values.view(f"V{8 * len(names)}").ravel()

    return np.isin(packed(first), packed(second))


@dataclass(frozen=True)
class _Comparison:
    """Masks. New edges are `known` if stored, and `equal` if with that weight. Stored ones are `named` by a new
    edge, and `outdated` if that brings another weight and none confirms theirs."""

    known: np.ndarray
    equal: np.ndarray
    named: np.ndarray
    outdated: np.ndarray


class NewEdges:
    def __init__(self, graph: LiveGraph) -> None:
        self.graph = graph
        self._pieces: list[tuple[Columns, list[str], list[str]]] = []

    def _now(self, relation: str) -> float:
        """The time of an edge that is given none: its relation's latest or, where that could expire, the graph's."""
        edges, latest = self.graph.job.edges[relation], self.graph.latest_times
        if not edges.time:
            return -np.inf
        return latest[relation] if relation in latest and not edges.window else max(latest.values(), default=0.0)

    def add(
        self, relation: str, rows: EdgeRows, sources: np.ndarray, targets: np.ndarray, first_feature: int | None = None
    ) -> None:
        """An end of -1 drops the edge. `first_feature` is the first edge's feature row."""
        graph, count = self.graph, len(sources)
        about, stored = graph.base.relations[relation], graph.stored_lists.columns()
        columns = {
            "times": np.full(count, self._now(relation)) if rows.times is None else rows.times,
            "weights": np.ones(count, np.float32) if rows.weights is None else rows.weights,
            "feature_rows": np.full(count, -1) if first_feature is None else first_feature + np.arange(count),
            "row": np.arange(count),
        }
        either_way = about["source"] == about["target"] and not (about["directed"] or "kinds" in about)
        identity = ["owners", "indices", *["times"] * (rows.times is not None)]
        identity += ["kinds" if either_way else "relations"] * ("relations" in stored)
        # A row without its time may stand for any of the pair's edges, so it replaces none.
        reweighs = rows.weights is not None and (rows.times is not None or not graph.job.edges[relation].time)
        codes, ends = target_codes(graph.base.relations, relation, rows.relations, count), []
        for at_source in range(1 + graph.job.lists_sources(relation)):
            owners, others = (sources, targets) if at_source else (targets, sources)
            keeps_loops = not at_source or about["directed"] or "kinds" in about
            keep = (owners >= 0) & (others >= 0) & ((owners != others) | keeps_loops)
            ends.append(_select({"owners": owners, "indices": others, "relations": codes + at_source, **columns}, keep))
        listed = {name: np.concatenate([end[name] for end in ends]) for name in ends[0]}
        self._pieces.append((listed, identity, identity + ["weights"] * reweighs))

    @staticmethod
    def _compare(new: Columns, stored: Columns, identity: list[str], equality: list[str]) -> _Comparison:
        # Few of a hub's edges join a pair that a new edge does, and only those are compared.
        pairs = [(it["owners"].astype(np.int64) << 32) + it["indices"] for it in (new, stored)]
        near = np.flatnonzero(is_in(pairs[1], np.sort(pairs[0])))
        close, masks = _select(stored, near), np.zeros((2, len(pairs[1])), bool)
        if not len(near):
            return _Comparison(*np.zeros((2, len(pairs[0])), bool), *masks)
        equal = _agree(new, close, equality)
        masks[0, near] = _agree(close, new, identity)
        masks[1, near] = _agree(close, _select(new, ~equal), identity) & ~_agree(close, new, equality)
        return _Comparison(_agree(new, close, identity), equal, *masks)

    def _compared(self, positions: np.ndarray, lists: Adjacency) -> list[tuple[Columns, _Comparison]]:
        stored, found = lists.columns() | {"owners": np.repeat(positions, lists.degrees)}, []
        for listed, *names in self._pieces:
            new = _select(listed, is_in(listed["owners"], positions))
            found.append((new, self._compare(new, stored, *names)))
        return found

    def merge(self, positions: np.ndarray) -> Merged:
        """For nodes in rising order. An edge that is already stored counts once, with its new weight."""
        lists, numbers = self.graph.lists(positions)
        replaced, names = np.zeros(len(numbers), bool), ["owners", *lists.columns()]
        kept = [_select(lists.columns(), numbers[:0]) | {"owners": positions[:0]}]
        for new, found in self._compared(positions, lists):
            kept.append(_select(new, ~found.equal))
            replaced |= found.outdated
        added = {name: np.concatenate([it[name] for it in kept], dtype=kept[0][name].dtype) for name in names}
        at = np.flatnonzero(replaced)
        gone = _select(lists.columns() | {"number": numbers}, at) | {
            "owners": positions[lists.indptr.searchsorted(at, "right") - 1]
        }
        lists = lists.filter(~replaced) if len(at) else lists
        return Merged(with_edges(lists, positions.searchsorted(added["owners"]), added)[0], added, gone)

    def matches(self) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
        """The numbers and owners of the stored edges that these name, and for each table its rows that name any."""
        positions = np.unique(np.concatenate([np.empty(0, np.int64), *(it["owners"] for it, *_ in self._pieces)]))
        lists, numbers = self.graph.lists(positions)
        compared, named = self._compared(positions, lists), np.zeros(len(numbers), bool)
        for _, found in compared:
            named |= found.named
        rows = [np.unique(new["row"][found.known]) for new, found in compared]
        return numbers[named], np.repeat(positions, lists.degrees)[named], rows
