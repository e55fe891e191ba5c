"""Queries on Gowalla. The peers get Sage's own vectors and index, so the answers must agree."""

import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from bench.speed.measure import Sample, Turns, command, each_timed, timed, warmed
from bench.speed.trials import jobs
from bench.speed.workspace import K, Workspace

_QUERIES = 500


def vectors(job: jobs.Job, space: str, node_type: str) -> tuple[np.ndarray, np.ndarray]:
    """Ids in order, and their vectors."""
    jobs.publish(job)
    with tempfile.TemporaryDirectory() as folder:
        command("export", job["output"], "--to", folder, "--space", space)
        table = pq.read_table(Path(folder, node_type)).sort_by("id")
    values = table["embedding"].combine_chunks().flatten().to_numpy()
    return table["id"].to_numpy(), values.reshape(len(table), -1).copy()


def _edges(work: Workspace, part: str) -> list[np.ndarray]:
    table = pq.read_table(work.data("gowalla") / f"{part}.parquet")
    return [table[name].to_numpy().astype(np.int64) for name in ("user", "item")]


def _recall(work: Workspace, users: np.ndarray, items: np.ndarray) -> dict[str, float]:
    user, item = _edges(work, "test")
    hits = np.isin(user << 32 | item, users.astype(np.int64) << 32 | items)
    return {"results": len(items), "recall": float((hits / np.bincount(user)[user]).sum() / len(np.unique(user)))}


def _asked(work: Workspace) -> np.ndarray:
    return np.random.default_rng(0).choice(np.unique(_edges(work, "train")[1]), _QUERIES)


def sage_recommend(work: Workspace) -> Turns:
    model = jobs.served_model(work, "gowalla")

    def turn() -> Sample:
        seconds, table = timed(model.recommend, all=True, k=K, rerank=False)
        return Sample(seconds, _recall(work, table["query"].to_numpy(), table["id"].to_numpy()))

    return (turn() for _ in warmed(lambda: model.recommend(list(range(_QUERIES)), k=K, rerank=False)))


def implicit_recommend(work: Workspace) -> Turns:
    from implicit.cpu.als import AlternatingLeastSquares
    from scipy import sparse
    from threadpoolctl import threadpool_limits

    job, model = jobs.served_job(work, "gowalla"), AlternatingLeastSquares(num_threads=1)
    users, model.user_factors = vectors(job, "query", "user")
    items, model.item_factors = vectors(job, "candidate", "item")
    user, item = _edges(work, "train")
    places = (np.searchsorted(users, user), np.searchsorted(items, item))
    seen = sparse.csr_matrix((np.ones(len(user), np.float32), places), shape=(len(users), len(items)))
    shares = np.array_split(np.arange(len(users)), os.cpu_count() or 1)

    def run() -> np.ndarray:
        # A share of the users for each core, so that BLAS's and OpenMP's threads cannot spin against each other.
        with threadpool_limits(1), ThreadPoolExecutor(len(shares)) as pool:
            return np.concatenate(list(pool.map(lambda rows: model.recommend(rows, seen[rows], N=K)[0], shares)))

    while True:
        seconds, found = timed(run)
        yield Sample(seconds, _recall(work, np.repeat(users, K), items[found.ravel()]))


def sage_similar(work: Workspace) -> Turns:
    model, asked = jobs.served_model(work, "gowalla"), _asked(work).tolist()
    return warmed(
        lambda: each_timed(
            (model.similar([item], k=K) for item in asked),
            lambda table: {"summed scores": float(table["score"].to_numpy().sum())},
        )
    )


def faiss_similar(work: Workspace) -> Turns:
    import faiss

    job = jobs.served_job(work, "gowalla")
    items, values = vectors(job, "similar", "item")
    index = faiss.read_index(str(next(Path(job["output"]).glob("models/*/indexes/similar/item.*.faiss"))))
    if effort := jobs.report(job)["indexes"]["similar/item"]["effort"]:
        faiss.ParameterSpace().set_index_parameters(index, effort)
    asked = values[np.searchsorted(items, _asked(work)), None]
    return warmed(
        lambda: each_timed(
            (index.search(query, K + 1) for query in asked),  # the first result is the query itself
            lambda found: {"summed scores": float(found[0][0, 1:].sum())},
        )
    )
