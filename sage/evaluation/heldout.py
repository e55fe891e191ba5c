"""The edges that a split holds out, as each user's right answers."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from sage.core.ragged import Ragged, kept_offsets
from sage.core.seeds import derive, uniform
from sage.store.graph import StoredGraph
from sage.store.holdout import TEST, VALID
from sage.tables.ids import IdIndex
from sage.tables.readers import loosened, read_all_edges
from sage.tables.sources import Source

_MOST_EDGES = 1 << 17


@dataclass(frozen=True)
class HeldOut:
    """`users` are positions, or -1 for ids that the graph lacks, in a random order.

    `truth` lists candidate rows, with rows past the last for unknown items. `strengths` has, for each,
    the root of its weight, scaled to a mean of 1. `view` is the graph that may be used to predict them.
    """

    users: np.ndarray
    truth: Ragged
    strengths: np.ndarray
    view: str
    sampled: bool = False

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: np.ndarray) -> HeldOut:
        entries = Ragged(self.truth.offsets, np.arange(len(self.strengths))).take(rows)
        truth = Ragged(entries.offsets, self.truth.values[entries.values])
        return HeldOut(self.users[rows], truth, self.strengths[entries.values], self.view, self.sampled)

    def first(self, count: int) -> HeldOut:
        return self.take(np.arange(min(count, len(self))))

    def only(self, keep: np.ndarray) -> HeldOut:
        """With only these entries of `truth`, and the users who have one."""
        truth = Ragged(kept_offsets(self.truth.offsets, keep), self.truth.values[keep])
        kept = HeldOut(self.users, truth, self.strengths[keep], self.view, self.sampled)
        return kept.take(np.flatnonzero(truth.lengths))


def _rows_with_strangers(index: IdIndex, ids: pa.Array) -> np.ndarray:
    """Unknown ids get rows of their own, past the last."""
    rows = index.find(ids)
    rows[rows < 0] = len(index.ids) + np.asarray(ids.filter(rows < 0).dictionary_encode().indices)
    return rows


def _measurable(graph: StoredGraph) -> np.ndarray:
    """A user with very many edges is a crawler or a default id, and would cost more than all the others."""
    return graph.targets("all").degrees_of(graph.queries) <= _MOST_EDGES


def _from_file(graph: StoredGraph, path: str | pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    job, source = graph.job, Source(path)
    edges = loosened(job.edges[job.predicted], source).model_copy(
        update={"time": None, "features": {}, "relation": None}
    )
    rows = read_all_edges(source, edges, graph.text_types)
    users = _rows_with_strangers(graph.id_index(job.query_type), rows.sources)
    items = _rows_with_strangers(graph.id_index(job.candidate_type), rows.targets)
    keep = np.append(_measurable(graph), True)[np.minimum(users, len(graph.queries))]
    return users[keep], items[keep], None if rows.weights is None else rows.weights[keep]


def _from_graph(
    graph: StoredGraph, part: int, view: str, most: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    nodes, every = graph.queries, graph.targets("all")
    later = graph.targets("valid" if part == VALID else "all")
    users = np.flatnonzero((later.degrees_of(nodes) > graph.targets(view).degrees_of(nodes)) & _measurable(graph))
    users = users[np.argsort(uniform(users, derive(graph.job.seed, "users")))[: 2 * most]]
    lists = every.take(users + nodes.start)
    owners = users[lists.owners]
    held = graph.holdout.parts(lists, owners + nodes.start, graph.keys) == part
    weights = None if lists.weights is None else lists.weights[held]
    return owners[held], lists.indices[held] - graph.candidates.start, weights


def held_out(graph: StoredGraph, name: str, most: int) -> HeldOut | None:
    """The `valid` or `test` edges of at most so many users; None if there are none."""
    job, given = graph.job, getattr(graph.job.holdout, name)
    view = graph.view("train" if name == "valid" else "valid" if isinstance(given, float) else "all")
    if not isinstance(given, float):
        users, items, weights = _from_file(graph, given)
    elif given:
        users, items, weights = _from_graph(graph, VALID if name == "valid" else TEST, view, most)
    else:
        return None
    rows, owners = np.unique(users, return_inverse=True)
    truth = Ragged.from_pairs(owners, items, len(rows))
    strengths = np.ones(len(truth.values))
    if weights is not None and len(weights):
        pairs = np.unique(owners * (int(items.max()) + 1) + items, return_inverse=True)[1]
        strengths = np.sqrt(np.bincount(pairs, weights) / np.bincount(pairs))
        strengths /= strengths.mean()
    held = HeldOut(np.where(rows < len(graph.queries), rows + graph.queries.start, -1), truth, strengths, view)
    held = held.take(np.argsort(uniform(rows, derive(job.seed, "users")))[: 2 * most])
    # What can never be recommended is no fair target.
    fair = (
        held.truth.values + graph.candidates.start != held.users[held.truth.owners]
        if graph.queries == graph.candidates
        else True
    )
    seen = graph.targets(view).take(np.maximum(held.users, 0))
    seen = seen.filter((held.users >= 0)[seen.owners] & job.exclude_seen)
    held = held.only(
        fair
        & ~Ragged(seen.indptr, seen.indices - graph.candidates.start).contains(held.truth.owners, held.truth.values)
    )
    chosen = held.first(most)
    return HeldOut(chosen.users, chosen.truth, chosen.strengths, view, len(held) > most) if len(held) else None
