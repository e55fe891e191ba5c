"""From a job's tables to a graph segment. Every host takes part in each pass; the caller holds only counts."""

import math
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.buffers import release_scratch
from sage.core.errors import StoreError
from sage.core.files import Folder, fingerprint
from sage.core.hosts import Host, Hosts
from sage.core.job import Job
from sage.core.memory import require_space
from sage.core.progress import Reporter
from sage.store import parts
from sage.store.erased import Erased
from sage.store.graph import StoredGraph, has_features
from sage.store.layout import Layout, Run, file_runs, partition_runs
from sage.store.lists import edge_columns
from sage.store.numbering import store_nodes
from sage.store.routing import EdgeFile, route, store_edges
from sage.store.scanning import HasTextIds, Scan, Tally, check_relations
from sage.store.segments import FORMAT, Segment
from sage.store.window import EXPIRED, cutoffs
from sage.tables.expressions import connect
from sage.tables.interning import index_type
from sage.tables.readers import concat_columns
from sage.tables.sources import Source
from sage.tables.transforms import Transforms

BYTES_A_THREAD = 256 << 20  # to route or sort its piece
_EDGES_A_FILE = 1 << 20
_LONG = 20_000_000  # edges from which progress is worth showing


def graph_segment(job: Job, output: Folder) -> Segment:
    """The segment that holds, or will hold, this job's tables as they are now."""
    named: list[tuple[str, Any]] = [*job.nodes.items(), *job.edges.items()]
    tables = [[name, Source(table.path).stamp(), table.model_dump(exclude={"path"})] for name, table in named]
    directions = [job.lists_sources(name) for name in job.edges]
    name = fingerprint(FORMAT, tables, directions, job.graph.partitions, Erased(output).stamp)
    return Segment(output, f"graphs/{name}")


def _scan(host: Host, job: Job, segment: Segment, text_types: set[str]) -> dict[str, Tally] | str:
    """Returns what it read, or else a node type that turned out to have text ids."""
    _release(host)
    host.kept["segment"], host.kept["cleanup"] = segment, ExitStack()
    folder = host.kept["cleanup"].enter_context(segment.cache.scratch(f"ingest-{host.number}"))
    try:
        host.kept["scan"] = scan = Scan(job, folder, text_types, (host.number, host.count), Erased(segment.output))
    except HasTextIds as found:
        return str(found)
    return scan.tallies


def _expire(host: Host, name: str, cutoff: float) -> int:
    return int(host.kept["scan"].expire(name, cutoff))


def _release(host: Host) -> dict[str, str]:
    """Free the spills, and return the checksums of what this host wrote."""
    written = host.kept["segment"].written if "segment" in host.kept else {}
    host.kept.get("cleanup", ExitStack()).close()
    host.kept.clear()
    release_scratch()
    return dict(written)


def _scan_all(job: Job, segment: Segment, hosts: Hosts, text_types: set[str]) -> dict[str, Tally]:
    while True:
        found = hosts.each(_scan, job, segment, text_types)
        if not (more := {it for it in found if isinstance(it, str)}):
            break
        text_types |= more
    tallies: dict[str, Tally] = {}
    for own in found:
        for name, tally in own.items():  # type: ignore[union-attr]
            tallies.setdefault(name, Tally()).add(tally)
    latest = {name: tallies[f"edges/{name}"].time_range[1] for name in job.edges}
    for name, cutoff in cutoffs(job, latest).items():
        expired = sum(hosts.each(_expire, name, cutoff))
        tallies[f"edges/{name}"].count -= expired
        tallies[f"edges/{name}"].dropped += Counter({EXPIRED: expired})
    check_relations(job, tallies)
    return tallies


def _check_space(host: Host, size: float) -> None:
    require_space(host.kept["scan"].folder, size / host.count, "Ingest")


def _store_edge_features(host: Host, name: str, fitted: Transforms | None) -> dict[str, Any]:
    scan, segment = host.kept["scan"], host.kept["segment"]
    table = concat_columns(scan.edge_features.pop(name))
    with connect() as database:  # sorted by value, so that input order leaves no trace
        names = [f"column{number}" for number in range(table.num_columns)]
        numbered = database.from_arrow(pa.table([*table.columns, np.arange(len(table))], [*names, "number"]))
        ranked = numbered.project(f"number, rank() over (order by {', '.join(names)}) - 1").order("number")
        ranks = np.asarray(ranked.to_arrow_table().column(1))
    table = table.take(np.argsort(ranks))
    parts.write_part(segment, f"edge-features/{name}.parquet", table)
    fitted = fitted or Transforms.fit(scan.job.edges[name].features, table)
    described = parts.save_transforms(segment, f"edges/{name}", fitted)
    if has_features(described):
        rows = host.kept.setdefault("feature rows", {})
        rows[name] = sum(map(len, rows.values())) + ranks
    return described


