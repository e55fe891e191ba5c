"""An index whose vectors have since been changed and added to."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from sage.core.ragged import Ragged, is_in
from sage.retrieval.exact import NOTHING
from sage.retrieval.index import Index
from sage.retrieval.merged import Found, best_of


@dataclass(frozen=True)
class Part:
    """An index of some rows, which rise. `current` is false where a later part has the row."""

    index: Index
    rows: np.ndarray
    current: np.ndarray

    def _search(self, queries: np.ndarray, k: int, barred: Ragged, allowed: np.ndarray | None, exact: bool) -> Found:
        own = barred.filter(is_in(barred.values, self.rows))
        return self.index.search(queries, k, Ragged(own.offsets, self.rows.searchsorted(own.values)), allowed, exact)

    def search(
        self, queries: np.ndarray, k: int, barred: Ragged, allowed: np.ndarray | None, exact: bool, masked: bool
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Rows, scores, and for each query a score that none of this part's other current rows passes."""
        mask = None if allowed is None else allowed[: len(self.rows)] if self._is_prefix else allowed[self.rows]
        if masked:
            mask = self.current if mask is None else mask & self.current
        found, scores = self._search(queries, min(k + min(k, 10) * (not masked), len(self.rows)), barred, mask, exact)
        bound = np.where((found[:, -1] < 0) | masked | (found.shape[1] == len(self.rows)), -np.inf, scores[:, -1])
        return np.where((found >= 0) & self.current[found], self.rows[found], NOTHING), scores, bound

    @property
    def _is_prefix(self) -> bool:
        return bool(self.rows[-1] == len(self.rows) - 1)


class UpdatedIndex(Index):
    """Most changed vectors have hardly moved, so an old index is first searched as it is, and their old scores are
    thrown away. Only a query that this may have cheated of a result is asked again, with those rows masked."""

    def __init__(self, vectors: Any, parts: list[tuple[Index, np.ndarray]]) -> None:
        """`parts` are indexes with their rows, oldest first."""
        super().__init__(vectors)
        self._parts, taken = list[Part](), np.zeros(len(vectors), bool)
        for index, rows in reversed(parts):
            self._parts.append(Part(index, rows, ~taken[rows]))
            taken[rows] = True

    def _ask(self, queries: np.ndarray, k: int, *rule: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        found = [part.search(queries, k, *rule) for part in self._parts]
        rows, scores = best_of([(rows, scores) for rows, scores, _ in found], k)
        return rows, scores, np.flatnonzero(scores[:, -1] < np.max([bound for *_, bound in found], axis=0))

    def search(
        self, queries: np.ndarray, k: int, barred: Ragged, allowed: np.ndarray | None = None, exact: bool = False
    ) -> Found:
        rows, scores, unsure = self._ask(queries, k, barred, allowed, exact, exact)
        if len(unsure):
            rows[unsure], scores[unsure], _ = self._ask(queries[unsure], k, barred.take(unsure), allowed, exact, True)
        return rows, scores
