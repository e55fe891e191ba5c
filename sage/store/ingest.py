"""From a job's tables to a graph segment: partitioned Parquet, with its cache filled on the way."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.features import FeatureRows
from sage.core.files import Folder, fingerprint
from sage.core.job import Job
from sage.core.protocols import Executor
from sage.core.ragged import offsets_of
from sage.core.threads import prefetched, thread_count
from sage.kernels.ids import group_by_shard
from sage.store import parts
from sage.store.cache import EntryWriter
from sage.store.graph import has_features
from sage.store.layout import Layout, partition_runs, partition_sizes
from sage.store.scanning import Scan
from sage.store.segments import FORMAT, Segment
from sage.store.sorting import sort_edges
from sage.store.spill import Spill, take_chunked
from sage.tables.expressions import connect
from sage.tables.interning import index_type, stable_keys
from sage.tables.readers import concat_columns
from sage.tables.sources import Source
from sage.tables.transforms import Transforms

_EDGES_A_FILE = 1 << 20
_NODE_BYTES_A_FILE = 16 << 20
_ABSENT = {"times": -np.inf, "weights": 1.0, "feature_rows": -1}


def graph_segment(job: Job, output: Folder) -> Segment:
    """The segment that holds, or will hold, this job's tables as they are now."""
    named: list[tuple[str, Any]] = [*job.nodes.items(), *job.edges.items()]
    tables = [[name, Source(table.path).stamp(), table.model_dump(exclude={"path"})] for name, table in named]
    directions = [job.lists_sources(name) for name in job.edges]
    return Segment(output, f"graphs/{fingerprint(FORMAT, tables, directions, job.graph.partitions)}")


def ingest(job: Job, segment: Segment, executor: Executor) -> None:
    with segment.cache.scratch("ingest") as folder:
        if not segment.complete:
            _Ingest(job, segment, folder).run(executor)


@dataclass(frozen=True)
class _Shard:
    node_type: str
    run: tuple[int, int]
    nodes: range