def _describe_relation(job: Job, hosts: Hosts, name: str, tally: Tally, like: StoredGraph | None) -> dict[str, Any]:
    edges, earlier = job.edges[name], like.relations[name] if like else {}
    fitted = like.edge_transforms(name) if like and "features" in earlier else None
    return {
        "source": edges.source.type,
        "target": edges.target.type,
        "directed": edges.directed,
        "count": tally.count,
        "time_range": tally.time_range if edges.time and tally.count else None,
        "dropped": dict(tally.dropped),
        **({"kinds": earlier.get("kinds") or sorted(tally.kinds)} if edges.relation else {}),
        **(hosts.one(0, _store_edge_features, name, fitted) if edges.features and (tally.count or fitted) else {}),
    }


def listed_edges(job: Job, counts: dict[str, int], node_type: str) -> int:
    """How many entries a type's lists have, from the relations' counts."""
    return sum(
        counts[name] * ((it.target.type == node_type) + (it.source.type == node_type and job.lists_sources(name)))
        for name, it in job.edges.items()
    )


def bytes_an_edge(job: Job, nodes: int) -> int:
    return sum(np.dtype(kind).itemsize for kind in (index_type(nodes), *edge_columns(job).values()))


def _edge_runs(job: Job, hosts: Hosts, listed: int) -> list[Run]:
    wanted = job.graph.partitions
    return file_runs(math.ceil(listed / _EDGES_A_FILE), hosts.count) if wanted == "auto" else partition_runs(wanted)


def _write(job: Job, segment: Segment, hosts: Hosts, reporter: Reporter, like: StoredGraph | None) -> dict[str, Any]:
    text_types = set(like.text_types if like else ())
    tallies = _scan_all(job, segment, hosts, text_types)
    counts = {name: tallies[f"edges/{name}"].count for name in job.edges}
    listed = {name: listed_edges(job, counts, name) for name in job.node_types}
    # The store and its cache, and the spills once more: they grow as edges are listed at both ends.
    hosts.each(_check_space, 2 * sum(listed.values()) * bytes_an_edge(job, 0))
    passes = partial(reporter.advance, "ingest", total=4) if sum(counts.values()) > _LONG else lambda **_: None
    passes(done=1, note="numbering nodes")
    node_types = {
        name: store_nodes(job, segment, hosts, name, like.node_transforms(name) if like else None)
        for name in job.node_types
    }
    for name, about in node_types.items():
        about["listed"] = tallies[f"nodes/{name}"].count if name in job.nodes else None
        about["id_type"] = "text" if name in text_types else "integer"
    relations = {name: _describe_relation(job, hosts, name, tallies[f"edges/{name}"], like) for name in job.edges}
    layout = Layout({name: about["partition_sizes"] for name, about in node_types.items()})
    files = [
        EdgeFile(it, run, layout.span(it, *run)) for it in node_types for run in _edge_runs(job, hosts, listed[it])
    ]
    passes(done=2, note="routing edges")
    sizes = np.array(hosts.each(route, layout, files, relations))
    passes(done=3, note="sorting edges")
    repeats = sum(hosts.each(store_edges, hosts, sizes), Counter[str]())
    for name, about in relations.items():
        about["repeats"] = repeats[name]
    for file, size in zip(files, sizes.sum(axis=0), strict=True):
        node_types[file.node_type].setdefault("edge_parts", []).append([*file.run, int(size)])
    return {"node_types": node_types, "relations": relations, "bytes_an_edge": bytes_an_edge(job, len(layout))}


def ingest(job: Job, segment: Segment, hosts: Hosts, reporter: Reporter, like: StoredGraph | None = None) -> None:
    """`like` is a graph whose fitted transforms and kinds of edge this one takes, so that one model reads both."""
    with segment.cache.scratch("ingest"):  # another run on this machine waits, and then finds it done
        if segment.complete:
            return
        try:
            described = _write(job, segment, hosts, reporter, like)
        except OSError, StoreError:  # above all a full disk, which should not stay full
            with suppress(OSError, StoreError):
                segment.folder.remove()
            raise
        finally:
            written = hosts.each(_release)
        for files in written:
            segment.written |= files
        segment.finish(described)
