"""Re-ranking of vector candidates by what the graph says of them and the query's history.

A query is a history, never a user id, so known users and new ones are treated alike. Candidates are
(queries, columns) distinct item rows, padded with -1; features are relative to a query's own candidates.
"""

import threading
from typing import Any

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.ragged import Ragged
from sage.core.spread import at_hand
from sage.kernels import rerank as kernels
from sage.kernels.host import NO_WEIGHTS, gather_dot
from sage.retrieval.covisits import MAX_HISTORY, MAX_USERS, Covisits
from sage.retrieval.ranker import Ranker, fit_linear

FROM_VECTORS, FROM_PEERS, REPEATS = 200, 50, 100
_MAX_PEERS = 32

# The features in order, and the linear weights that scarce validation data shrinks to.
PRIOR = {
    "popularity": -0.15,
    "popularity_slow": 0.0,
    "popularity_medium": 0.3,
    "popularity_fast": 0.15,
    "age": -0.5,
    "crowding": -0.35,
    "vector": 0.2,
    "vector_rank": 0.15,
    "ridge": 0.2,
    "ridge_absolute": 0.15,
    "ridge_recent": 0.0,
    "ridge_weighted": 0.0,
    "nearest": 0.3,
    "peers": 0.5,
    "echo": 0.0,
    "peers_recent": 0.1,
    "seen": 0.7,
    "seen_count": 0.7,
    "seen_recent": 0.5,
    "history_length": 0.0,
}
PRIOR_WEIGHTS = np.array(list(PRIOR.values()), np.float32)


