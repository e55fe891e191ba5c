"""Traverse samplers: which examples a step trains on. A step's examples are global; workers divide them."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sage.core.adjacency import SLAB, Adjacency
from sage.core.memory import large
from sage.core.ragged import Ragged, distinct, offsets_of, owners_of, spans
from sage.core.seeds import derive, uniform
from sage.core.threads import ranges
from sage.kernels.neighbours import shuffled
from sage.sampling.neighbours import Neighbours


@dataclass(frozen=True)
class Interactions:
    """The predicted relation: `targets` lists what each query node has, `sources` who has each candidate."""

    targets: Adjacency
    sources: Adjacency
    queries: range
    candidates: range
    keys: np.ndarray

    @property
    def edges(self) -> range:
        return self.targets.edges_of(self.queries)

    def popularity(self) -> np.ndarray:
        return self.sources.degrees_of(self.candidates)

    def audiences(self) -> np.ndarray:
        """How many distinct queries have each candidate. Of a hub's, only the latest are checked for repeats."""

        def count(lists: Adjacency, _: int) -> np.ndarray:
            latest = lists.latest(SLAB)
            return Ragged.from_pairs(latest.owners, latest.indices, len(lists)).lengths + lists.degrees - latest.degrees

        return np.concatenate(self.sources.map_rows(count, self.candidates))


@dataclass(frozen=True)
class Examples:
    """Each query with the nodes that it should rank first.

    Query–target pairs are hidden from the step's neighbourhoods, and so are the pairs in `also_hidden`.
    `times` has one entry a query; `weights` one a target.
    """

    queries: np.ndarray
    targets: Ragged
    weights: np.ndarray | None = None
    times: np.ndarray | None = None
    also_hidden: tuple[np.ndarray, np.ndarray] | None = None

    def hidden_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        first, second = self.also_hidden or (self.queries[:0], self.queries[:0])
        return np.concatenate([self.queries[self.targets.owners], first]), np.concatenate([self.targets.values, second])

    def part(self, rank: int, workers: int) -> Examples:
        rows = np.arange(rank, len(self.queries), workers)
        offsets, at = spans(self.targets.offsets[rows], self.targets.offsets[rows + 1])
        weights = None if self.weights is None else self.weights[at]
        times = None if self.times is None else self.times[rows]
        return Examples(self.queries[rows], Ragged(offsets, self.targets.values[at]), weights, times)


