"""Node states between passes: stored rows, with those of changed and new nodes laid over them."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.features import FeatureRows

# Bounds the cost of a hub.
MOST_NEIGHBOURS = 1024


@dataclass(frozen=True)
class Chunk:
    """Nodes of one type to compute. Nodes that are not stored have positions past the graph's last."""

    node_type: str
    positions: np.ndarray
    keys: np.ndarray
    lists: Adjacency
    features: Callable[[], FeatureRows]

    def __len__(self) -> int:
        return len(self.positions)


@dataclass(frozen=True)
class Rows:
    """The states of the positions from `first` on. Any other node's state is zero."""

    first: int
    values: np.ndarray

    def holds(self, positions: np.ndarray) -> np.ndarray:
        return (positions >= self.first) & (positions < self.first + len(self.values))

    def at(self, positions: np.ndarray) -> np.ndarray:
        inside = self.holds(positions)
        if inside.all():
            return self.values.take(positions - self.first, axis=0)
        values = np.zeros((len(positions), self.values.shape[1]), np.float32)
        values[inside] = self.values[positions[inside] - self.first]
        return values


@dataclass
class States:
    """`fresh` holds the states just computed for `positions`, which rise.

    A node reads its own fresh state. Its neighbours read that only if it is `shared` (new, or with new
    features), and otherwise the stored one, so one node's vector does not depend on who is embedded with it.
    """

    stored: dict[str, Rows]
    positions: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    shared: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    fresh: dict[str, np.ndarray] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.stored

    def own(self, name: str, chunk: Chunk) -> np.ndarray:
        if name in self.fresh:
            return self.fresh[name][np.searchsorted(self.positions, chunk.positions)]
        return self.stored[name].at(chunk.positions)

    def table(self, name: str, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A table, and each neighbour's row in it."""
        stored = self.stored[name]
        overlaid = name in self.fresh and self.shared.any()
        if not overlaid and isinstance(stored.values, np.ndarray) and stored.holds(neighbours).all():
            return stored.values, neighbours - neighbours.dtype.type(stored.first)
        nodes, rows = np.unique(neighbours, return_inverse=True)
        values = stored.at(nodes)
        if overlaid:
            at = np.minimum(np.searchsorted(self.positions, nodes), len(self.positions) - 1)
            changed = (self.positions[at] == nodes) & self.shared[at]
            values[changed] = self.fresh[name][at[changed]]
        return values, rows.astype(np.int32)

    def pool(self, name: str, lists: Adjacency, weights: np.ndarray | None = None) -> np.ndarray:
        """Each list's weighted sum of its neighbours' states or, with no weights, their mean."""
        from sage.kernels.host import gather_sum

        table, rows = self.table(name, lists.indices)
        return gather_sum(table, lists.indptr, rows, weights)


@dataclass(frozen=True)
class Pass:
    """One sweep over the nodes of some types. An output called `space/type` belongs to that type alone."""

    node_types: list[str]
    compute: Callable[[Chunk, States], dict[str, np.ndarray]]
