"""A graph's sizes before ingest: from its files' metadata and a sample of their rows, unless they are stated."""

from collections import Counter
from collections.abc import Mapping
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from sage.core.errors import JobError, suggest
from sage.core.job import Job
from sage.planning.sizes import Sizes
from sage.tables.readers import concat_ids, read_edges, read_nodes
from sage.tables.sources import Source
from sage.tables.transforms import Transforms

_PLACES, _BATCHES = 4, 2  # where in a table its sample comes from, and how much from each place


def distinct_estimate(ids: pa.Array, total: float) -> int:
    """How many distinct ids `total` rows have, from a sample of runs of them."""
    counts = np.asarray(ids.value_counts().field("counts"))
    if len(ids) >= total or len(ids) < 2:
        return len(counts)
    changes = pc.sum(pc.not_equal(ids[1:], ids[:-1])).as_py()
    if changes < 1.2 * len(counts) and changes < 0.8 * len(ids):  # sorted by this id: other rows have other ids
        return int(len(counts) * total / len(ids))
    once, twice = (int((counts == times).sum()) for times in (1, 2))
    unseen = once**2 / (2 * twice + 2)  # Chao's estimate, and then how many of those the other rows would show
    return int(len(counts) + unseen * -np.expm1(-once / max(unseen, 1) * (total / len(ids) - 1)))


def _sample_edges(job: Job, name: str) -> tuple[int, list[tuple[str, pa.Array]]]:
    edges, dropped = job.edges[name], Counter[str]()
    parts = [Source(edges.path, (number, _PLACES)) for number in range(_PLACES)]
    sample = [rows for part in parts for rows in islice(read_edges(part, edges, set(), dropped), _BATCHES)]
    kept = sum(len(rows.sources) for rows in sample)
    count = round(parts[0].row_estimate() * kept / max(kept + dropped.total(), 1))
    ends = {"sources": edges.source.type, "targets": edges.target.type}
    return count, [(kind, concat_ids([getattr(rows, end) for rows in sample])) for end, kind in ends.items() if sample]


def survey(job: Job, nodes: Mapping[str, int], edges: Mapping[str, int], features: Mapping[str, int]) -> Sizes:
    """A table is read only for what is not stated. `features` are widths."""
    for flag, stated, known in (
        ("nodes", nodes, job.node_types),
        ("edges", edges, job.edges),
        ("features", features, job.node_types),
    ):
        if unknown := [name for name in stated if name not in known]:
            raise JobError(f"--{flag}: the job has no {unknown[0]!r}. {suggest(unknown[0], known)}")
    sizes = Sizes(
        dict.fromkeys(job.node_types, 0) | dict(nodes), dict(edges), {name: 4.0 * it for name, it in features.items()}
    )
    for name, relation in job.edges.items():
        if name not in edges or {relation.source.type, relation.target.type} - nodes.keys():
            count, ends = _sample_edges(job, name)
            sizes.edges.setdefault(name, count)
            for kind, ids in ends:
                sizes.nodes[kind] = nodes.get(kind) or max(sizes.nodes[kind], distinct_estimate(ids, sizes.edges[name]))
                sizes.id_bytes[kind] = ids.nbytes / max(len(ids), 1)
    for name, table in job.nodes.items():
        if name not in nodes or (table.features and name not in features):
            source = Source(table.path)
            _, ids, columns = next(read_nodes(source, table, False))
            sizes.nodes[name] = nodes.get(name) or max(sizes.nodes[name], source.row_estimate())
            head = pa.table(columns)[:10_000]
            rows = Transforms.fit(table.features, head).apply(head)
            if table.features:
                sizes.feature_bytes.setdefault(name, (rows.dense.nbytes + 8 * len(rows.tokens)) / max(len(head), 1))
    return sizes
