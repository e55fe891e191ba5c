"""From query vectors and histories to ranked candidates. Queries and the report both go through here."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.ragged import Ragged
from sage.core.threads import parallel_ranges, serial_blas
from sage.retrieval.exact import NOTHING, in_rank_order
from sage.retrieval.index import Index

if TYPE_CHECKING:
    from sage.retrieval.rerank import Reranker

_QUERIES_A_PIECE = 128
_MOST_FIT_QUERIES = 12_000


@dataclass(frozen=True)
class Queries:
    """`histories` lists candidate rows, oldest first. `selves` has each query's own row, or -1."""

    vectors: np.ndarray
    histories: Adjacency
    selves: np.ndarray

    def __len__(self) -> int:
        return len(self.vectors)

    def take(self, rows: np.ndarray) -> Queries:
        return Queries(self.vectors[rows], self.histories.take(rows), self.selves[rows])

    @property
    def strangers(self) -> np.ndarray:
        """Queries with no edges and no features, whose vector is only the bias coordinate."""
        return ~self.vectors[:, :-1].any(axis=1) & (self.histories.degrees == 0)

    def barred(self, exclude_seen: bool) -> Ragged:
        own = np.flatnonzero(self.selves >= 0)
        seen = self.histories if exclude_seen else self.histories.rows(0, 0)
        return Ragged.from_pairs(np.append(seen.owners, own), np.append(seen.indices, self.selves[own]), len(self))


def as_histories(lists: Adjacency, first_candidate: int) -> Adjacency:
    return replace(lists, indices=(lists.indices - first_candidate).astype(np.int32))


class Recommender:
    def __init__(self, index: Index, load_reranker: "Callable[[], Reranker] | None", exclude_seen: bool) -> None:
        self.index, self._load_reranker, self.exclude_seen = index, load_reranker, exclude_seen

    @cached_property
    def reranker(self) -> "Reranker":
        assert self._load_reranker
        return self._load_reranker()

    def top(
        self,
        queries: Queries,
        k: int,
        allowed: np.ndarray | None = None,
        exact: bool = False,
        rerank: bool = True,
        exclude_seen: bool | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Candidate rows and scores, (queries, at most k), padded with NOTHING. `allowed` is a mask."""
        exclude_seen = self.exclude_seen if exclude_seen is None else exclude_seen
        k, barred = min(k, len(self.index.vectors)), queries.barred(exclude_seen)
        if not (rerank and self._load_reranker) or (allowed is not None and not self._knows_any(allowed)):
            return self.index.search(queries.vectors, k, barred, allowed, exact)
        from sage.retrieval.rerank import FROM_VECTORS

        found, by_vector = self.index.search(queries.vectors, max(k, FROM_VECTORS), barred, allowed, exact)
        rows, scores = found[:, :k].copy(), by_vector[:, :k].copy()
        with_history = np.flatnonzero(self.reranker.with_covisits(queries.histories, found)[0].degrees)
        reranker = self.reranker

        def improve(start: int, stop: int) -> None:
            mine = with_history[start:stop]
            candidates, features = self._featured(queries.take(mine), found[mine, :FROM_VECTORS], allowed, exclude_seen)
            ranked = np.where(candidates < 0, np.float32(-np.inf), reranker.ranker(features))
            if k > FROM_VECTORS:  # the rest follow in the vectors' order, below every re-ranked one
                rest = found[mine, FROM_VECTORS:]
                taken = Ragged(np.arange(len(mine) + 1) * candidates.shape[1], candidates.ravel())
                rest[taken.filter(taken.values >= 0).contains(np.arange(len(mine))[:, None], rest)] = NOTHING
                lowest = np.where(candidates < 0, np.inf, ranked).min(axis=1, keepdims=True)
                below = np.where(rest < 0, -np.inf, lowest - 1e-3 * np.arange(1, rest.shape[1] + 1))
                candidates = np.hstack([candidates, rest])
                ranked = np.hstack([ranked, below.astype(np.float32)])
            best, ranked = in_rank_order(candidates.astype(np.int64), ranked)
            rows[mine], scores[mine] = best[:, :k], ranked[:, :k]

        with serial_blas():
            parallel_ranges(improve, len(with_history), _QUERIES_A_PIECE)
        if len(strangers := np.flatnonzero(queries.strangers)):
            ones = np.ones((len(strangers), 1), np.float32)
            rows[strangers], scores[strangers] = self._by_popularity.search(ones, k, barred.take(strangers), allowed)
        return rows, scores

    @cached_property
    def _by_popularity(self) -> Index:
        return Index(self.reranker.stranger_scores()[:, None])

    def _knows_any(self, allowed: np.ndarray) -> bool:
        return bool(self.reranker.graph.item_features[0].any(where=allowed))

    def _featured(
        self, queries: Queries, found: np.ndarray, allowed: np.ndarray | None, exclude_seen: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        found = found.astype(np.int32)
        extra = self.reranker.extra_candidates(queries.histories, found, exclude_seen)
        extra[extra == queries.selves[:, None]] = NOTHING
        if allowed is not None:
            extra[~allowed[extra]] = NOTHING
        candidates = np.hstack([found, extra])
        return candidates, self.reranker.features(queries.histories, candidates, queries.vectors, self.index.vectors)

    def fit_reranker(
        self, queries: Queries, truth: Ragged, strengths: np.ndarray, allowed: np.ndarray | None, seed: int
    ) -> None:
        """Neither the graph, the histories nor the vectors may have seen `truth`."""
        from sage.retrieval.ranker import fit_ranker
        from sage.retrieval.rerank import FROM_VECTORS, PRIOR_WEIGHTS

        self.reranker.fit_strangers(truth, queries.strangers)
        random = np.random.default_rng(seed)
        chosen = random.permutation(np.flatnonzero(queries.histories.degrees))[:_MOST_FIT_QUERIES]
        if not len(chosen):
            return
        queries = queries.take(chosen)
        found, _ = self.index.search(queries.vectors, FROM_VECTORS, queries.barred(self.exclude_seen), allowed)
        entries = Ragged(truth.offsets, np.arange(len(truth.values))).take(chosen)

        def examples(start: int, stop: int) -> tuple[np.ndarray, ...]:
            mine = np.arange(start, stop)
            candidates, features = self._featured(queries.take(mine), found[mine], allowed, self.exclude_seen)
            wanted = entries.take(mine)
            entry, column = np.nonzero(candidates[wanted.owners] == truth.values[wanted.values, None])
            mass, owners = np.zeros(candidates.shape, np.float32), wanted.owners[entry]
            # One user's many targets are neither one observation nor independent ones.
            mass[owners, column] = strengths[wanted.values[entry]] / np.sqrt(wanted.lengths[owners])
            useful = mass.any(axis=1)
            return (
                features[useful],
                mass[useful],
                np.where(candidates[useful] < 0, np.float32(-1e9), np.float32(0)),
            )

        pieces = parallel_ranges(examples, len(chosen), _QUERIES_A_PIECE)
        x, mass, offset = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
        del pieces
        self.reranker.ranker = fit_ranker(x, mass, offset, PRIOR_WEIGHTS, random)
