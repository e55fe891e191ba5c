"""The first pass of an ingest: a host reads its share of every table once, codes the ids and spills the rows."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import count, takewhile
from pathlib import Path

import numpy as np
import pyarrow as pa

from sage.core.errors import DataError
from sage.core.job import Job
from sage.core.threads import prefetched
from sage.store.erased import ERASED, Erased
from sage.store.kinds import check_kind_count
from sage.store.spill import Spill
from sage.tables.ids import TEXT
from sage.tables.interning import Interner
from sage.tables.readers import concat_columns, read_edges, read_nodes, without
from sage.tables.sources import Families, Source, check_families


class HasTextIds(Exception):
    """Some id of this node type is not an integer, so all must be read as text."""


class NoEdges(DataError):
    """The predicted relation is empty."""


@dataclass
class Tally:
    """What was read of one table. Hosts' tallies add up."""

    count: int = 0
    dropped: Counter[str] = field(default_factory=Counter)
    time_range: tuple[float, float] = (np.inf, -np.inf)
    families: Families = field(default_factory=dict)
    kinds: dict[str, int] = field(default_factory=dict)  # the values of a relation column, numbered as they are met

    def cover(self, first: float, last: float) -> None:
        self.time_range = (min(self.time_range[0], first), max(self.time_range[1], last))

    def add(self, other: Tally) -> None:
        self.count += other.count
        self.dropped += other.dropped
        self.cover(*other.time_range)
        self.kinds |= other.kinds
        check_families(self.families, other.families)


def _read_ahead[Item](items: Iterator[Item]) -> Iterator[Item]:
    ahead = prefetched(lambda _: next(items, None), count())
    return takewhile(lambda item: item is not None, ahead)  # type: ignore[arg-type]


class Scan:
    """Codes count this host's ids from 0, by type. Row r of a type's `node_rows` is the node with code r."""

    def __init__(self, job: Job, folder: Path, text_types: set[str], part: tuple[int, int], erased: Erased) -> None:
        self._erased = erased
        self.job, self.folder, self._text_types, self._part = job, folder, text_types, part
        self._names, self._interners = count(), {name: Interner(name in text_types) for name in job.node_types}
        self.tallies = {f"{group}/{name}": Tally() for group in ("nodes", "edges") for name in getattr(job, group)}
        self.node_rows = {name: rows for name in job.nodes if (rows := self._scan_nodes(name)) is not None}
        self.edge_features: dict[str, list[pa.Table]] = {name: [] for name in job.edges}
        self.spills = {name: list(self._scan_edges(name)) for name in job.edges}
        self.ids = {name: self._interners.pop(name).ids for name in job.node_types}

    def path(self) -> Path:
        return self.folder / f"spill-{next(self._names)}"

    def _encode(self, node_type: str, ids: pa.Array) -> np.ndarray:
        if ids.type == TEXT and not self._interners[node_type].as_text:
            raise HasTextIds(node_type)
        return self._interners[node_type].encode(ids)

    def _mapped(self, table: pa.Table) -> pa.Table:
        with pa.ipc.new_file(path := str(self.path()), table.schema) as writer:
            writer.write_table(table)
        mapped = pa.ipc.open_file(pa.memory_map(path)).read_all()
        Path(path).unlink()  # so that its disk is free as soon as the table is
        return mapped

    def _scan_nodes(self, name: str) -> pa.Table | None:
        nodes, tally, tables = self.job.nodes[name], self.tallies[f"nodes/{name}"], []
        source = Source(nodes.path, self._part)
        for rows, ids, columns in _read_ahead(read_nodes(source, nodes, name in self._text_types)):
            if (gone := self._erased.among(name, ids)).any():
                rows, ids = rows.filter(~gone), ids.filter(~gone)
                columns = {column: values.filter(~gone) for column, values in columns.items()}
            codes = self._encode(name, ids)
            if (repeats := codes != np.arange(tally.count, tally.count + len(codes))).any():
                raise rows.error(nodes.id, repeats, "the id {} is listed twice. Keep one row for each node.")
            tables.append(self._mapped(pa.table(columns)))
            tally.count += len(codes)
        tally.families = source.families
        return concat_columns(tables) if tables else None

    def _scan_edges(self, name: str) -> Iterator[Spill]:
        edges, tally = self.job.edges[name], self.tallies[f"edges/{name}"]
        if edges.features and self._part[0]:  # their rows are ranked all together, on the first host
            return
        source = Source(edges.path, (0, 1) if edges.features else self._part)
        for rows in _read_ahead(read_edges(source, edges, self._text_types, tally.dropped)):
            rows = without(rows, edges, self._erased.among, tally.dropped, ERASED)
            if rows.features is not None:
                self.edge_features[name].append(self._mapped(rows.features))
            if not len(rows):
                continue
            columns = {
                "sources": self._encode(edges.source.type, rows.sources),
                "targets": self._encode(edges.target.type, rows.targets),
            }
            if rows.relations is not None:
                names = rows.relations.dictionary_encode()
                numbers = [tally.kinds.setdefault(it, len(tally.kinds)) for it in names.dictionary.to_pylist()]
                check_kind_count(len(tally.kinds), name, edges.relation)
                columns["kinds"] = np.array(numbers, np.int16)[np.asarray(names.indices)]
            if rows.times is not None:
                columns["times"] = rows.times
                tally.cover(float(rows.times.min()), float(rows.times.max()))
            if rows.weights is not None:
                columns["weights"] = rows.weights
            if rows.features is not None:
                columns["feature_rows"] = np.arange(tally.count, tally.count + len(rows))
            tally.count += len(rows.sources)
            yield Spill.write(self.path(), columns)
        tally.families = source.families

    def expire(self, name: str, cutoff: float) -> int:
        """Drop a relation's edges from before this time, and return how many there were."""
        spills, kept = self.spills[name], []
        for spill in spills:
            columns = Spill.take([spill])
            if (recent := columns["times"] >= cutoff).any():
                kept.append(Spill.write(self.path(), {column: values[recent] for column, values in columns.items()}))
        self.spills[name] = kept
        return sum(spill.rows for spill in spills) - sum(spill.rows for spill in kept)


def check_relations(job: Job, tallies: dict[str, Tally]) -> None:
    predicted = tallies[f"edges/{job.predicted}"]
    if not predicted.count:
        reasons = "".join(f"; {rows:,} rows {reason}" for reason, rows in predicted.dropped.items())
        raise NoEdges(
            f"{Source(job.edges[job.predicted].path).place}: relation {job.predicted!r} has no edges{reasons}. "
            "Check the path and `where`."
        )
    kinds = 0
    for name, edges in job.edges.items():
        check_kind_count(kinds := kinds + max(1, len(tallies[f"edges/{name}"].kinds)), name, edges.relation)
    timed = sorted((tallies[f"edges/{name}"].time_range, name) for name in job.edges)
    timed = [(span, name) for span, name in timed if span[0] <= span[1]]
    if timed and 0 < 500 * timed[0][0][1] < timed[-1][0][0] > 1e8:
        (early, first), (late, second) = timed[0], timed[-1]
        raise DataError(
            f"Times of {first!r} end at {early[1]:.0f}, but those of {second!r} start at {late[0]:.0f}. "
            "Give all relations one unit; dates count as Unix seconds."
        )
