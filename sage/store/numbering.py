"""The second pass of an ingest: each partition's owner gathers its nodes from all hosts, numbers and stores them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import DataError
from sage.core.features import FeatureRows
from sage.core.hosts import Host, Hosts
from sage.core.job import Job
from sage.core.memory import large
from sage.core.ragged import offsets_of
from sage.core.threads import parallel_ranges, prefetched, thread_count
from sage.store import parts
from sage.store.layout import PARTITIONS, Run, file_runs, own_runs, partitions_of, stored_indices
from sage.store.scanning import Scan
from sage.store.segments import Segment
from sage.store.sorting import grouped
from sage.store.spill import take_chunked
from sage.tables.ids import stable_keys
from sage.tables.readers import concat_columns
from sage.tables.transforms import Transforms, vector_widths

_BYTES_A_FILE = 16 << 20
_BYTES_TO_FIT = 64 << 20


class ScannedNodes:
    """The nodes of a type that one host has met, by partition. `indices` gets each code's stored index."""

    def __init__(self, scan: Scan, name: str) -> None:
        self.ids, self.rows = scan.ids[name], scan.node_rows.pop(name, pa.table({}))
        self.listed = scan.tallies[f"nodes/{name}"].count if name in scan.job.nodes else 0
        partitions = large(len(self.ids), np.uint16)

        def hash_ids(start: int, stop: int) -> None:
            partitions[start:stop] = partitions_of(stable_keys(self.ids[start:stop], name))

        parallel_ranges(hash_ids, len(self.ids), 1 << 18)
        self._order, self._bounds = grouped(partitions, PARTITIONS)
        self.indices = large(len(self.ids), np.int64)

    def codes(self, run: Run) -> np.ndarray:
        return self._order[self._bounds[run[0]] : self._bounds[run[1]]]


@dataclass(frozen=True)
class _Summary:
    """`example` has a value of each column that has any, from which the hosts agree on the columns' types."""

    example: pa.Table
    widths: dict[str, int]
    id_bytes: int
    column_bytes: dict[str, int]


def _first_value(column: pa.ChunkedArray) -> pa.Array:
    chunk = next((chunk for chunk in column.chunks if chunk.null_count < len(chunk)), None)
    return pa.nulls(1, column.type) if chunk is None else chunk.take([int(np.argmax(chunk.is_valid()))])


def _summarise(host: Host, name: str) -> _Summary:
    scan = host.kept["scan"]
    rows = (nodes := ScannedNodes(scan, name)).rows
    host.kept[f"nodes/{name}"] = nodes
    example = pa.table({column: _first_value(rows[column]) for column in rows.column_names})
    widths = vector_widths(scan.job.nodes[name].features, rows) if rows.num_columns else {}
    return _Summary(example, widths, nodes.ids.nbytes, {column: rows[column].nbytes for column in rows.column_names})


def _agree_on_types(host: Host, name: str, example: pa.Table) -> None:
    nodes = host.kept[f"nodes/{name}"]
    nodes.rows = concat_columns([nodes.rows, example])[: nodes.listed] if nodes.rows.num_columns else example[:0]


def _nodes_in(host: Host, name: str, run: Run) -> tuple[pa.Array, np.ndarray]:
    nodes = host.kept[f"nodes/{name}"]
    return nodes.ids.take(nodes.codes(run)), nodes.codes(run) < nodes.listed


def _rows_in(host: Host, name: str, run: Run, columns: list[str], places: np.ndarray) -> pa.Table:
    nodes = host.kept[f"nodes/{name}"]
    codes = nodes.codes(run)[places]
    return pa.table({column: take_chunked(nodes.rows[column], codes) for column in columns})


def _assign(host: Host, name: str, run: Run, indices: np.ndarray) -> None:
    nodes = host.kept[f"nodes/{name}"]
    nodes.indices[nodes.codes(run)] = indices


