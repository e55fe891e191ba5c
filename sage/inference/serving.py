"""A recommender put together from a model's segment, or from states in memory."""

from dataclasses import fields
from typing import TYPE_CHECKING, Any

import numpy as np

from sage.inference.export import open_index
from sage.retrieval.covisits import Covisits, build_covisits
from sage.retrieval.recommender import Queries, Recommender, as_histories
from sage.store.graph import StoredGraph
from sage.store.segments import Segment

if TYPE_CHECKING:
    from sage.retrieval.rerank import Reranker


def covisits_of(graph: StoredGraph, view: str) -> Covisits:
    users, items = graph.queries, graph.candidates
    lists = (
        graph.targets(view).rows(users.start, users.stop),
        graph.sources(view).rows(items.start, items.stop),
    )
    return build_covisits(*lists, items.start)


def save_covisits(model: Segment, covisits: Covisits) -> None:
    for name, values in vars(covisits).items():
        model.put_array(f"covisits/{name}", values)


def open_recommender(graph: StoredGraph, model: Segment) -> Recommender:
    def load() -> "Reranker":
        from sage.retrieval.rerank import Reranker

        covisits = Covisits(*(model.array(f"covisits/{field.name}") for field in fields(Covisits)))
        return Reranker(covisits, model.described("tuning").get("rerank"))

    job = graph.job
    return Recommender(
        open_index(model, f"candidate/{job.candidate_type}"),
        load if job.task == "recommend" else None,
        job.exclude_seen,
    )


def stored_queries(graph: StoredGraph, view: str, users: np.ndarray, vectors: Any) -> Queries:
    """Queries for stored nodes, by position; -1 is a stranger. `vectors` has one for each."""
    known = users >= 0
    lists = graph.targets(view).take(np.maximum(users, 0))
    if not known.all():
        lists, vectors = lists.filter(known[lists.owners]), vectors * known[:, None]
        vectors[:, -1] = 1
    selves = np.where(known & (graph.queries == graph.candidates), users - graph.candidates.start, -1)
    return Queries(vectors, as_histories(lists, graph.candidates.start), selves)
