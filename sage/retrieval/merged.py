"""An index in shards. Each is asked for its own best, and the answers are merged."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from sage.core.hosts import Host
from sage.core.ragged import Ragged
from sage.core.spread import Piece, Spread
from sage.retrieval.exact import NOTHING, in_rank_order
from sage.retrieval.index import Index

Found = tuple[np.ndarray, np.ndarray]


def best_of(found: Sequence[Found], k: int) -> Found:
    """Of several answers to the same queries."""
    rows, scores = (np.hstack(arrays) for arrays in zip(*found, strict=True))
    best, ranked = in_rank_order(rows, np.where(rows < 0, np.float32(-np.inf), scores))
    return best[:, :k], ranked[:, :k]


class MergedIndex(Index):
    """`shards` are the indexes of runs of the vectors' rows."""

    def __init__(self, vectors: np.ndarray, shards: dict[range, Index]) -> None:
        super().__init__(vectors)
        self._shards, self._spans = shards, list(shards)

    def _ask(self, calls: Sequence[tuple[Any, ...]]) -> list[Found]:
        return [shard.search(*call) for shard, call in zip(self._shards.values(), calls, strict=True)]

    def search(
        self, queries: np.ndarray, k: int, barred: Ragged, allowed: np.ndarray | None = None, exact: bool = False
    ) -> Found:
        calls = []
        for span in self._spans:
            own = barred.filter((barred.values >= span.start) & (barred.values < span.stop))
            mask = None if allowed is None else allowed[span.start : span.stop]
            calls.append((queries, min(k, len(span)), Ragged(own.offsets, own.values - span.start), mask, exact))
        found = self._ask(calls)
        rows = [
            np.where(rows < 0, NOTHING, rows + span.start) for span, (rows, _) in zip(self._spans, found, strict=True)
        ]
        return best_of([(own, scores) for own, (_, scores) in zip(rows, found, strict=True)], k)


def _search_here(host: Host, piece: Piece, *call: Any) -> Found:
    vectors, index = host.kept[piece.key], host.kept.get(f"{piece.key}/index")
    return (index if index and index.vectors is vectors else Index(vectors)).search(*call)


class SpreadIndex(MergedIndex):
    """Each host searches the vectors that it holds: through its index of them, if it has built one."""

    def __init__(self, vectors: Any) -> None:
        super().__init__(vectors, {})
        self._spans = [range(piece.start, piece.stop) for piece in vectors.pieces]

    def _ask(self, calls: Sequence[tuple[Any, ...]]) -> list[Found]:
        return list(self.vectors.at_owners(_search_here, calls))  # type: ignore[attr-defined]


def exact_index(vectors: np.ndarray) -> Index:
    return SpreadIndex(vectors) if isinstance(vectors, Spread) else Index(vectors)
