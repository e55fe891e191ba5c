"""Which items of a history led to each result."""

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.ragged import offsets_of
from sage.inference.blend import NUMPY, edge_weights
from sage.inference.states import MOST_NEIGHBOURS
from sage.query.published import Published

MOST_REASONS = 3
_LEAST_SHARE = 0.5  # of the strongest reason


def _terms(published: Published, lists: Adjacency) -> tuple[np.ndarray, str, str]:
    """Each edge's weight, and the states whose inner product says what its item adds to a result's score."""
    item = published.job.candidate_type
    if (blend := published.blend()) is None:  # a network's score is no sum over the history, so likeness stands in
        weights = np.ones(len(lists.indices)) if lists.weights is None else np.sqrt(lists.weights)
        return weights, f"similar/{item}", f"similar/{item}"
    return (
        edge_weights(blend.amounts, blend.edge_signals(lists), lists.relations, NUMPY),
        "history",
        f"candidate/{item}",
    )


def reasons(published: Published, lists: Adjacency, results: np.ndarray) -> pa.Array:
    """For each result, up to three ids, the strongest first. `lists` are the queries' own; -1 pads `results`."""
    graph, item, lists = published.live, published.job.candidate_type, lists.latest(MOST_NEIGHBOURS)
    weights, history, candidate = _terms(published, lists)
    is_item = graph.type_numbers(lists.indices) == graph.base.layout.type_number(item)
    stored = published.state(candidate).values
    usual = stored[:: 1 + len(stored) // 256].mean(axis=0)  # what an item adds to every score explains no result
    found, counts = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
    for query, rows in enumerate(results):
        edges = lists.indptr[query] + np.flatnonzero(is_item[lists.indptr[query] : lists.indptr[query + 1]])
        items, copies = np.unique(lists.indices[edges], return_inverse=True)
        left = published.state(history).at(items) * np.bincount(copies, weights[edges])[:, None]
        right = published.state(candidate).at(graph.positions(item, rows[rows >= 0])) - usual
        shares = right[:, : left.shape[1]] @ left.T
        best = np.argsort(-shares, axis=1, kind="stable")[:, :MOST_REASONS]
        strengths = np.take_along_axis(shares, best, 1)
        helped = strengths > np.maximum(_LEAST_SHARE * strengths[:, :1], 0)
        found.append(items[best[helped]])
        counts.append(helped.sum(axis=1))
    ids = published.catalogue(item).ids.take(graph.rows(item, np.concatenate(found)))
    return pa.ListArray.from_arrays(offsets_of(np.concatenate(counts)).astype(np.int32), ids)
