"""A recommender put together from a model's segment, or from states in memory."""

from dataclasses import fields, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from sage.core.job import Job
from sage.inference.indexing import open_updated_index
from sage.retrieval.covisits import NO_CROWDING, Covisits, build_covisits
from sage.retrieval.recommender import Queries, Recommender, as_histories
from sage.store.cache import EntryWriter
from sage.store.deltas import POSITION, tables_named, vectors_in
from sage.store.graph import StoredGraph
from sage.store.live import LiveGraph
from sage.store.segments import Segment

if TYPE_CHECKING:
    from sage.retrieval.rerank import Reranker

_MOST_COVISIT_EDGES = 1 << 25


def covisit_edges(job: Job) -> int:
    """The most edges that the re-ranker's tables are made from."""
    return min(_MOST_COVISIT_EDGES, (job.graph.memory or 1 << 62) // 128)


def covisits_of(graph: StoredGraph, view: str) -> Covisits:
    def build(writer: EntryWriter) -> None:
        found = build_covisits(graph.targets(view), graph.sources(view), graph.queries, graph.candidates, most)
        for name, values in vars(found).items():
            writer.put(name, values)

    most = covisit_edges(graph.job)
    return Covisits(**graph.derived("covisits", view, build, graph.job.predicted, most))


def save_covisits(model: Segment, covisits: Covisits) -> None:
    for name, values in vars(covisits).items():
        model.put_array(f"covisits/{name}", values)


def _updated_signals(graph: LiveGraph, stored: np.ndarray) -> np.ndarray:
    """The items' popularity and age, with what updates have made of them.

    Crowding stays the export's. An item that had none for want of edges, and now has edges, gets the usual.
    """
    name, tables = graph.job.candidate_type, tables_named(graph.deltas, "signals")
    if not tables:
        return stored
    signals = np.pad(stored, ((0, 0), (0, graph.count(name) - stored.shape[1])), constant_values=NO_CROWDING)
    some = stored[:, :: 1 + stored.shape[1] // 10_000]
    usual = some[-1].mean(where=some[0] > 0)
    for table in tables:
        rows, fresh = graph.rows(name, np.asarray(table[POSITION])), vectors_in(table).T
        unmeasured = (fresh[0] > 0) & (signals[-1, rows] == NO_CROWDING)
        signals[:-1, rows], signals[-1, rows[unmeasured]] = fresh[:-1], usual
    return signals


def open_recommender(graph: LiveGraph, model: Segment) -> Recommender:
    def load() -> "Reranker":
        from sage.retrieval.rerank import Reranker

        covisits = Covisits(*(model.array(f"covisits/{field.name}") for field in fields(Covisits)))
        covisits = replace(covisits, item_features=_updated_signals(graph, covisits.item_features))
        return Reranker(covisits, model.described("tuning").get("rerank"))

    job = graph.job
    index = open_updated_index(graph, model, f"candidate/{job.candidate_type}")
    return Recommender(index, load if job.task == "recommend" else None, job.exclude_seen)


def stored_queries(graph: StoredGraph, view: str, users: np.ndarray, vectors: Any) -> Queries:
    """Queries for stored nodes, by position; -1 is a stranger. `vectors` has one for each."""
    known = users >= 0
    lists = graph.targets(view).take(np.maximum(users, 0))
    if not known.all():
        lists, vectors = lists.filter(known[lists.owners]), vectors * known[:, None]
        vectors[:, -1] = 1
    selves = np.where(known & (graph.queries == graph.candidates), users - graph.candidates.start, -1)
    return Queries(vectors, as_histories(lists, graph.candidates.start), selves)
