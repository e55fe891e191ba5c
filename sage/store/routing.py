"""The last passes of an ingest: hosts group their edges by file, and each file's owner gathers, sorts and writes it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.buffers import scratch
from sage.core.hosts import Host, Hosts
from sage.core.memory import budget, large
from sage.core.ragged import offsets_of
from sage.core.threads import parallel_map, parallel_ranges, ranges, thread_count
from sage.kernels.ids import group_bounds, in_groups, look_up
from sage.store import parts, sorting
from sage.store.cache import EntryWriter
from sage.store.kinds import Relations, counted_at, target_codes
from sage.store.layout import Layout, Run, own_runs
from sage.store.lists import edge_columns
from sage.store.scanning import Scan
from sage.store.spill import Spill
from sage.tables.interning import index_type

_ABSENT = {"times": -np.inf, "weights": 1.0, "feature_rows": -1}
_EDGES_A_READ = 4096  # fewer would make the gathering a storm of small reads
_BYTES_TO_ROUTE_AN_EDGE = 128


@dataclass(frozen=True)
class EdgeFile:
    node_type: str
    run: Run
    nodes: range


class Routed:
    """One host's edges, listed at their ends and grouped by the file that holds each end."""

    def __init__(self, host: Host, layout: Layout, files: list[EdgeFile], relations: Relations) -> None:
        self._scan: Scan = host.kept["scan"]
        self.relations = relations
        self.layout, self.files, self.job = layout, files, self._scan.job
        self._feature_rows = host.kept.get("feature rows", {})
        kind = index_type(len(layout))
        self.columns: dict[str, Any] = {"owners": kind, "indices": kind} | edge_columns(self.job)
        self._positions = {name: self._located(name, host.kept.pop(f"nodes/{name}").indices) for name in layout.sizes}
        self._file_of = large(len(layout), np.uint16)
        for number, file in enumerate(files):
            self._file_of[file.nodes.start : file.nodes.stop] = number
        routed = [piece for pieces in parallel_map(self._route, self._groups()) for piece in pieces]
        self._spills = [spill for spill, _ in routed]
        self._bounds = np.array([bounds for _, bounds in routed], np.int64).reshape(-1, len(files) + 1)
        self._positions.clear()

    def _located(self, name: str, indices: np.ndarray) -> np.ndarray:
        positions = large(len(indices), self.columns["indices"])

        def locate(start: int, stop: int) -> None:
            positions[start:stop] = self.layout.positions(indices[start:stop], self.layout.type_number(name))

        parallel_ranges(locate, len(indices), 1 << 18)
        return positions

    def _groups(self) -> Iterator[tuple[str, list[Spill]]]:
        most = min(_EDGES_A_READ * len(self.files), budget() // (2 * thread_count() * _BYTES_TO_ROUTE_AN_EDGE))
        for relation, spills in self._scan.spills.items():
            together = max(1, most // max((spill.rows for spill in spills), default=1))
            yield from ((relation, spills[start:stop]) for start, stop in ranges(len(spills), together))

    def _route(self, group: tuple[str, list[Spill]]) -> list[tuple[Spill, np.ndarray]]:
        relation, columns = group[0], Spill.take(group[1])
        edges = self.job.edges[relation]
        sources = look_up(self._positions[edges.source.type], columns.pop("sources"))
        targets = look_up(self._positions[edges.target.type], columns.pop("targets"))
        feature_rows = columns.pop("feature_rows", None)
        if relation in self._feature_rows:
            columns["feature_rows"] = self._feature_rows[relation][feature_rows]
        met = pa.array([*self._scan.tallies[f"edges/{relation}"].kinds], pa.large_string()) if edges.relation else None
        codes = target_codes(self.relations, relation, met, 1)
        routed = []
        for at_source in range(1 + self.job.lists_sources(relation)):
            columns["owners"], columns["indices"] = (sources, targets) if at_source else (targets, sources)
            one_kind = not (edges.directed or edges.relation)
            if at_source and one_kind and not (others := sources != targets).all():  # a loop is listed once
                columns = {name: values[others] for name, values in columns.items()}
            if edges.relation:
                columns["relations"] = (codes + at_source).take(columns["kinds"])
            files, constants = look_up(self._file_of, columns["owners"]), _ABSENT | {"relations": codes[0] + at_source}
            bounds = group_bounds(files, len(self.files))
            listed = {name: scratch(files.shape, kind) for name, kind in self.columns.items()}
            for name, out in listed.items():
                in_groups(columns[name], files, bounds.copy(), out) if name in columns else out.fill(constants[name])
            routed.append((Spill.write(self._scan.path(), listed), bounds))
        return routed

    @property
    def sizes(self) -> np.ndarray:
        return np.diff(self._bounds.sum(axis=0))

    def read(self, file: int, start: int, out: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Fill `out` with a file's edges from the start-th on."""
        firsts = self._bounds[:, file]
        places = offsets_of(self._bounds[:, file + 1] - firsts) - start
        kept = places.clip(0, len(out["owners"]))
        for at in np.flatnonzero(np.diff(kept)):
            part = {name: values[kept[at] : kept[at + 1]] for name, values in out.items()}
            self._spills[at].read_into(part, firsts[at] + kept[at] - places[at])
        return out


def route(host: Host, layout: Layout, files: list[EdgeFile], relations: Relations) -> np.ndarray:
    """Returns how many edges this host has for each file."""
    host.kept["routed"] = routed = Routed(host, layout, files, relations)
    return routed.sizes


def _edges_for(host: Host, file: int, start: int, count: int) -> dict[str, np.ndarray]:
    routed: Routed = host.kept["routed"]
    return routed.read(file, start, {name: np.empty(count, kind) for name, kind in routed.columns.items()})


def _gather(host: Host, hosts: Hosts, file: int, sizes: np.ndarray) -> dict[str, np.ndarray]:
    routed: Routed = host.kept["routed"]
    columns, places = {name: large(sizes.sum(), kind) for name, kind in routed.columns.items()}, offsets_of(sizes)
    for other, size in enumerate(sizes):
        for start, stop in ranges(size, sorting.MOST_SORTED):
            out = {name: values[places[other] + start : places[other] + stop] for name, values in columns.items()}
            if other == host.number:
                routed.read(file, start, out)
                continue
            for name, values in hosts.one(other, _edges_for, file, start, stop - start).items():
                out[name][:] = values
    return columns


def store_edges(host: Host, hosts: Hosts, sizes: np.ndarray) -> Counter[str]:
    """`sizes` is (hosts, files). Returns how many edges of each relation repeat another."""
    routed, segment = host.kept["routed"], host.kept["segment"]
    indices, first_edges = routed.layout.indices(), offsets_of(sizes.sum(axis=0))
    repeats: list[np.ndarray] = []

    def stored(owners: np.ndarray, columns: dict[str, np.ndarray]) -> pa.Table:
        named = {parts.STORED_NAMES[name]: values for name, values in columns.items()}
        return parts.required(
            {"node": look_up(indices, owners), **named, "neighbour": look_up(indices, columns["indices"])}
        )

    def written(number: int) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        file, columns = routed.files[number], _gather(host, hosts, number, sizes[:, number])
        owners, name = columns.pop("owners"), parts.part_name(f"edges/{file.node_type}", file.run)
        schema = stored(owners[:0], {name: values[:0] for name, values in columns.items()}).schema
        with parts.part_writer(segment, name, schema, sorted_column="node") as writer:
            for piece in sorting.sorted_pieces(owners, columns):
                writer.write_table(stored(*piece))
                at = sorting.repeats_in(*piece)
                repeated = {column: values[at] for column, values in piece[1].items()}
                types = np.full(len(at), routed.layout.type_number(file.node_type))
                repeats.append(counted_at(routed.job, routed.relations, piece[0][at], types, repeated))
                yield piece

    def cache(writer: EntryWriter) -> None:
        def put(number: int) -> None:
            parts.put_lists(writer, routed.files[number].nodes, int(first_edges[number]), written(number))

        parallel_map(put, mine)

    mine = [number for number, file in enumerate(routed.files) if own_runs([file.run], host)]
    if hosts.count == 1:  # it would only read them back
        segment.cache.entry("lists", cache, again=True)
    else:
        parallel_map(lambda number: sum(1 for _ in written(number)), mine)
    counts = np.bincount(np.concatenate([np.empty(0, int), *repeats]) + 1, minlength=len(routed.relations) + 1)
    return Counter(dict(zip(routed.relations, counts[1:].tolist(), strict=True)))
