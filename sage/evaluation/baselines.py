"""What the report measures a model beside. None is tuned."""

from importlib.util import find_spec

import numpy as np
import scipy.sparse

from sage.core.adjacency import Adjacency
from sage.core.ragged import Ragged
from sage.core.threads import parallel_ranges, thread_count
from sage.retrieval.covisits import MAX_HISTORY, Covisits
from sage.retrieval.exact import NOTHING, exact_search

ALS_SETTINGS = {"factors": 64, "alpha": 10.0, "regularization": 10.0, "iterations": 10}
ALS_UP_TO_EDGES = 5_000_000


def popularity(degrees: np.ndarray, barred: Ragged, k: int) -> np.ndarray:
    ranked = np.argsort(-degrees, kind="stable")[: k + int(barred.lengths.max())]
    ones = np.ones((len(barred), 1), np.float32)
    return exact_search(degrees.astype(np.float32)[:, None], ones, k, barred, np.sort(ranked))[0]


def item_knn(graph: Covisits, histories: Adjacency, barred: Ragged, k: int) -> np.ndarray:
    """Each item of the history votes for its nearest co-visited items, by their cosine."""
    top = np.full((len(histories), k), NOTHING)

    def fill(start: int, stop: int) -> None:
        lists = histories.take(np.arange(start, stop), MAX_HISTORY)
        neighbours = graph.neighbours[lists.indices]
        real = neighbours >= 0
        places = (np.broadcast_to(lists.owners[:, None], real.shape)[real], neighbours[real])
        votes = scipy.sparse.csr_array(
            (graph.similarity[lists.indices][real], places), (len(lists), len(graph.neighbours))
        )
        for row in range(len(lists)):
            items, scores = (
                values[votes.indptr[row] : votes.indptr[row + 1]] for values in (votes.indices, votes.data)
            )
            best = items[np.argsort(-scores)[: k + len(barred[start + row])]]
            best = best[~np.isin(best, barred[start + row], kind="sort", assume_unique=True)][:k]
            top[start + row, : len(best)] = best

    parallel_ranges(fill, len(histories), 256)
    return top


def als(targets: Adjacency, items: int, users: np.ndarray, barred: Ragged, k: int, seed: int) -> np.ndarray | None:
    """None if `implicit` is not installed or the graph is large. `users` are rows of `targets`."""
    if find_spec("implicit") is None or len(targets.indices) > ALS_UP_TO_EDGES:
        return None
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    pairs = Ragged.from_pairs(targets.owners, targets.indices, len(targets))
    lists = (
        np.ones(len(pairs.values), np.float32),
        pairs.values.astype(np.int32),
        pairs.offsets.astype(np.int32),
    )
    with threadpool_limits(1, "blas"):
        model = AlternatingLeastSquares(**ALS_SETTINGS, num_threads=thread_count(), random_state=seed % 2**32)
        model.fit(scipy.sparse.csr_matrix(lists, (len(targets), items)), show_progress=False)
    return exact_search(model.item_factors, model.user_factors[users], k, barred)[0]
