"""A recommender measured on held-out edges over the whole catalogue, beside the baselines."""

from typing import Any

import numpy as np

from sage.evaluation import baselines
from sage.evaluation.heldout import HeldOut
from sage.evaluation.metrics import K, ranking_metrics, summary
from sage.retrieval.covisits import Covisits
from sage.retrieval.recommender import Queries, Recommender, as_histories
from sage.store.graph import StoredGraph, title_column

_HEAD_SHARE = 0.2
_EXAMPLES = 5


def _rankings(
    graph: StoredGraph,
    held: HeldOut,
    recommender: Recommender,
    queries: Queries,
    covisits: Covisits,
    allowed: np.ndarray | None,
) -> dict[str, np.ndarray]:
    job, k = graph.job, min(K, len(graph.candidates))
    barred = queries.barred(job.exclude_seen)
    degrees = graph.sources(held.view).degrees_of(graph.candidates)
    tops = {"model": recommender.top(queries, k, allowed)[0]}
    if job.task == "recommend":
        tops["vectors alone"] = recommender.top(queries, k, allowed, rerank=False)[0]
    tops["popularity"] = baselines.popularity(degrees, barred, k)
    others = {"item-kNN": baselines.item_knn(covisits, queries.histories, barred, k)}
    targets, users = graph.targets(held.view), graph.queries
    if len(targets.edges_of(users)) <= baselines.ALS_UP_TO_EDGES and not graph.sharded:
        rows = np.maximum(held.users - users.start, 0)
        lists = as_histories(targets.rows(users.start, users.stop), graph.candidates.start)
        if (top := baselines.als(lists, len(degrees), rows, barred, k, job.seed)) is not None:
            others["ALS"] = top
    strangers = (queries.histories.degrees == 0)[:, None]
    return tops | {name: np.where(strangers, tops["popularity"], top) for name, top in others.items()}


def _examples(graph: StoredGraph, held: HeldOut, queries: Queries, top: np.ndarray) -> list[dict[str, Any]]:
    job = graph.job
    nodes = job.nodes.get(job.candidate_type)
    table = graph.columns(job.candidate_type, nodes.keep if nodes else [])
    titled = title_column(table.schema)
    ids = graph.ids(job.candidate_type)

    def title(row: int) -> str:
        return str((table[titled][row].as_py() if titled else None) or ids[row].as_py())

    return [
        {
            "query": graph.ids(job.query_type)[held.users[row] - graph.queries.start].as_py(),
            "history": [title(item) for item in queries.histories.rows(row, row + 1).indices[::-1][:5]],
            "recommended": [
                {"title": title(item), "hit": bool(item in held.truth[row])} for item in top[row, :10] if item >= 0
            ],
        }
        for row in np.flatnonzero(queries.histories.degrees)[:_EXAMPLES]
    ]


def measure_ranking(
    graph: StoredGraph,
    held: HeldOut,
    recommender: Recommender,
    queries: Queries,
    covisits: Covisits,
    allowed: np.ndarray | None,
) -> dict[str, Any]:
    tops = _rankings(graph, held, recommender, queries, covisits, allowed)
    degrees = graph.sources(held.view).degrees_of(graph.candidates)
    of_truth = np.append(degrees, 0)[np.minimum(held.truth.values, len(degrees))]
    head = np.quantile(degrees[degrees > 0], 1 - _HEAD_SHARE)
    slices = {
        "all": np.ones(len(of_truth), bool),
        "users with a history": (queries.histories.degrees > 0)[held.truth.owners],
        "new users": (queries.histories.degrees == 0)[held.truth.owners],
        "new items": of_truth == 0,
        "long tail": (of_truth > 0) & (of_truth <= head),
    }
    measured = {}
    for name, keep in slices.items():
        truth = held.truth.filter(keep)
        if len(rows := np.flatnonzero(truth.lengths)):
            metrics = {method: ranking_metrics(top[rows], truth.take(rows)) for method, top in tops.items()}
            methods = {method: {key: summary(values) for key, values in it.items()} for method, it in metrics.items()}
            measured[name] = {"users": len(rows), "edges": int(keep.sum()), "methods": methods}
    unseen = len(degrees) - queries.barred(graph.job.exclude_seen).lengths
    return {
        "k": K,
        "sampled": held.sampled,
        "catalogue": len(degrees),
        "chance_recall": float(np.minimum(K / np.maximum(unseen, 1), 1).mean()),
        "slices": measured,
        "coverage": {method: len(np.unique(top[top >= 0])) / len(degrees) for method, top in tops.items()},
        "examples": _examples(graph, held, queries, tops["model"]),
    }
