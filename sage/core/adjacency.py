"""Neighbour lists in compressed sparse row form."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sage.core.ragged import kept_offsets, owners_of, spans

EDGE_COLUMNS = ("indices", "relations", "times", "weights", "feature_rows")


@dataclass(frozen=True)
class Adjacency:
    """Row v lists v's neighbours over all relations, by (time, stable key).

    A relation's code is twice its number in the job, plus one where the row is the edge's source.
    `relations` is None when the job has one relation and its direction follows from the row.
    Edges of a relation that has no time column have time -inf.
    """

    indptr: np.ndarray
    indices: np.ndarray
    relations: np.ndarray | None = None
    times: np.ndarray | None = None
    weights: np.ndarray | None = None
    feature_rows: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.indptr) - 1

    @property
    def degrees(self) -> np.ndarray:
        return np.diff(self.indptr)

    @property
    def owners(self) -> np.ndarray:
        return owners_of(self.indptr)

    def columns(self) -> dict[str, np.ndarray]:
        return {name: values for name in EDGE_COLUMNS if (values := getattr(self, name)) is not None}

    def pick(self, indptr: np.ndarray, edges: np.ndarray | slice) -> "Adjacency":
        return Adjacency(indptr, **{name: values[edges] for name, values in self.columns().items()})

    def take(self, rows: np.ndarray, latest: int | None = None) -> "Adjacency":
        """The lists of some rows, each cut to its `latest` edges."""
        starts, stops = self.indptr[rows], self.indptr[rows + 1]
        return self.pick(*spans(np.maximum(starts, stops - latest) if latest else starts, stops))

    def rows(self, start: int, stop: int) -> "Adjacency":
        """The lists of a run of rows, sharing memory with these."""
        indptr = self.indptr[start : stop + 1]
        return self.pick(indptr - indptr[0], slice(indptr[0], indptr[-1]))

    def latest(self, most: int) -> "Adjacency":
        return self if self.degrees.max(initial=0) <= most else self.take(np.arange(len(self)), most)

    def gated_weights(self, gates: np.ndarray) -> np.ndarray | None:
        """Weights times the gate of each edge's feature row."""
        if self.feature_rows is None:
            return self.weights
        return gates[self.feature_rows] if self.weights is None else gates[self.feature_rows] * self.weights

    def filter(self, keep: np.ndarray) -> "Adjacency":
        return self.pick(kept_offsets(self.indptr, keep), keep)

    def row_ranges(self, edges: int, start: int = 0, stop: int | None = None) -> list[tuple[int, int]]:
        """Runs of rows with about so many edges and rows each."""
        stop = len(self) if stop is None else stop
        marks = np.arange(self.indptr[start], self.indptr[stop], edges)
        cuts = np.searchsorted(self.indptr, marks).clip(start, stop)
        bounds = sorted({*cuts.tolist(), *range(start, stop, edges), stop})
        return list(pairwise(bounds))
