"""Node states between passes: stored rows, with those of changed and new nodes laid over them."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.features import FeatureRows
from sage.store.deltas import Latest, tables_named, vectors_in
from sage.store.live import LiveGraph

# Bounds the cost of a hub.
MOST_NEIGHBOURS = 1024
_WORTH_A_COMPILER = 1 << 19  # edges; for fewer, loading Numba takes longer than the work


def _not_local() -> FeatureRows:
    raise TypeError("only a local pass may read features")


@dataclass(frozen=True)
class Chunk:
    """Nodes of one type to compute. Nodes that are not stored have positions past the graph's last."""

    node_type: str
    positions: np.ndarray
    keys: np.ndarray
    lists: Adjacency
    features: Callable[[], FeatureRows] = _not_local

    def __len__(self) -> int:
        return len(self.positions)


class Patch:
    """The states that updates changed or added."""

    def __init__(self, tables: list[pa.Table]) -> None:
        self.latest, self._parts = Latest.of(tables), [vectors_in(table) for table in tables]

    def lay_over(self, values: np.ndarray, positions: np.ndarray) -> np.ndarray:
        places = self.latest.find(positions)
        hits = np.flatnonzero(places >= 0)
        parts = self.latest.starts.searchsorted(places[hits], "right") - 1
        for part in np.unique(parts):
            mine = hits[parts == part]
            values[mine] = self._parts[part][places[mine] - self.latest.starts[part]]
        return values


@dataclass(frozen=True)
class Rows:
    """The states of the positions from `first` on, and of those in the patch. Any other node's state is zero."""

    first: int
    values: np.ndarray
    patch: Patch | None = None

    def holds(self, positions: np.ndarray) -> np.ndarray:
        return (positions >= self.first) & (positions < self.first + len(self.values))

    def at(self, positions: np.ndarray) -> np.ndarray:
        inside = self.holds(positions)
        if inside.all():
            values = self.values.take(positions - self.first, axis=0)
        else:
            values = np.zeros((len(positions), self.values.shape[1]), np.float32)
            values[inside] = self.values[positions[inside] - self.first]
        return self.patch.lay_over(values, positions) if self.patch else values


def patched(rows: Rows, graph: LiveGraph, name: str) -> Rows:
    """A stored state, with what the graph's updates made of it."""
    tables = tables_named(graph.deltas, f"states/{name}")
    return Rows(rows.first, rows.values, Patch(tables)) if tables else rows


class ByRow:
    """A state of one type's nodes, read as an array: of all their rows, or of those `chosen`."""

    def __init__(self, graph: LiveGraph, node_type: str, state: Rows, chosen: np.ndarray | None = None) -> None:
        self._graph, self._type, self._state, self._chosen = graph, node_type, state, chosen
        self.shape = (graph.count(node_type) if chosen is None else len(chosen), state.values.shape[1])

    def __len__(self) -> int:
        return self.shape[0]

    def take(self, rows: np.ndarray, axis: int = 0) -> np.ndarray:
        return self._state.at(self._graph.positions(self._type, rows if self._chosen is None else self._chosen[rows]))

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        return self.take(np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows)


@dataclass
class States:
    """`fresh` holds the states just computed for `positions`, which rise.

    A node reads its own fresh state. Its neighbours read that only if it is `shared` (new since the export,
    or changed), and otherwise the stored one, so one node's vector does not depend on who is embedded with it.
    """

    stored: dict[str, Rows]
    positions: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    shared: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    fresh: dict[str, np.ndarray] = field(default_factory=dict)
    computed: dict[str, np.ndarray] = field(default_factory=dict)  # which of `positions`, for each fresh state

    def __contains__(self, name: str) -> bool:
        return name in self.stored

    def without(self, passes: list[Pass]) -> States:
        """Forget what these passes only hand to each other."""
        for name in (name for step in passes for name in step.passing):
            for kept in (self.stored, self.fresh):
                kept.pop(name, None)
        return self

    def own(self, name: str, chunk: Chunk) -> np.ndarray:
        if name in self.fresh:
            return self.fresh[name][np.searchsorted(self.positions, chunk.positions)]
        return self.stored[name].at(chunk.positions)

    def table(self, name: str, neighbours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A table, and each neighbour's row in it."""
        stored = self.stored[name]
        overlaid = name in self.fresh and self.shared.any()
        if not (overlaid or stored.patch) and isinstance(stored.values, np.ndarray) and stored.holds(neighbours).all():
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
        table, rows = self.table(name, lists.indices)
        if len(self.positions) and len(rows) < _WORTH_A_COMPILER and "numba" not in sys.modules:
            shares = np.repeat(1 / np.maximum(lists.degrees, 1), lists.degrees) if weights is None else weights
            sums = [
                shares[start:stop].astype(np.float32) @ table[rows[start:stop]]
                for start, stop in pairwise(lists.indptr)
            ]
            return np.array(sums, np.float32).reshape(len(lists), table.shape[1])
        from sage.kernels.host import gather_sum

        return gather_sum(table, lists.indptr, rows, weights)


@dataclass(frozen=True)
class Pass:
    """One sweep over the nodes of some types. An output called `space/type` belongs to that type alone.

    A pass that is `local` reads only each node's own id and features. Outputs that are `passing` are read only by
    the same node's later passes, and so are never stored.
    """

    node_types: list[str]
    compute: Callable[[Chunk, States], dict[str, np.ndarray]]
    local: bool = False
    passing: tuple[str, ...] = ()
