"""Nodes' degrees as a step may see them, for models that normalise by them."""

import numpy as np

from sage.core.adjacency import Adjacency
from sage.sampling.hidden import Hidden
from sage.sampling.neighbours import Neighbours

_MOST_COUNTED = 256


class Degrees:
    """Hidden and later edges do not count. So that hubs cost no more, a node with 256 others keeps its full degree."""

    def __init__(self, adjacency: Adjacency, keys: np.ndarray) -> None:
        self._sampler = Neighbours(adjacency, keys)

    def of(self, nodes: np.ndarray, hidden: Hidden, before: np.ndarray | None) -> np.ndarray:
        indptr = self._sampler.adjacency.indptr
        degrees = (indptr[nodes + 1] - indptr[nodes]).astype(np.float32)
        if before is not None or len(hidden.table):
            rows = np.flatnonzero(np.isin(nodes, [hidden.first, hidden.second]) | (before is not None))
            limits = None if before is None else np.full(len(rows), before.min(initial=np.inf))
            visible = np.diff(self._sampler.hop(nodes[rows], _MOST_COUNTED, 0, hidden, limits).offsets)
            degrees[rows] = np.where(visible < _MOST_COUNTED, visible, degrees[rows])
        return degrees
