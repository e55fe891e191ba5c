"""Negative samplers: the candidates that a step's queries share as wrong answers."""

import numpy as np

from sage.core.ragged import Ragged, offsets_of
from sage.core.sections import Walks
from sage.core.seeds import uniform
from sage.kernels.neighbours import draw_with_replacement
from sage.sampling.hidden import Hidden
from sage.sampling.neighbours import NO_VALUES
from sage.sampling.traverse import Examples, Interactions
from sage.sampling.walks import WalkNeighbours


class Negatives:
    """Uniform draws from the candidates that have edges. Subclass it and override `sample` for your own."""

    def __init__(self, interactions: Interactions) -> None:
        self.interactions = interactions
        self.popularity = interactions.popularity()
        self._pool = np.flatnonzero(self.popularity) + interactions.candidates.start

    def sample(self, examples: Examples, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Nodes, repeats allowed, and the chance that one draw had of giving each."""
        rows = np.empty(count, np.int64)
        draw_with_replacement(NO_VALUES, len(self._pool), seed, rows)
        return self._pool[rows], np.full(count, 1 / len(self._pool))


class DegreeNegatives(Negatives):
    """Draws by degree^0.75."""

    def __init__(self, interactions: Interactions) -> None:
        super().__init__(interactions)
        self._cumulative = np.cumsum(self.popularity**0.75)

    def sample(self, examples: Examples, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        rows = np.empty(count, np.int64)
        draw_with_replacement(self._cumulative, len(self._cumulative), seed, rows)
        return rows + self.interactions.candidates.start, self.popularity[rows] ** 0.75 / self._cumulative[-1]


class InBatchNegatives(Negatives):
    """The targets of the step's other queries."""

    def sample(self, examples: Examples, count: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
        nodes = examples.targets.values
        if len(nodes) > count:
            nodes = nodes[np.argpartition(uniform(np.arange(len(nodes)), seed), count)[:count]]
        return nodes, self.popularity[nodes - self.interactions.candidates.start] / len(self.interactions.edges)


class HardNegatives:
    """Candidates at given ranks of the query's personalised PageRank, as estimated by walks.

    Where walks reach fewer nodes than the ranks ask for, the ranks shrink in proportion.
    """

    def __init__(self, interactions: Interactions, ranks: tuple[int, int]) -> None:
        self._first, self._last = min(ranks), max(ranks)
        walks = Walks(count=min(self._last, len(interactions.candidates)), length=4, restart=0.3)
        self._walks = WalkNeighbours(interactions.targets, interactions.keys, walks, interactions.candidates)

    def sample(self, queries: np.ndarray, count: int, seed: int, hidden: Hidden) -> Ragged:
        ranked = self._walks.hop(queries, self._last, seed, hidden)
        reached = np.diff(ranked.offsets)
        rows = np.flatnonzero(reached)
        draws = uniform(self._walks.keys[queries[rows], None] + np.arange(count, dtype=np.uint64), seed)
        share = self._first / self._last
        ranks = ((share + (1 - share) * draws) * reached[rows, None]).astype(np.int64)
        ranks = np.minimum(ranks, reached[rows, None] - 1)
        return Ragged(offsets_of(count * (reached > 0)), ranked.indices[ranked.offsets[rows, None] + ranks].ravel())
