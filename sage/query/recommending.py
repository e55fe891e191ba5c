"""Recommendations from a published version, for known users and for histories."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.errors import QueryError
from sage.core.hosts import Host
from sage.core.threads import ranges
from sage.inference.serving import open_recommender
from sage.query.output import plain
from sage.query.published import Published
from sage.query.results import as_ids, is_table
from sage.retrieval.recommender import Queries
from sage.store.live import LiveGraph
from sage.store.segments import Segment

_RESULTS_A_PIECE = 1 << 21


@dataclass(frozen=True)
class Askers:
    """Whom to recommend for. take(numbers) gives their vectors, their lists and their own rows as candidates."""

    names: pa.Array
    take: Callable[[np.ndarray], tuple[np.ndarray, Adjacency, np.ndarray]]


def known_users(published: Published, ids: Any | None) -> Askers:
    """Everyone, if there are no ids."""
    job, graph = published.job, published.live
    users, advice = published.catalogue(job.query_type), "For one that the model never saw, give a history."
    rows = users.order if ids is None else users.rows(as_ids(ids), advice)

    def take(numbers: np.ndarray) -> tuple[np.ndarray, Adjacency, np.ndarray]:
        mine = rows[numbers]
        selves = mine if job.query_type == job.candidate_type else np.full(len(mine), -1)
        return (
            published.vectors("query", job.query_type)[mine],
            graph.lists(graph.positions(job.query_type, mine))[0],
            selves,
        )

    return Askers(users.ids.take(rows), take)


def _listed_histories(published: Published, histories: Any) -> tuple[pa.Array, dict[str, Any]]:
    from sage.tables.readers import EdgeRows

    histories = list(histories) if isinstance(histories, Iterable) else [histories]
    if any(isinstance(it, str) or not hasattr(it, "__len__") for it in histories):
        raise QueryError("`histories` is a list of lists of ids, such as [[1, 260]], or an edge table.")
    items, given = published.catalogue(published.job.candidate_type), [as_ids(it) for it in histories]
    rows = np.concatenate([np.empty(0, np.int64), *(items.rows(it, "Leave it out.") for it in given)])
    owners = pa.array(np.repeat(np.arange(len(given)), [len(it) for it in given]))
    edges = EdgeRows(owners, published.live.ids(items.node_type).take(rows), None, None, None)
    return pa.array(np.arange(len(given))), {published.job.predicted: edges}


def unseen_users(published: Published, histories: Any) -> Askers:
    from sage.query.additions import history_request
    from sage.query.given import read_edge_tables

    names, edges = (
        (None, read_edge_tables(published.graph, histories))
        if is_table(histories)
        else _listed_histories(published, histories)
    )
    (request, unknown), own = history_request(published.live, edges, names), published.job.query_type
    if unknown:
        warnings.warn(
            f"{unknown:,} edges of the histories name ids that the model lacks, and were passed over.", stacklevel=4
        )
    named, vectors = request.named[own], published.compute(request).fresh[f"query/{own}"] if request.chunks else None

    def take(numbers: np.ndarray) -> tuple[np.ndarray, Adjacency, np.ndarray]:
        assert vectors is not None
        rows = named.positions[numbers] - published.live.num_nodes
        return vectors[rows], request.chunks[0].lists.take(rows), np.full(len(rows), -1)

    return Askers(plain(named.ids), take)


def _top(host: Host, graph: LiveGraph, model: Segment, queries: Queries, *rule: Any) -> tuple[np.ndarray, np.ndarray]:
    return host.keep("recommender", lambda: open_recommender(graph, model)).top(queries, *rule)


def recommendations(
    published: Published, askers: Askers, k: int, rule: tuple[Any, ...], reasons: bool
) -> Iterator[pa.Table]:
    """`rule` is the rest of what `Recommender.top` takes."""
    graph, hosts, items = published.live, published.graph.hosts, published.catalogue(published.job.candidate_type)
    if reasons and "reasons" in items.kept_names:
        raise QueryError("A kept column is called `reasons`, which the reasons would hide. Rename that column.")
    pieces = ranges(len(askers.names), max(1, _RESULTS_A_PIECE // max(min(k, len(items)), 200)))
    if not pieces:
        empty = items.no_results(askers.names)
        yield empty.append_column("reasons", pa.array([], pa.list_(items.ids.type))) if reasons else empty
    for first in range(0, len(pieces), hosts.count):
        turn = {piece: askers.take(np.arange(*piece)) for piece in pieces[first : first + hosts.count]}
        calls = {
            host: (graph, published.segment, Queries(vectors, graph.history(lists), selves), k, *rule)
            for host, (vectors, lists, selves) in enumerate(turn.values())
        }
        for (start, stop), (rows, scores) in zip(turn, hosts.ask(_top, calls).values(), strict=True):
            table = items.ranked(askers.names[start:stop], rows, scores)
            if reasons:
                from sage.query.reasons import reasons as reasons_for

                table = table.append_column("reasons", reasons_for(published, turn[start, stop][1], rows))
            yield table