def epoch_slice(total: int, batch_size: int, step: int, seed: int) -> np.ndarray:
    """A step's share of range(total), which each epoch visits once in a new order."""
    steps = math.ceil(total / batch_size)
    epoch, number = divmod(step, steps)
    positions = np.arange(total * number // steps, total * (number + 1) // steps)
    shuffled(positions, total, derive(seed, "epoch", epoch) >> 1, positions)
    return positions


class Traverse:
    """Edges, each a query with one target. Subclass it and override `examples` for a sampler of your own."""

    def __init__(self, interactions: Interactions, batch_size: int, seed: int, temporal: bool = False) -> None:
        self.interactions, self.seed, self.temporal = interactions, seed, temporal
        self.batch_size = max(1, min(batch_size, self._largest_batch()))

    def _largest_batch(self) -> int:
        return len(self.interactions.edges) // 8  # or hiding the batch would leave little graph

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.interactions.edges) / self.batch_size)

    @cached_property
    def _by_time(self) -> list[np.ndarray]:
        span, times = self.interactions.edges, self.interactions.targets.times
        assert times is not None
        pairs = large(len(span), np.complex128)  # (time, edge): it sorts in place, so it can be mapped
        for start, stop in ranges(len(span), SLAB):
            pairs.real[start:stop] = times[span.start + start : span.start + stop]
            pairs.imag[start:stop] = np.arange(start, stop)
        pairs.sort()
        return np.array_split(pairs.imag, self.steps_per_epoch)

    def _edges(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        span = self.interactions.edges
        if self.temporal:  # a step's edges are close in time, since it sees only what came before them all
            edges = span.start + self._by_time[epoch_slice(self.steps_per_epoch, 1, step, self.seed)[0]].astype(int)
        else:
            edges = span.start + epoch_slice(len(span), self.batch_size, step, self.seed)
        return np.searchsorted(self.interactions.targets.indptr, edges, "right") - 1, edges

    def _from_edges(self, queries: np.ndarray, offsets: np.ndarray, edges: np.ndarray) -> Examples:
        lists = self.interactions.targets
        weights = None if lists.weights is None else lists.weights[edges]
        times = lists.times[edges[offsets[:-1]]] if self.temporal and lists.times is not None else None
        return Examples(queries, Ragged(offsets, lists.indices[edges]), weights, times)

    def examples(self, step: int) -> Examples:
        queries, edges = self._edges(step)
        return self._from_edges(queries, np.arange(len(edges) + 1), edges)


class ItemPairs(Traverse):
    """PinSage's pairs: an item is the query for the item that the same user took next."""

    def examples(self, step: int) -> Examples:
        lists = self.interactions.targets
        users, edges = self._edges(step)
        start, degree = lists.indptr[users], lists.indptr[users + 1] - lists.indptr[users]
        if lists.times is None:  # with no order, any other item of the user's will do
            jump = 1 + (uniform(edges, derive(self.seed, step)) * (degree - 1)).astype(np.int64)
            earlier = start + (edges - start + jump) % degree
        else:
            earlier = np.maximum(edges - 1, start)
        usable = lists.indices[earlier] != lists.indices[edges]
        users, edges, earlier = users[usable], edges[usable], earlier[usable]
        pairs = self._from_edges(lists.indices[earlier], np.arange(len(edges) + 1), edges)
        return Examples(pairs.queries, pairs.targets, pairs.weights, pairs.times, (users, pairs.targets.values))


class Histories(Traverse):
    """Nodes drawn by the root of their degree. Of up to WINDOW of their edges, a share are the targets."""

    WINDOW, TARGET_SHARE = 64, 0.3

    def __init__(self, interactions: Interactions, batch_size: int, seed: int, temporal: bool = False) -> None:
        super().__init__(interactions, batch_size, seed, temporal)
        self._window = Neighbours(interactions.targets, interactions.keys)
        queries = interactions.queries
        degrees = interactions.targets.degrees_of(queries)
        # One edge leaves no history to predict it from, so it is seldom worth a place.
        chances = np.sqrt(degrees) * np.where(degrees > 1, 1.0, 0.1)
        self._cumulative = np.cumsum(chances)
        drawn = np.minimum(self.batch_size * chances / self._cumulative[-1], 1)
        self._edges_a_step = float(drawn @ np.minimum(degrees, self.WINDOW))

    def _largest_batch(self) -> int:
        queries = self.interactions.queries
        return len(queries) // 4 if queries == self.interactions.candidates else 2 * len(queries)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.interactions.edges) / self._edges_a_step)

    def examples(self, step: int) -> Examples:
        lists, seed = self.interactions.targets, derive(self.seed, "histories", step)
        strata = np.arange(self.batch_size)
        marks = (strata + uniform(strata, seed)) * (self._cumulative[-1] / self.batch_size)
        users = distinct(np.searchsorted(self._cumulative, marks)) + self.interactions.queries.start
        users = users.astype(lists.indices.dtype)
        draws = uniform(self.interactions.keys[users], seed)
        if self.temporal:  # a run of edges is predicted from those before it
            start, stop = lists.indptr[users], lists.indptr[users + 1]
            cut = np.minimum(start + 1 + (draws * (stop - start - 1)).astype(np.int64), stop - 1)
            return self._from_edges(users, *spans(cut, np.minimum(stop, cut + self.WINDOW // 8)))
        window = self._window.hop(users, self.WINDOW, seed)
        sizes, owners = np.diff(window.offsets), owners_of(window.offsets)
        wanted = np.maximum((sizes * self.TARGET_SHARE + draws).astype(np.int64), 1)
        noise = (uniform(window.edges, seed + 1) * 2**24).astype(np.int64)  # type: ignore[arg-type]
        order = np.argsort((owners << 24) + noise)
        chosen = np.arange(len(owners)) - window.offsets[owners] < wanted[owners]
        assert window.edges is not None
        return self._from_edges(users, offsets_of(wanted), window.edges[order[chosen]])
