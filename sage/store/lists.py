"""The neighbour lists' cache entry, read back from the Parquet files."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from sage.core.job import Job
from sage.core.memory import require_space
from sage.core.ragged import offsets_of
from sage.core.threads import parallel_map, ranges
from sage.store import parts
from sage.store.cache import EntryWriter
from sage.store.kinds import kind_names
from sage.store.layout import Layout, Run, overlap
from sage.store.segments import Segment


def edge_columns(job: Job) -> dict[str, Any]:
    """The types of the columns that a job's lists have beside `indices`."""
    relations = job.edges
    two_kinds = any(edges.relation or (edges.directed and job.lists_sources(name)) for name, edges in relations.items())
    optional = {
        "relations": (np.int16, len(relations) > 1 or two_kinds),
        "times": (np.float64, any(edges.time for edges in relations.values())),
        "weights": (np.float32, any(edges.weight for edges in relations.values())),
        "feature_rows": (np.int64, any(edges.features for edges in relations.values())),
    }
    return {name: kind for name, (kind, used) in optional.items() if used}


def read_lists(segment: Segment, layout: Layout, share: Run, writer: EntryWriter) -> None:
    """The lists of the nodes in a share of the partitions. Every other node gets an empty one."""
    from sage.tables.interning import index_type

    manifest = segment.manifest
    relations = manifest["relations"]
    ends = [relations[table][end] for table, _ in kind_names(relations) for end in ("source", "target")]
    far_types = np.array([layout.type_number(name) for name in ends])

    def pieces(name: str, run: Run, nodes: range) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
        for table in parts.read_groups(segment, parts.part_name(f"edges/{name}", run)):
            owners = layout.positions(np.asarray(table["node"]), layout.type_number(name))
            mine = slice(*np.searchsorted(owners, [nodes.start, nodes.stop]))
            stored = {key: stored for key, stored in parts.STORED_NAMES.items() if stored in table.column_names}
            columns = {key: np.asarray(table[column])[mine] for key, column in stored.items()}
            far = far_types[columns.get("relations", int(name == ends[0]))]
            columns["indices"] = layout.positions(columns["indices"], far).astype(index_type(len(layout)))
            yield owners[mine], columns

    files, sizes = [], []
    for name, about in manifest["node_types"].items():
        for first, stop, size in about["edge_parts"]:
            if common := overlap((first, stop), share):
                files.append((name, (first, stop), layout.span(name, *common)))
                sizes.append(size if common == (first, stop) else sum(len(it) for it, _ in pieces(*files[-1])))
    first_edges = offsets_of(np.array(sizes))
    require_space(writer.folder, first_edges[-1] * manifest["bytes_an_edge"] + 8 * len(layout), "The graph's cache")

    def read(number: int) -> None:
        parts.put_lists(writer, files[number][2], int(first_edges[number]), pieces(*files[number]))

    parallel_map(read, range(len(files)))
    gaps = zip([0, *(it.stop for *_, it in files)], [*(it.start for *_, it in files), len(layout)], strict=True)
    for (first, stop), edges in zip(gaps, first_edges, strict=True):
        for start, end in ranges(stop - first + 1, 1 << 20):
            writer.put("indptr", np.full(end - start, edges), first + start)
