"""A live graph written out as one stored graph, by ingesting its own tables."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from sage.core.adjacency import SLAB
from sage.core.errors import DataError
from sage.core.files import Folder
from sage.core.hosts import Hosts
from sage.core.progress import Reporter
from sage.core.sections import Edges, End, Feature, Nodes
from sage.core.threads import parallel_map, ranges
from sage.store import parts
from sage.store.deltas import joined, tables_named
from sage.store.graph import StoredGraph, has_features
from sage.store.ingest import ingest
from sage.store.live import LiveGraph, take_table
from sage.store.scanning import NoEdges
from sage.store.segments import Segment
from sage.tables.pretrained import encoded_column

_NODES_A_FILE = 1 << 17


def _as_stored(features: dict[str, Feature]) -> dict[str, Feature]:
    """Text that an encoder has read is not read again."""
    encoded = {encoded_column(name): Feature(kind="vector") for name, it in features.items() if it.encoder}
    return {name: it.model_copy(update={"encoder": None}) for name, it in features.items()} | encoded


def _write(folder: Folder, number: int, table: pa.Table) -> None:
    with folder.writing(f"part-{number:012d}.parquet", mirrored=False) as path:
        pq.write_table(table, path, compression="none", use_dictionary=False, write_statistics=False)


def _write_nodes(graph: LiveGraph, name: str, folder: Folder) -> Nodes:
    alive, schema = graph.alive(name), graph.node_schema(name)
    for start, stop in ranges(graph.count(name), _NODES_A_FILE) or [(0, 0)]:
        rows = np.arange(start, stop) if alive is None else start + np.flatnonzero(alive[start:stop])
        columns = graph.node_rows(name, rows).cast(schema)
        _write(folder, start, pa.table([graph.ids(name).take(rows), *columns.columns], [parts.ID, *schema.names]))
    nodes = graph.job.nodes.get(name) or Nodes(path="")
    return nodes.model_copy(update={"path": folder.url, "id": parts.ID, "features": _as_stored(nodes.features)})


def _edge_features(graph: LiveGraph) -> dict[str, tuple[np.ndarray, pa.Table]]:
    """For each relation that has any: its feature rows, rising, and their values."""
    found, first = {}, 0
    for name, about in graph.base.relations.items():
        if has_features(about):
            stored = parts.read_part(graph.base.segment, f"edge-features/{name}.parquet")
            stored = stored.append_column("_row", pa.array(np.arange(first, first := first + len(stored))))
            table = joined([stored, *tables_named(graph.deltas, f"edge-features/{name}")])
            found[name] = np.asarray(table["_row"]), table.drop_columns("_row")
    return found


def _write_edges(graph: LiveGraph, folder: Folder) -> dict[str, Edges]:
    base, features = graph.base, _edge_features(graph)

    def write(run: tuple[int, int]) -> None:
        positions = np.arange(*run)
        lists = graph.lists(positions)[0]
        numbers, owners = graph.relation_numbers(lists, positions), np.repeat(positions, lists.degrees)
        for number, (name, about) in enumerate(base.relations.items()):
            at, stored = np.flatnonzero(numbers == number), lists.columns()
            ends = {"_source": (about["source"], lists.indices[at]), "_target": (about["target"], owners[at])}
            columns: dict[str, Any] = {key: graph.ids(it).take(graph.rows(it, end)) for key, (it, end) in ends.items()}
            columns |= {f"_{key}": stored[key][at] for key in ("times", "weights") if key in stored}
            if about.get("kinds"):
                columns["_kind"] = pa.array(about["kinds"]).take(
                    (stored["relations"][at] - base.codes[name].start) // 2
                )
            if name in features:
                rows, table = features[name]
                taken = take_table(table, rows.searchsorted(stored["feature_rows"][at]))
                columns |= dict(zip(table.column_names, taken, strict=True))
            if len(at) or not run[0]:
                _write(folder / name, run[0], pa.table(columns))

    added = [
        (base.num_nodes + start, base.num_nodes + stop)
        for start, stop in ranges(graph.num_nodes - base.num_nodes, SLAB)
    ]
    parallel_map(write, graph.stored_lists.row_ranges(SLAB) + added)
    return {
        name: Edges(
            path=(folder / name).url,
            source=End(type=edges.source.type, column="_source"),
            target=End(type=edges.target.type, column="_target"),
            relation=edges.relation and "_kind",
            time=edges.time and "_times",
            weight=edges.weight and "_weights",
            features=_as_stored(edges.features) if name in features else {},
            directed=edges.directed,
        )
        for name, edges in graph.job.edges.items()
    }


def fold(graph: LiveGraph, segment: Segment, hosts: Hosts, reporter: Reporter) -> StoredGraph:
    """Erased nodes are left out, as from any ingest."""
    tables = segment.output / f"{segment.name}tables" if hosts.count > 1 else Folder(segment.cache.root / "tables")
    try:
        nodes = {name: _write_nodes(graph, name, tables / f"nodes/{name}") for name in graph.base.node_types}
        job = graph.job.model_copy(update={"nodes": nodes, "edges": _write_edges(graph, tables / "edges")})
        ingest(job, segment, hosts, reporter, like=graph.base)
    except NoEdges:
        raise DataError(f"No {graph.job.predicted} edge would be left, so there is nothing to export.") from None
    finally:
        tables.remove()
    return StoredGraph(segment, graph.job)
