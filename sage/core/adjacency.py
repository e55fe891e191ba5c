"""Neighbour lists in compressed sparse row form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from sage.core.memory import large
from sage.core.ragged import kept_offsets, owners_of, spans
from sage.core.threads import parallel_map

EDGE_COLUMNS = ("indices", "relations", "times", "weights", "feature_rows")
SLAB = 1 << 20  # edges that are worked on at once


@dataclass(frozen=True)
class Adjacency:
    """Row v lists v's neighbours over all relations, by (time, stable key).

    A relation's code is twice its number (see `sage.store.kinds`), plus one where the row is the edge's source.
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

    def pick(self, indptr: np.ndarray, edges: np.ndarray | slice) -> Adjacency:
        return Adjacency(indptr, **{name: values[edges] for name, values in self.columns().items()})

    def take(self, rows: np.ndarray, latest: int | None = None) -> Adjacency:
        """The lists of some rows, each cut to its `latest` edges."""
        starts, stops = self.indptr[rows], self.indptr[rows + 1]
        return self.pick(*spans(np.maximum(starts, stops - latest) if latest else starts, stops))

    def rows(self, start: int, stop: int) -> Adjacency:
        """The lists of a run of rows, sharing memory with these."""
        indptr = self.indptr[start : stop + 1]
        return self.pick(indptr - indptr[0], slice(indptr[0], indptr[-1]))

    def latest(self, most: int) -> Adjacency:
        return self if self.degrees.max(initial=0) <= most else self.take(np.arange(len(self)), most)

    def gated_weights(self, gates: np.ndarray) -> np.ndarray | None:
        """Weights times the gate of each edge's feature row."""
        if self.feature_rows is None:
            return self.weights
        return gates[self.feature_rows] if self.weights is None else gates[self.feature_rows] * self.weights

    def filter(self, keep: np.ndarray) -> Adjacency:
        return self.pick(kept_offsets(self.indptr, keep), keep)

    def slabs(self) -> Iterator[Adjacency]:
        """The same rows, with a run of the edges each time, so that not even a hub is handled whole."""
        total = int(self.indptr[-1])
        if total <= SLAB:
            yield self
            return
        for start in range(0, total, SLAB):
            yield self.pick(self.indptr.clip(start, start + SLAB) - start, slice(start, start + SLAB))

    def where(self, keep: Callable[[Adjacency], np.ndarray]) -> Adjacency:
        """As `filter`, with the mask made a slab at a time."""
        if self.indptr[-1] <= SLAB:
            return self.filter(keep(self))
        indptr = np.zeros_like(self.indptr)
        columns = {name: large(len(it), it.dtype) for name, it in self.columns().items()}
        for slab in self.slabs():
            kept = slab.filter(keep(slab))
            for name, values in kept.columns().items():
                columns[name][indptr[-1] : indptr[-1] + len(values)] = values
            indptr += kept.indptr
        return Adjacency(indptr, **{name: values[: indptr[-1]] for name, values in columns.items()})

    def of_relations(self, codes: list[int]) -> Adjacency:
        return self if self.relations is None else self.where(lambda slab: np.isin(slab.columns()["relations"], codes))

    def degrees_of(self, nodes: range) -> np.ndarray:
        return np.diff(self.indptr[nodes.start : nodes.stop + 1])

    def edges_of(self, nodes: range) -> range:
        return range(self.indptr[nodes.start], self.indptr[nodes.stop])

    def spaced(self, column: str, nodes: range, most: int) -> np.ndarray:
        """A column's values at evenly spaced edges of these nodes."""
        edges = self.edges_of(nodes)
        return np.asarray(getattr(self, column)[edges.start : edges.stop : 1 + len(edges) // most])

    def map_rows[Result](self, function: Callable[[Adjacency, int], Result], nodes: range) -> list[Result]:
        """function(lists, their first node) for runs of these nodes, in order."""
        runs = self.row_ranges(SLAB, nodes.start, nodes.stop)
        return parallel_map(lambda run: function(self.rows(*run), run[0]), runs)

    def row_ranges(self, edges: int, start: int = 0, stop: int | None = None) -> list[tuple[int, int]]:
        """Runs of rows with about so many edges and rows each."""
        stop = len(self) if stop is None else stop
        marks = np.arange(self.indptr[start], self.indptr[stop], edges)
        cuts = np.searchsorted(self.indptr, marks).clip(start, stop)
        bounds = sorted({*cuts.tolist(), *range(start, stop, edges), stop})
        return list(pairwise(bounds))
