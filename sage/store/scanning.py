"""The first pass of an ingest: read every table once, number the ids, and spill the rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path
from typing import TypeVar

import numpy as np
import pyarrow as pa

from sage.core.errors import DataError
from sage.core.job import Job
from sage.core.threads import prefetched
from sage.store.spill import Spill
from sage.tables.ids import TEXT
from sage.tables.interning import Interner
from sage.tables.readers import concat_columns, read_edges, read_nodes
from sage.tables.sources import Source

Item = TypeVar("Item")


class _HasTextIds(Exception):
    """Some id of this node type is not an integer, so all must be read as text."""


@dataclass
class ScannedRelation:
    spills: list[Spill] = field(default_factory=list)
    features: list[pa.Table] = field(default_factory=list)
    dropped: Counter[str] = field(default_factory=Counter)
    count: int = 0
    time_range: tuple[float, float] = (np.inf, -np.inf)


def _read_ahead(items: Iterator[Item]) -> Iterator[Item]:
    ahead = prefetched(lambda _: next(items, None), count())
    return takewhile(lambda item: item is not None, ahead)  # type: ignore[arg-type]


class Scan:
    def __init__(self, job: Job, folder: Path, text_types: set[str]) -> None:
        self.job, self._folder, self._text_types = job, folder, text_types
        self._names = count()
        self.interners = {name: Interner(name in text_types) for name in job.node_types}
        self.node_rows = {name: self._scan_nodes(name) for name in job.nodes}
        self.listed = {name: len(self.interners[name]) for name in job.nodes}
        self.relations = {name: self._scan_edges(name) for name in job.edges}
        self._check_time_units()

    @classmethod
    def of(cls, job: Job, folder: Path) -> "Scan":
        text_types: set[str] = set()
        while True:
            try:
                return cls(job, folder, text_types)
            except _HasTextIds as found:
                text_types.add(str(found))

    def _path(self) -> Path:
        return self._folder / f"scan-{len(self._text_types)}-{next(self._names)}"

    def _encode(self, node_type: str, ids: pa.Array) -> np.ndarray:
        if ids.type == TEXT and not self.interners[node_type].as_text:
            raise _HasTextIds(node_type)
        return self.interners[node_type].encode(ids)

    def _scan_nodes(self, name: str) -> pa.Table:
        """The node table on disk; row r is the node with code r."""
        nodes, tables = self.job.nodes[name], []
        for rows, ids, columns in _read_ahead(read_nodes(Source(nodes.path), nodes, name in self._text_types)):
            known = len(self.interners[name])
            codes = self._encode(name, ids)
            if (repeats := codes != np.arange(known, known + len(codes))).any():
                raise rows.error(nodes.id, repeats, "the id {} is listed twice. Keep one row for each node.")
            table, path = pa.table(columns), str(self._path())
            with pa.ipc.new_file(path, table.schema) as writer:
                writer.write_table(table)
            tables.append(pa.ipc.open_file(pa.memory_map(path)).read_all())
        return concat_columns(tables)

    def _scan_edges(self, name: str) -> ScannedRelation:
        edges, scanned = self.job.edges[name], ScannedRelation()
        source = Source(edges.path)
        for rows in _read_ahead(read_edges(source, edges, self._text_types, scanned.dropped)):
            if not len(rows.sources):
                continue
            columns = {
                "sources": self._encode(edges.source.type, rows.sources),
                "targets": self._encode(edges.target.type, rows.targets),
            }
            if rows.times is not None:
                columns["times"] = rows.times
                first, last = scanned.time_range
                scanned.time_range = (min(first, float(rows.times.min())), max(last, float(rows.times.max())))
            if rows.weights is not None:
                columns["weights"] = rows.weights
            if rows.features is not None:
                columns["feature_rows"] = np.arange(scanned.count, scanned.count + len(rows.sources))
                scanned.features.append(rows.features)
            scanned.spills.append(Spill.write(self._path(), columns))
            scanned.count += len(rows.sources)
        if not scanned.count and name == self.job.predicted:
            reasons = "".join(f"; {rows:,} rows {reason}" for reason, rows in scanned.dropped.items())
            raise DataError(f"{source.place}: relation {name!r} has no edges{reasons}. Check the path and `where`.")
        return scanned

    def _check_time_units(self) -> None:
        timed = sorted((scanned.time_range, name) for name, scanned in self.relations.items())
        timed = [(span, name) for span, name in timed if span[0] <= span[1]]
        if timed and 0 < 500 * timed[0][0][1] < timed[-1][0][0] > 1e8:
            (early, first), (late, second) = timed[0], timed[-1]
            raise DataError(
                f"Times of {first!r} end at {early[1]:.0f}, but those of {second!r} start at {late[0]:.0f}. "
                "Give all relations one unit; dates count as Unix seconds."
            )
