"""Time without a unit: an edge's age is the share of the training edges that came after it."""

from dataclasses import dataclass

import numpy as np

from sage.core.adjacency import Adjacency

HALF_LIVES = (1 / 16, 1 / 64, 1 / 256)
_KNOTS = 2049
_MOST_TIMES = 1 << 22


@dataclass(frozen=True)
class Clock:
    """`knots` are evenly spaced quantiles of the edges' times, and empty if there are none."""

    knots: np.ndarray

    @classmethod
    def of(cls, lists: Adjacency, nodes: range) -> Clock:
        times = np.empty(0) if lists.times is None else lists.spaced("times", nodes, _MOST_TIMES)
        times = np.sort(times[np.isfinite(times)])
        return cls(times[np.linspace(0, len(times) - 1, _KNOTS).astype(int)] if len(times) else times)

    @property
    def runs(self) -> bool:
        return len(self.knots) > 0

    def ages(self, times: np.ndarray) -> np.ndarray:
        """From 0, for the latest edges and any after them, to 1."""
        return (1 - np.searchsorted(self.knots, times, "right") / len(self.knots)).astype(np.float32)

    def recent_counts(self, lists: Adjacency) -> np.ndarray:
        """(lists, half-lives): each list's edges, counted less as they age."""
        counts = np.zeros((len(lists), len(HALF_LIVES)), np.float32)
        for slab in lists.slabs() if self.runs and lists.times is not None else ():
            ages, owners = self.ages(slab.times), slab.owners  # type: ignore[arg-type]
            for column, half_life in enumerate(HALF_LIVES):
                counts[:, column] += np.bincount(owners, np.exp2(-ages / np.float32(half_life)), len(lists))
        return counts