class Reranker:
    """`fitted` is the JSON of a fit; without one the priors serve."""

    def __init__(self, graph: Covisits, fitted: dict[str, Any] | None = None) -> None:
        self.graph, self._scratch = graph, threading.local()
        self.ranker = Ranker.from_json(fitted["ranker"]) if fitted else Ranker.plain(PRIOR_WEIGHTS)
        prior = [0, 0.8, 0.2, 0, 0] if graph.timed else [1, 0, 0, 0, 0]
        self.stranger_weights = np.array(fitted["strangers"] if fitted else prior, np.float32)

    def to_json(self) -> dict[str, Any]:
        return {"ranker": self.ranker.to_json(), "strangers": self.stranger_weights.tolist()}

    def _zeros(self) -> tuple[np.ndarray, np.ndarray]:
        """Two numbers a user and one an item, which the kernels leave as zeros."""
        if not hasattr(self._scratch, "arrays"):
            users, items = len(self.graph.user_scale), len(self.graph.neighbours)
            self._scratch.arrays = np.zeros((users, 2), np.float32), np.zeros(items, np.float32)
        return self._scratch.arrays

    def with_covisits(self, histories: Adjacency, candidates: np.ndarray) -> tuple[Adjacency, np.ndarray]:
        """Less the items that updates have added, of which the tables know nothing."""
        if (known := len(self.graph.neighbours)) == self.graph.item_features.shape[1]:
            return histories, candidates
        return histories.filter(histories.indices < known), np.where(candidates < known, candidates, np.int32(-1))

    def extra_candidates(self, histories: Adjacency, given: np.ndarray, exclude_seen: bool) -> np.ndarray:
        """Trending items, those of the closest users and, if they may repeat, the history's own."""
        graph, (overlap, votes), (histories, given) = self.graph, self._zeros(), self.with_covisits(histories, given)
        lists = (histories.indptr, histories.indices)
        repeats = np.full((len(given), REPEATS * (not exclude_seen)), -1, np.int32)
        if not exclude_seen:
            kernels.repeat_candidates(*lists, given, MAX_HISTORY, votes, repeats)
        extra = np.full((len(given), len(graph.trending) + FROM_PEERS), -1, np.int32)
        kernels.extra_candidates(
            *(*lists, np.hstack([given, repeats]), graph.trending, exclude_seen),
            *(graph.user_indptr, graph.user_items, graph.item_indptr, graph.item_users, graph.user_scale),
            *(MAX_HISTORY, MAX_USERS, _MAX_PEERS, overlap.reshape(-1), votes, extra),
        )
        return np.hstack([repeats, extra])

    def features(
        self, histories: Adjacency, candidates: np.ndarray, queries: np.ndarray, vectors: np.ndarray
    ) -> np.ndarray:
        """(queries, columns, len(PRIOR)); the rows of padding are finite and mean nothing."""
        graph, real = self.graph, candidates >= 0
        share = (real / np.maximum(real.sum(axis=1, keepdims=True), 1)).astype(np.float32)

        def mean(values: np.ndarray) -> np.ndarray:
            return np.einsum("...qc,qc->...q", values, share)[..., None]

        def relative(values: np.ndarray) -> np.ndarray:
            return values / (mean(np.abs(values)) + 1e-20)

        raw = np.zeros((kernels.CHANNELS, *candidates.shape), np.float32)
        past, known = self.with_covisits(histories, candidates)
        kernels.history_features(
            *(past.indptr, past.indices, NO_WEIGHTS if past.weights is None else past.weights, known),
            *(graph.neighbours, graph.similarity, graph.ridge, graph.item_indptr, graph.item_users),
            *(graph.user_scale, MAX_HISTORY, MAX_USERS, self._zeros()[0], raw),
        )
        items = graph.item_features.take(candidates, axis=1)
        offsets = np.arange(len(candidates) + 1) * candidates.shape[1]
        table, rows = at_hand(vectors, np.maximum(candidates, 0).ravel())
        vector = gather_dot(queries, table, offsets, rows).reshape(candidates.shape)
        vector = (vector - mean(vector)) * real
        order = np.argsort(np.where(real, -vector, np.inf), axis=1)
        rank = np.empty_like(vector)
        np.put_along_axis(rank, order, 4 - np.log(np.arange(order.shape[1]) + 3), axis=1)
        ridge = np.arcsinh(relative(raw[kernels.RIDGE]))
        peers = np.log(relative(raw[kernels.PEERS]) + 0.1)
        # How much a candidate resembles the strongest other candidates.
        strength = np.maximum(relative(np.exp(ridge + peers) * real) - 1, 0)
        echo = np.zeros_like(strength)
        kernels.spread(known, strength, graph.neighbours, graph.similarity, echo)
        columns = [
            *(items - mean(items)),
            vector / (np.sqrt(mean(vector**2)) + 1e-20),
            rank,
            ridge,
            np.arcsinh(20 * raw[kernels.RIDGE]),
            # Variants enter as differences, which are zero without times or weights.
            (np.arcsinh(relative(raw[kernels.RIDGE_RECENT])) - ridge) * graph.timed,
            np.arcsinh(relative(raw[kernels.RIDGE_WEIGHTED])) - ridge,
            np.arcsinh(relative(raw[kernels.NEAREST])),
            peers,
            np.arcsinh(relative(echo)),
            (np.log(relative(raw[kernels.PEERS_RECENT]) + 0.1) - peers) * graph.timed,
            raw[kernels.SEEN_RECENT] > 0,
            np.log1p(raw[kernels.SEEN]),
            np.log1p(3 * raw[kernels.SEEN_RECENT]) * graph.timed,
            np.broadcast_to(np.log(histories.degrees.clip(1, MAX_HISTORY) / 20)[:, None], candidates.shape),
        ]
        return np.moveaxis(np.stack(columns, dtype=np.float32), 0, 2)

    def stranger_scores(self) -> np.ndarray:
        """Each item's score for a query of which nothing is known: a blend of its popularities."""
        scores = self.stranger_weights @ self.graph.item_features[: len(self.stranger_weights)]
        return np.where(self.graph.item_features[0] > 0, scores, scores.min() - 1)

    def fit_strangers(self, truth: Ragged, strangers: np.ndarray) -> None:
        """Fit to all users, and then to those with no history, shrinking to the first fit."""
        known = self.graph.item_features[0] > 0
        x = np.ascontiguousarray(self.graph.item_features[: len(self.stranger_weights), known].T)[None]
        shares = np.maximum(truth.lengths, 1) ** -0.5
        for users in (shares, shares * strangers):
            mass = np.bincount(truth.values, users[truth.owners], len(known))[: len(known)][None, known].astype(
                np.float32
            )
            self.stranger_weights = fit_linear(x, mass, np.zeros_like(mass), self.stranger_weights)