class _Gathered:
    """The distinct nodes in a run of partitions, in the order of their keys, which orders neighbours too."""

    def __init__(self, hosts: Hosts, name: str, run: Run) -> None:
        self._hosts, self._name, self._run = hosts, name, run
        met, self._listed = zip(*hosts.each(_nodes_in, name, run), strict=True)
        ids = pa.concat_arrays(met)
        encoded = ids.dictionary_encode() if hosts.count > 1 else None
        ids = ids if encoded is None else encoded.dictionary
        keys = stable_keys(ids, name)
        order, rows = np.argsort(keys), np.empty(len(ids), np.int64)
        rows[order] = np.arange(len(ids))
        self.ids, self.sizes = ids.take(order), np.bincount(partitions_of(keys), minlength=run[1])[run[0] :]
        rows = rows if encoded is None else rows[np.asarray(encoded.indices)]
        self.rows_by_host = np.split(rows, offsets_of(np.array([len(ids) for ids in met]))[1:-1])

    def columns(self, names: list[str]) -> pa.Table:
        """Null for a node that only edges name."""
        places = [np.flatnonzero(listed) for listed in self._listed]
        places = [at[np.argsort(rows[at])] for at, rows in zip(places, self.rows_by_host, strict=True)]
        rows = np.concatenate([rows[at] for at, rows in zip(places, self.rows_by_host, strict=True)])
        if (repeats := np.bincount(rows, minlength=1) > 1).any():
            raise DataError(
                f"nodes.{self._name}: the id {self.ids[int(repeats.argmax())].as_py()!r} is listed twice. "
                "Keep one row for each node."
            )
        calls = {host: (self._name, self._run, names, at) for host, at in enumerate(places)}
        table = pa.concat_tables(self._hosts.ask(_rows_in, calls).values())
        if not names or np.array_equal(rows, np.arange(len(self.ids))):
            return table
        order = np.full(len(self.ids), -1)
        order[rows] = np.arange(len(rows))
        return table.take(pa.array(order, mask=order < 0))


def _store(
    host: Host, hosts: Hosts, name: str, runs: list[Run], columns: list[str], transforms: Transforms
) -> dict[Run, list[int]]:
    segment, sizes = host.kept["segment"], {}

    def write(run: Run) -> FeatureRows | None:
        nodes = _Gathered(hosts, name, run)
        sizes[run], indices = nodes.sizes.tolist(), stored_indices(nodes.sizes, run[0])
        hosts.ask(_assign, {number: (name, run, indices[rows]) for number, rows in enumerate(nodes.rows_by_host)})
        table = nodes.columns(columns)
        part = pa.table([indices, nodes.ids, *table.columns], [parts.INDEX, parts.ID, *columns])
        parts.write_part(segment, parts.part_name(f"nodes/{name}", run), part)
        return transforms.apply(part, borrowing=True) if hosts.count == 1 else None

    written: Any = prefetched(write, own_runs(runs, host), thread_count())
    if hosts.count == 1:  # it would only read them back
        segment.cache.entry(f"features-nodes-{name}", lambda writer: parts.put_features(writer, written), True)
    list(written)
    return sizes


def _common_widths(name: str, summaries: list[_Summary]) -> dict[str, int]:
    widths: dict[str, int] = {}
    for column, width in (pair for summary in summaries for pair in summary.widths.items()):
        if width and widths.get(column) and widths[column] != width:
            raise DataError(
                f"nodes.{name}: column {column!r} has vectors of {widths[column]} and of {width} numbers. "
                "Give them all one length."
            )
        widths[column] = width or widths.get(column, 0)
    return widths


def _fit(host: Host, hosts: Hosts, name: str, run: Run, widths: dict[str, int]) -> Transforms:
    job = host.kept["scan"].job
    features = job.nodes[name].features if name in job.nodes else {}
    columns = [column for column in features if column not in widths]
    return Transforms.fit(features, _Gathered(hosts, name, run).columns(columns) if columns else pa.table({}), widths)


def store_nodes(job: Job, segment: Segment, hosts: Hosts, name: str, fitted: Transforms | None) -> dict[str, Any]:
    """Returns what the manifest says of the type."""
    summaries = hosts.each(_summarise, name)
    examples = [summary.example for summary in summaries if summary.example.num_columns]
    columns, widths = examples[0].column_names if examples else [], _common_widths(name, summaries)
    if examples and hosts.count > 1:
        hosts.each(_agree_on_types, name, concat_columns(examples))
    sizes = {column: sum(summary.column_bytes.get(column, 0) for summary in summaries) for column in columns}
    # Partitions are hashed, so the first few are a fair sample.
    fitted_bytes = sum(size for it, size in sizes.items() if it in job.nodes[name].features and it not in widths)
    sample = max(1, PARTITIONS >> (fitted_bytes // _BYTES_TO_FIT).bit_length())
    transforms = fitted or hosts.one(0, _fit, hosts, name, (0, sample), widths)
    stored_bytes = sum(sizes.values()) + sum(summary.id_bytes for summary in summaries)
    runs = file_runs(math.ceil(stored_bytes / _BYTES_A_FILE), hosts.count)
    counts = {run: it for own in hosts.each(_store, hosts, name, runs, columns, transforms) for run, it in own.items()}
    partition_sizes = [size for run in runs for size in counts[run]]
    return {
        "count": sum(partition_sizes),
        "partition_sizes": partition_sizes,
        "node_parts": runs,
        **parts.save_transforms(segment, f"nodes/{name}", transforms),
    }
