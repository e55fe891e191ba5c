"""Labels for nodes."""

from typing import Any

import numpy as np
import pyarrow as pa

from sage.evaluation.classes import chosen_labels, top_labels
from sage.query.output import plain
from sage.query.published import Published
from sage.query.results import as_ids, check_k, is_table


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


def labelled(published: Published, ids: pa.Array, logits: np.ndarray, k: int | None) -> pa.Table:
    """A row for each label that is chosen, or for each of the k likeliest, from the best down."""
    classes = pa.ipc.open_file(str(published.segment.fetch("classes.arrow"))).read_all().column(0)
    rule = published.segment.manifest.get("several_labels")
    if k is not None:
        check_k(k)
    if rule and k is None:
        rows, chosen = np.nonzero(chosen_labels(logits, **rule))
    elif k in (None, 1):
        rows, chosen = np.arange(len(ids)), logits.argmax(axis=1)
    else:
        rows, chosen = np.nonzero(top_labels(logits, np.full(len(ids), min(k, len(classes)))))
    scores = np.exp(-np.logaddexp(0, -logits)) if rule else np.exp(logits - logits.max(axis=1, keepdims=True))
    scores = scores[rows, chosen] / (1 if rule else scores.sum(axis=1)[rows])
    table = pa.table({"id": plain(ids).take(rows), "label": classes.take(chosen), "score": scores})
    return table.take(np.lexsort((-logits[rows, chosen], rows)))


def predict(published: Published, nodes: Any, *, edges: Any = None, k: int | None = None) -> pa.Table:
    """`id, label, score` for every node, or for those in a table, which may be new and may come with edges."""
    return labelled(published, *_logits(published, nodes, edges), k)
