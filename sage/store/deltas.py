"""What updates lay over a graph and its model: named Arrow tables, which deltas merge by appending.

Nodes are named by position, and a new node takes the next one. A table with a POSITION column is sorted by it, and
its rows replace those of earlier deltas.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from sage.core.ragged import offsets_of
from sage.store.segments import Segment

POSITION = "_position"


def vector_table(positions: np.ndarray, vectors: np.ndarray) -> pa.Table:
    lists = pa.FixedSizeListArray.from_arrays(np.ascontiguousarray(vectors, np.float32).ravel(), vectors.shape[1])
    return pa.table({POSITION: positions.astype(np.int64), "vector": lists})


def vectors_in(table: pa.Table) -> np.ndarray:
    lists = table["vector"].chunk(0)
    return np.asarray(lists.flatten()).reshape(len(lists), lists.type.list_size)


def joined(tables: list[pa.Table]) -> pa.Table:
    return pa.concat_tables(tables, promote_options="permissive")


class Delta:
    """Stored in a segment, or only in memory."""

    def __init__(self, tables: dict[str, pa.Table], segment: Segment | None = None) -> None:
        self._tables = segment.opened if segment else {name: it for name, it in tables.items() if len(it)}
        self.segment = segment

    def __reduce__(self) -> tuple[type, tuple]:
        return Delta, ({} if self.segment else self._tables, self.segment)

    @cached_property
    def names(self) -> list[str]:
        if self.segment is None:
            return list(self._tables)
        return [file.removesuffix(".arrow") for file in self.segment.files if file.endswith(".arrow")]

    def __getitem__(self, name: str) -> pa.Table:
        if name not in self._tables and self.segment:
            self._tables[name] = pa.ipc.open_file(pa.memory_map(str(self.segment.fetch(f"{name}.arrow")))).read_all()
        return self._tables[name]

    @property
    def size(self) -> int:
        return self.segment.manifest["bytes"] if self.segment else sum(it.nbytes for it in self._tables.values())

    def write(self, segment: Segment) -> None:
        for name in self.names:
            with segment.writing(f"{name}.arrow") as path, pa.ipc.new_file(str(path), self[name].schema) as file:
                file.write_table(self[name].combine_chunks())


def tables_named(deltas: Iterable[Delta], name: str) -> list[pa.Table]:
    return [delta[name] for delta in deltas if name in delta.names]


@dataclass(frozen=True)
class Latest:
    """Each position that some tables have, rising, and where its last row is when they are laid end to end."""

    positions: np.ndarray
    places: np.ndarray
    starts: np.ndarray

    @classmethod
    def of(cls, tables: Sequence[pa.Table]) -> Latest:
        listed = np.concatenate([np.empty(0, np.int64), *(np.asarray(table[POSITION]) for table in tables)])
        order = np.argsort(listed, kind="stable")
        last = order[np.diff(listed[order], append=-1) != 0]
        return cls(listed[last], last, offsets_of(np.array([len(table) for table in tables], np.int64)))

    def find(self, positions: np.ndarray) -> np.ndarray:
        """Places, or -1."""
        if not len(self.positions):
            return np.full(len(positions), -1)
        at = np.minimum(self.positions.searchsorted(positions), len(self.positions) - 1)
        return np.where(self.positions[at] == positions, self.places[at], -1)


def merged(deltas: Sequence[Delta]) -> Delta:
    tables = {}
    for name in dict.fromkeys(name for delta in deltas for name in delta.names):
        table = joined(parts := tables_named(deltas, name))
        tables[name] = (
            table.take(Latest.of(parts).places) if POSITION in table.column_names else table
        ).combine_chunks()
    return Delta(tables)


def to_merge(deltas: Sequence[Delta]) -> int:
    """How many of the last deltas to make one, so that each is over twice the next and a row is seldom rewritten."""
    count, size = 1, deltas[-1].size
    while count < len(deltas) and deltas[-count - 1].size <= 2 * size:
        count, size = count + 1, size + deltas[-count - 1].size
    return count
