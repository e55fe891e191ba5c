"""Labels for nodes."""

from typing import Any

import numpy as np
import pyarrow as pa

from sage.query.output import plain
from sage.query.published import Published
from sage.query.results import as_ids, is_table


def _logits(published: Published, nodes: Any, edges: Any) -> tuple[pa.Array, np.ndarray]:
    name = published.job.candidate_type
    catalogue, stored = published.catalogue(name), published.vectors("logits", name)
    if edges is not None and nodes is not None and not is_table(nodes):
        nodes = pa.table({published.job.id_column(name): as_ids(nodes)})
    if edges is None and not is_table(nodes):
        advice = "For a new node, give a table of its features."
        rows = catalogue.order if nodes is None else catalogue.rows(as_ids(nodes), advice)
        return catalogue.ids.take(rows), stored[rows]
    found = published.embed("logits", [name], edges, {} if nodes is None else {name: nodes})
    ids, logits = found.get(name, (catalogue.ids[:0], stored[:0]))
    count = len(ids if nodes is None else catalogue.listed(nodes))  # the table's own nodes come first
    return ids[:count], logits[:count]


def predict(published: Published, nodes: Any, *, edges: Any = None) -> pa.Table:
    """`id, label, score` for every node, or for those in a table, which may be new and may come with edges."""
    ids, logits = _logits(published, nodes, edges)
    classes = pa.ipc.open_file(str(published.segment.fetch("classes.arrow"))).read_all().column(0)
    scores = 1 / np.exp(logits - logits.max(axis=1, keepdims=True)).sum(axis=1)
    return pa.table({"id": plain(ids), "label": classes.take(logits.argmax(axis=1)), "score": scores})
