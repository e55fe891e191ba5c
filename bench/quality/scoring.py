"""One scorer for every method. It shares no code with Sage, so that a fault there cannot flatter it."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import scipy.sparse as sp

from bench.quality.sets import Data

K = 20
CHUNK_CELLS = 1 << 24  # dense scores held at once
Scorer = Callable[[np.ndarray], np.ndarray]  # rows of users -> (users, items) scores
Figures = dict[str, float]


class Exam:
    """The users who have a history and a test item that they have not seen; `only` narrows them to some ids.

    Test items that training never saw count as misses.
    """

    def __init__(self, data: Data, k: int = K, only: np.ndarray | None = None) -> None:
        self.k = k
        self.user_ids = pd.Index(data.train.user.unique()).sort_values()
        known = pd.Index(data.train.item.unique()).sort_values()
        self.item_ids = known.append(pd.Index(data.test.item.unique()).difference(known))
        self._seen, test = self._matrix(data.train), self._matrix(data.test)
        self.train = self._seen[:, : len(known)]
        self.truth = test > self._seen
        chosen = True if only is None else self.user_ids.isin(only)
        self.users = np.flatnonzero((self.truth.getnnz(axis=1) > 0) & chosen)

    def _matrix(self, edges: pd.DataFrame) -> sp.csr_matrix:
        edges = edges[edges.user.isin(self.user_ids)].drop_duplicates(["user", "item"])
        places = self.user_ids.get_indexer(edges.user), self.item_ids.get_indexer(edges.item)
        return sp.csr_matrix((np.ones(len(edges), np.float32), places), (len(self.user_ids), len(self.item_ids)))

    def _figures(self, top: np.ndarray) -> Figures:
        """`top` has each examined user's columns, best first, and -1 for none."""
        hits = self.truth[self.users[:, None], np.maximum(top, 0)].toarray() & (top >= 0)
        wanted = self.truth.getnnz(axis=1)[self.users]
        gains = 1 / np.log2(np.arange(self.k) + 2)
        ndcg = hits @ gains / gains.cumsum()[np.minimum(wanted, self.k) - 1]
        return {"recall": float((hits.sum(axis=1) / wanted).mean()), "ndcg": float(ndcg.mean()), "users": len(top)}

    def score_results(self, results: pd.DataFrame) -> Figures:
        """Score ranked results, with the columns `query, rank, id`. A user who has none scores zero."""
        top = np.full((len(self.user_ids), self.k), -1)
        top[self.user_ids.get_indexer(results["query"]), results["rank"] - 1] = self.item_ids.get_indexer(results.id)
        return self._figures(top[self.users])

    def score(self, scorer: Scorer) -> Figures:
        """Score a method that scores the first so many of `item_ids`, leaving out what each user has seen."""
        tops, step = [], max(1, CHUNK_CELLS // len(self.item_ids))
        for users in np.split(self.users, range(step, len(self.users), step)):
            scores = scorer(users)
            scores[self._seen[users].nonzero()] = -np.inf
            top = np.argpartition(-scores, self.k, axis=1)[:, : self.k]
            order = np.argsort(-np.take_along_axis(scores, top, 1), axis=1, kind="stable")
            tops.append(np.take_along_axis(top, order, 1))
        return self._figures(np.concatenate(tops))