class _Ingest:
    def __init__(self, job: Job, segment: Segment, folder: Path) -> None:
        self.job, self.segment = job, segment
        self.scan = Scan.of(job, folder)
        self.ids = {name: interner.ids for name, interner in self.scan.interners.items()}
        self.scan.interners.clear()
        keys = {name: stable_keys(ids, name) for name, ids in self.ids.items()}
        self.layout = Layout({name: partition_sizes(keys[name]) for name in keys})
        self.indices = self.layout.indices()
        self.position_type = index_type(len(self.layout))
        # Rows follow keys, so that positions order neighbours by stable key.
        self.codes = {name: np.argsort(keys[name]) for name in keys}
        self.positions: dict[str, np.ndarray] = {}
        for name, nodes in self.layout.ranges.items():
            self.positions[name] = np.empty(len(nodes), self.position_type)
            self.positions[name][self.codes[name]] = np.arange(nodes.start, nodes.stop)
        self.shards = [
            _Shard(name, run, self.layout.span(name, *run))
            for name in self.ids
            for run in partition_runs(self._file_count(name))
        ]
        sizes = [len(shard.nodes) for shard in self.shards]
        self.shard_of = np.repeat(np.arange(len(sizes), dtype=np.uint16), sizes)
        self.feature_rows: dict[str, np.ndarray] = {}
        self.columns = self._edge_columns()

    def _file_count(self, node_type: str) -> int:
        if self.job.graph.partitions != "auto":
            return self.job.graph.partitions
        listed = sum(
            self.scan.relations[name].count
            * ((edges.target.type == node_type) + (edges.source.type == node_type and self.job.lists_sources(name)))
            for name, edges in self.job.edges.items()
        )
        return math.ceil(listed / _EDGES_A_FILE)

    def _edge_columns(self) -> dict[str, Any]:
        relations = self.job.edges
        two_kinds = any(edges.directed and self.job.lists_sources(name) for name, edges in relations.items())
        optional = {
            "relations": (np.int16, len(relations) > 1 or two_kinds),
            "times": (np.float64, any(edges.time for edges in relations.values())),
            "weights": (np.float32, any(edges.weight for edges in relations.values())),
            "feature_rows": (np.int64, any(edges.features for edges in relations.values())),
        }
        return {"indices": self.position_type} | {name: kind for name, (kind, used) in optional.items() if used}

    def run(self, executor: Executor) -> None:
        node_types = {name: self._write_nodes(name) for name in self.ids}
        relations = {name: self._describe_relation(name) for name in self.job.edges}
        work = [(name, spill) for name, scanned in self.scan.relations.items() for spill in scanned.spills]
        routed = [piece for pieces in executor.map(lambda item: self._route(*item), work) for piece in pieces]
        sizes = np.sum([np.diff(bounds) for _, bounds in routed], axis=0)
        first_edges = offsets_of(sizes)

        def write_lists(writer: EntryWriter) -> None:
            numbers = range(len(self.shards))
            executor.map(lambda number: self._write_shard(number, routed, int(first_edges[number]), writer), numbers)

        self.segment.cache.entry("lists", write_lists, again=True)
        for shard, size in zip(self.shards, sizes, strict=True):
            node_types[shard.node_type].setdefault("edge_parts", []).append([*shard.run, int(size)])
        self.segment.finish({"node_types": node_types, "relations": relations})

    def _write_nodes(self, name: str) -> dict[str, Any]:
        nodes, ids = self.layout.ranges[name], self.ids[name]
        table = self.scan.node_rows.pop(name, pa.table({}))
        if table.num_columns and len(table) < len(nodes):  # nodes that only edges name
            blank = pa.table(
                [pa.nulls(len(nodes) - len(table), kind) for kind in table.schema.types], table.schema.names
            )
            table = pa.concat_tables([table, blank])
        transforms = Transforms.fit(self.job.nodes[name].features if name in self.job.nodes else {}, table)
        runs = partition_runs(math.ceil((table.nbytes + ids.nbytes) / _NODE_BYTES_A_FILE))

        def write(run: tuple[int, int]) -> FeatureRows:
            span = self.layout.span(name, *run)
            codes = self.codes[name][span.start - nodes.start : span.stop - nodes.start]
            columns = {parts.INDEX: self.indices[span.start : span.stop], parts.ID: ids.take(codes)}
            part = pa.table(columns | {column: take_chunked(table[column], codes) for column in table.column_names})
            parts.write_part(self.segment, parts.part_name(f"nodes/{name}", run), part)
            return transforms.apply(part)

        written = prefetched(write, runs, thread_count())
        self.segment.cache.entry(f"features-nodes-{name}", lambda writer: parts.put_features(writer, written), True)
        return {
            "count": len(nodes),
            "listed": self.scan.listed.get(name),
            "id_type": "integer" if ids.type == pa.int64() else "text",
            "partition_sizes": self.layout.sizes[name],
            "node_parts": runs,
            **parts.save_transforms(self.segment, f"nodes/{name}", transforms),
        }

    def _describe_relation(self, name: str) -> dict[str, Any]:
        edges, scanned = self.job.edges[name], self.scan.relations[name]
        described = {
            "source": edges.source.type,
            "target": edges.target.type,
            "directed": edges.directed,
            "count": scanned.count,
            "time_range": scanned.time_range if edges.time and scanned.count else None,
            "dropped": dict(scanned.dropped),
        }
        if not scanned.features:
            return described
        table = concat_columns(scanned.features)
        with connect() as database:  # sorted by value, so that input order leaves no trace
            names = [f"column{number}" for number in range(table.num_columns)]
            numbered = database.from_arrow(pa.table([*table.columns, np.arange(len(table))], [*names, "number"]))
            ranked = numbered.project(f"number, rank() over (order by {', '.join(names)}) - 1").order("number")
            ranks = np.asarray(ranked.to_arrow_table().column(1))
        table = table.take(np.argsort(ranks))
        parts.write_part(self.segment, f"edge-features/{name}.parquet", table)
        described |= parts.save_transforms(self.segment, f"edges/{name}", Transforms.fit(edges.features, table))
        if has_features(described):
            self.feature_rows[name] = sum(map(len, self.feature_rows.values())) + ranks
        return described

    def _route(self, relation: str, spill: Spill) -> list[tuple[Spill, np.ndarray]]:
        """List a batch's edges at their ends, grouped by the shard that holds each end."""
        edges, columns = self.job.edges[relation], spill.take()
        sources = self.positions[edges.source.type].take(columns.pop("sources"))
        targets = self.positions[edges.target.type].take(columns.pop("targets"))
        feature_rows = columns.pop("feature_rows", None)
        if relation in self.feature_rows:
            columns["feature_rows"] = self.feature_rows[relation][feature_rows]
        routed = []
        for at_source in range(1 + self.job.lists_sources(relation)):
            owners, columns["indices"] = (sources, targets) if at_source else (targets, sources)
            order, bounds = np.empty(len(owners), np.int64), np.zeros(len(self.shards) + 2, np.int64)
            group_by_shard(self.shard_of.take(owners), bounds, order)
            if at_source and not edges.directed and (loops := sources == targets).any():  # a loop is listed once
                bounds, order = offsets_of(~loops[order])[bounds], order[~loops[order]]
            constants = _ABSENT | {"relations": 2 * list(self.job.edges).index(relation) + at_source}
            listed = {
                name: columns[name].take(order) if name in columns else np.full(len(order), constants[name], kind)
                for name, kind in self.columns.items()
            }
            path = spill.path.with_suffix(f".{at_source}")
            routed.append((Spill.write(path, {"owners": owners.take(order), **listed}), bounds[:-1]))
        return routed

    def _write_shard(
        self, number: int, routed: list[tuple[Spill, np.ndarray]], first_edge: int, writer: EntryWriter
    ) -> None:
        shard = self.shards[number]
        places = offsets_of(np.array([bounds[number + 1] - bounds[number] for _, bounds in routed]))
        kinds = {"owners": self.position_type, **self.columns}
        columns = {name: np.empty(places[-1], kind) for name, kind in kinds.items()}
        for (spill, bounds), start, stop in zip(routed, places[:-1], places[1:], strict=True):
            if stop > start:
                spill.read_into({name: values[start:stop] for name, values in columns.items()}, bounds[number])
        owners, columns = sort_edges(columns.pop("owners"), columns)
        parts.put_lists(writer, shard.nodes, first_edge, owners, columns)
        stored = {parts.STORED_NAMES[name]: values for name, values in columns.items()}
        stored = {
            "node": self.indices.take(owners),
            **stored,
            "neighbour": self.indices.take(columns["indices"]),
        }
        name = parts.part_name(f"edges/{shard.node_type}", shard.run)
        parts.write_part(self.segment, name, parts.required(stored), sorted_column="node")
