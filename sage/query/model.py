"""A published model, as Python users see it."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError, suggest
from sage.core.hosts import Host, Hosts
from sage.core.ragged import Ragged
from sage.core.threads import ranges
from sage.inference.indexing import open_index
from sage.query.output import embedding_table, plain, write_embeddings
from sage.query.published import Published
from sage.query.results import as_ids, check_k, is_table
from sage.retrieval.index import Index
from sage.store import versions
from sage.store.graph import StoredGraph
from sage.store.segments import Segment

if TYPE_CHECKING:
    from sage.retrieval.recommender import Queries

Location = str | os.PathLike[str]
SPACES = {"similar": "cosine", "query": "inner product", "candidate": "inner product", "coordinates": "euclidean"}
_RESULTS_A_PIECE = 1 << 21


def _top(host: Host, graph: StoredGraph, model: Segment, queries: Any, *rule: Any) -> tuple[np.ndarray, np.ndarray]:
    """`queries` may also be rows of stored nodes, with all their vectors."""
    from sage.inference.serving import open_recommender, stored_queries

    if isinstance(queries, tuple):
        rows, vectors = queries
        queries = stored_queries(graph, "all", rows + graph.queries.start, vectors[rows])
    return host.keep("recommender", lambda: open_recommender(graph, model)).top(queries, *rule)


class Model:
    """The version that was live when it was loaded. Ranked results have the columns
    `query, rank, id, score`, and then the kept ones.

    Ranked queries share these options. `where` is a SQL condition on the kept columns. `exclude` lists ids to
    leave out, and `only` lists, or names a table of, the ids to choose from. `exact` searches without the index.
    """

    def __init__(self, location: Location, hosts: Hosts | None = None) -> None:
        self._published = Published(location, hosts)
        self.job, self._graph = self._published.job, self._published.graph
        self._catalogue = self._published.catalogue
        self._indexes: dict[str, Index] = {}

    def __repr__(self) -> str:
        return f"<sage.Model {self._published.output}, version {self.version}>"

    @property
    def version(self) -> int:
        return int(self._published.version["version"])

    @cached_property
    def report(self) -> dict[str, Any]:
        return dict(json.loads(self._published.segment.fetch("report.json").read_text("utf-8")))

    def recommend(self, ids: Any = None, k: int = 10, **options: Any) -> pa.Table:
        """The best k candidates for known ids. See `recommendations` for the options."""
        return pa.concat_tables(self.recommendations(ids, k, **options))

    def recommendations(
        self,
        ids: Any = None,
        k: int = 10,
        *,
        histories: Any = None,
        all: bool = False,
        where: str | None = None,
        exclude: Any = None,
        only: Any = None,
        exact: bool = False,
        rerank: bool = True,
    ) -> Iterator[pa.Table]:
        """As `recommend`, a piece at a time. Give one of `ids`, `all=True` and `histories`.

        `histories` is lists of candidate ids, whose numbers from 0 become `query`; or an edge table; or a dict of
        edge tables by relation.
        """
        if not self.job.predicts_links:
            raise QueryError(f"This model's task is {self.job.task}, so it recommends nothing. Use predict or similar.")
        if (ids is not None) + (histories is not None) + all != 1:
            raise QueryError("Say whom to recommend for, in one way: known ids, histories, or all.")
        check_k(k)
        users, items = self._catalogue(self.job.query_type), self._catalogue(self.job.candidate_type)
        allowed = items.allowed(where, exclude, only)
        if histories is not None:
            names, given = self._from_histories(histories)
        else:
            advice = "For one that the model never saw, give a history."
            rows = users.index.order if all else users.rows(as_ids(ids), advice)
            names = users.ids.take(rows)
        if not len(names):
            yield items.no_results(names)
        published, hosts = self._published, self._graph.hosts

        def queries(start: int, stop: int) -> Any:
            if histories is not None:
                return given.take(np.arange(start, stop))
            return rows[start:stop], published.state(f"query/{self.job.query_type}").values

        pieces = ranges(len(names), max(1, _RESULTS_A_PIECE // max(min(k, len(items)), 200)))
        for first in range(0, len(pieces), hosts.count):
            turn, rule = pieces[first : first + hosts.count], (k, allowed, exact, rerank)
            calls = {host: (self._graph, published.segment, queries(*piece), *rule) for host, piece in enumerate(turn)}
            for (start, stop), top in zip(turn, hosts.ask(_top, calls).values(), strict=True):
                yield items.ranked(names[start:stop], *top)

    def _from_histories(self, histories: Any) -> tuple[pa.Array, "Queries"]:
        from sage.query.additions import history_request, read_edge_tables
        from sage.retrieval.recommender import Queries, as_histories
        from sage.tables.readers import EdgeRows

        graph, names = self._graph, None
        if is_table(histories):
            edges = read_edge_tables(graph, histories)
        else:
            histories = list(histories) if isinstance(histories, Iterable) else [histories]
            if any(isinstance(it, str) or not hasattr(it, "__len__") for it in histories):
                raise QueryError("`histories` is a list of lists of ids, such as [[1, 260]], or an edge table.")
            items, given = self._catalogue(self.job.candidate_type), [as_ids(it) for it in histories]
            rows = np.concatenate([np.empty(0, np.int64), *(items.rows(it, "Leave it out.") for it in given)])
            owners = pa.array(np.repeat(np.arange(len(given)), [len(it) for it in given]))
            edges = {self.job.predicted: EdgeRows(owners, items.index.ids.take(rows), None, None, None)}
            names = pa.array(np.arange(len(given)))
        request, unknown = history_request(graph, edges, names)
        if unknown:
            warnings.warn(
                f"{unknown:,} edges of the histories name ids that the model lacks, and were passed over.",
                stacklevel=4,
            )
        named, name = request.named[self.job.query_type], f"query/{self.job.query_type}"
        if not request.chunks:
            no_vectors = self._published.state(name).values[:0]
            return plain(named.ids), Queries(no_vectors, graph.targets().rows(0, 0), np.empty(0, int))
        lists = request.chunks[0].lists
        if lists.relations is not None:
            lists = lists.filter(np.isin(lists.relations, graph.predicted_codes(at_source=True)))
        vectors = self._published.compute(request).fresh[name]
        queries = Queries(vectors, as_histories(lists, graph.candidates.start), np.full(len(vectors), -1))
        return plain(named.ids), queries.take(named.positions - graph.num_nodes)

    def similar(
        self,
        ids: Any,
        k: int = 10,
        *,
        type: str | None = None,
        where: str | None = None,
        exclude: Any = None,
        only: Any = None,
        exact: bool = False,
        rerank: bool = True,
    ) -> pa.Table:
        """Each node's nearest others by cosine, among candidates unless `type` names another node type.

        Nothing re-ranks these, so `rerank` changes nothing.
        """
        check_k(k)
        catalogue = self._catalogue(type or self.job.candidate_type)
        name = f"similar/{catalogue.node_type}"
        if name not in self._indexes:
            self._indexes[name] = open_index(self._published.segment, name)
        index, rows = self._indexes[name], catalogue.rows(as_ids(ids), "Check the id, or name its node type.")
        vectors, allowed, k = index.vectors[rows], catalogue.allowed(where, exclude, only), min(k, len(catalogue))
        if not len(rows):
            return catalogue.no_results(catalogue.ids)
        selves = Ragged(np.arange(len(rows) + 1), rows)
        found, scores = index.search(vectors, k, selves, allowed, exact)
        if not (described := vectors.any(axis=1)).all():  # like nothing, so the most connected nodes stand in
            nodes, blank = self._graph.ranges[catalogue.node_type], np.flatnonzero(~described)
            degrees = Index(self._graph.lists().rows(nodes.start, nodes.stop).degrees.astype(np.float32)[:, None])
            found[blank], _ = degrees.search(np.ones((len(blank), 1), np.float32), k, selves.take(blank), allowed)
        return catalogue.ranked(catalogue.ids.take(rows), found, scores)

    def _space_types(self, space: str) -> list[str]:
        states = self._published.segment.manifest["states"]
        if not (types := [name for name in self._graph.node_types if space in SPACES and f"{space}/{name}" in states]):
            spaces = [name for name in SPACES if any(state.startswith(f"{name}/") for state in states)]
            raise QueryError(f"This model has no space {space!r}. {suggest(space, spaces)}")
        return types

    def _about(self, space: str) -> dict[str, Any]:
        return {
            "space": space,
            "metric": SPACES[space],
            "space_id": self._published.version["space"],
            "version": self.version,
        }

    def export(self, to: Location, space: str = "similar") -> None:
        """Write `to/<node type>/*.parquet`, with the columns `id` and `embedding`."""
        types = self._space_types(space)
        vectors = {name: (self._graph.ids(name), self._published.state(f"{space}/{name}").values) for name in types}
        write_embeddings(vectors, to, self._about(space) | {"nodes": "all"})

    def embed(
        self,
        edges: Any = None,
        nodes: Mapping[str, Any] | None = None,
        *,
        space: str = "similar",
        to: Location | None = None,
    ) -> dict[str, pa.Table]:
        """Vectors, by node type, for the nodes that these tables name. Nothing stored changes.

        `edges` is a table, or a dict of tables by relation; they add to the stored edges. A table in `nodes`
        changes only the columns that it has.
        """
        if edges is None and (nodes is None or (isinstance(nodes, Mapping) and not nodes)):
            raise QueryError("There is nothing to embed. Give edges, nodes or both.")
        if not isinstance(nodes, Mapping | None):
            raise QueryError(f"`nodes` maps node types to tables, such as {{{self.job.candidate_type!r}: table}}.")
        vectors = self._published.embed(space, self._space_types(space), edges, nodes or {})
        if to is not None:
            write_embeddings(vectors, to, self._about(space) | {"nodes": "some"})
        return {name: embedding_table(*found) for name, found in vectors.items()}

    def predict(self, nodes: Any = None, *, to: Location | None = None, **options: Any) -> pa.Table:
        """The task's predictions for a table, a file or ids. The docs give each task's options and columns."""
        from sage.query.predictions import predictions

        return predictions(self._published, nodes, to, options)

    def info(self) -> dict[str, Any]:
        output, live, report = self._published.output, self._published.version, self.report
        measured = report["evaluation"]
        history = [versions.read_version(output, number) for number in versions.version_numbers(output)]
        return {
            "output": str(output),
            **{key: live[key] for key in ("version", "published")},
            "space_id": live["space"],
            **{key: report[key] for key in ("task", "model", "nodes", "edges", "indexes")},
            "width": self._published.state(f"similar/{self.job.candidate_type}").values.shape[1],
            "measured_on": measured and measured["part"],
            "metrics": measured and measured["slices"]["all"]["methods"],
            "versions": [{key: version[key] for key in ("version", "published")} for version in history],
        }
