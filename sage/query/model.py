"""A published model, as Python users see it."""

import json
import os
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.errors import QueryError, suggest
from sage.core.files import writing_to
from sage.core.hosts import Hosts
from sage.core.ragged import Ragged
from sage.inference.indexing import open_updated_index
from sage.query.output import embedding_table, write_embeddings
from sage.query.published import Published
from sage.query.results import as_ids, check_k
from sage.retrieval.index import Index
from sage.store import versions

Location = str | os.PathLike[str]
SPACES = {"similar": "cosine", "query": "inner product", "candidate": "inner product", "coordinates": "euclidean"}


class Model:
    """The version that was live when it was loaded, or that its last change published. Ranked results have the columns
    `query, rank, id, score`, and then the kept ones.

    Ranked queries share these options. `where` is a SQL condition on the kept columns. `exclude` lists ids to
    leave out, and `only` lists, or names a table of, the ids to choose from. `exact` searches without the index.
    """

    def __init__(self, location: Location | Published, hosts: Hosts | None = None) -> None:
        self._open(location if isinstance(location, Published) else Published(location, hosts))

    def _open(self, published: Published) -> None:
        self.published, self.job, self._catalogue = published, published.job, published.catalogue
        self._indexes: dict[str, Index] = {}
        vars(self).pop("report", None)

    def __repr__(self) -> str:
        return f"<sage.Model {self.published.output}, version {self.version}>"

    @property
    def version(self) -> int:
        return int(self.published.version["version"])

    @cached_property
    def report(self) -> dict[str, Any]:
        return dict(json.loads(self.published.segment.fetch("report.json").read_text("utf-8")))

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
        exclude_seen: bool | None = None,
        reasons: bool = False,
    ) -> Iterator[pa.Table]:
        """As `recommend`, a piece at a time. Give one of `ids`, `all=True` and `histories`.

        `histories` is lists of candidate ids, whose numbers from 0 become `query`; or an edge table; or a dict of
        edge tables by relation. `exclude_seen` overrides the job's. `reasons` adds a column of the history's ids
        that led to each result.
        """
        from sage.query import recommending

        if not self.job.predicts_links or self.job.task == "complete":
            raise QueryError(f"This model's task is {self.job.task}, so it recommends nothing. Use predict or similar.")
        if (ids is not None) + (histories is not None) + all != 1:
            raise QueryError("Say whom to recommend for, in one way: known ids, histories, or all.")
        check_k(k)
        published, allowed = self.published, self._catalogue(self.job.candidate_type).allowed(where, exclude, only)
        askers = (
            recommending.known_users(published, ids)
            if histories is None
            else recommending.unseen_users(published, histories)
        )
        yield from recommending.recommendations(published, askers, k, (allowed, exact, rerank, exclude_seen), reasons)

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
            self._indexes[name] = open_updated_index(self.published.live, self.published.segment, name)
        index, rows = self._indexes[name], catalogue.rows(as_ids(ids), "Check the id, or name its node type.")
        vectors, allowed, k = index.vectors[rows], catalogue.allowed(where, exclude, only), min(k, len(catalogue))
        if not len(rows):
            return catalogue.no_results(catalogue.ids)
        selves = Ragged(np.arange(len(rows) + 1), rows)
        found, scores = index.search(vectors, k, selves, allowed, exact)
        if not (described := vectors.any(axis=1)).all():  # like nothing, so the most connected nodes stand in
            blank, degrees = np.flatnonzero(~described), Index(catalogue.degrees[:, None])
            found[blank], _ = degrees.search(np.ones((len(blank), 1), np.float32), k, selves.take(blank), allowed)
        return catalogue.ranked(catalogue.ids.take(rows), found, scores)

    def _space_types(self, space: str) -> list[str]:
        states = self.published.segment.manifest["states"]
        if not (
            types := [
                name for name in self.published.graph.node_types if space in SPACES and f"{space}/{name}" in states
            ]
        ):
            if not states:
                raise QueryError(f"A model of the task {self.job.task} has no vectors. Use `sage predict`.")
            spaces = [name for name in SPACES if any(state.startswith(f"{name}/") for state in states)]
            raise QueryError(f"This model has no space {space!r}. {suggest(space, spaces)}")
        return types

    def _about(self, space: str) -> dict[str, Any]:
        return {
            "space": space,
            "metric": SPACES.get(space),
            "space_id": self.published.version["space"],
            "version": self.version,
        }

    def export(self, to: Location, space: str = "similar", since: int | None = None) -> None:
        """Write `to/<node type>/*.parquet`, with the columns `id` and `embedding`.

        With `since`, write only what differs from that version, and the ids that are gone to `to/_removed/`.
        """
        published, about, removed = self.published, self._about(space), {}
        chosen = {
            name: None if (alive := published.live.alive(name)) is None else np.flatnonzero(alive)
            for name in self._space_types(space)
        }
        if since is not None:
            from sage.query.since import differences

            earlier = Published(published.output.url, version=versions.whole_version(published.output, since))
            for name in chosen:
                chosen[name], removed[name] = differences(published, earlier, space, name)
        ids = {name: published.live.ids(name) for name in chosen}
        vectors = {
            name: (ids[name] if rows is None else ids[name].take(rows), published.vectors(space, name, rows))
            for name, rows in chosen.items()
        }
        write_embeddings(
            vectors, to, about | ({"nodes": "all"} if since is None else {"nodes": "changed", "since": since}), removed
        )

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
        vectors = self.published.embed(space, self._space_types(space), edges, nodes)
        if to is not None:
            write_embeddings(vectors, to, self._about(space) | {"nodes": "some"})
        return {name: embedding_table(*found) for name, found in vectors.items()}

    def predict(self, nodes: Any = None, *, to: Location | None = None, **options: Any) -> pa.Table:
        """The task's predictions for a table, a file or ids. The docs give each task's options and columns."""
        from sage.query.predictions import predictions

        return predictions(self.published, nodes, to, options)

    def info(self) -> dict[str, Any]:
        from sage.query.describing import described

        return described(self.published, self.report)

    def _change(self, write: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
        with writing_to(self.published.output):
            summary = write(self.published, *arguments)
        self._open(self.published.as_of())
        return summary

    def update(
        self,
        edges: Any = None,
        nodes: Mapping[str, Any] | None = None,
        *,
        remove: Mapping[str, Any] | None = None,
        remove_edges: Any = None,
        compact: bool = False,
        quiet: bool = True,
    ) -> dict[str, Any]:
        """Publish a version with these changes, move to it, and return what was done.

        `edges` and `nodes` are as for `embed`, and `remove_edges` is like `edges`. `remove` maps node types to ids,
        or to tables of them. `compact` folds all updates into a fresh export now.
        """
        from sage.core.progress import Reporter
        from sage.query.updates.writer import update

        tables = {"edges": edges, "nodes": nodes, "remove": remove, "remove_edges": remove_edges}
        if not compact and all(it is None for it in tables.values()):
            raise QueryError("There is nothing to update. Give edges, nodes, or some of either to remove.")
        return self._change(update, Reporter(quiet), tables, compact)

    def rollback(self, to: int | None = None) -> dict[str, Any]:
        """Publish the version before this one again, or version `to`, less what has been removed since."""
        from sage.query.updates.writer import rollback

        return self._change(rollback, to)

    def erase(self, nodes: Mapping[str, Any], *, quiet: bool = True) -> dict[str, Any]:
        """Take nodes out of every stored version and every later run. `nodes` is like `remove` in `update`."""
        from sage.core.progress import Reporter
        from sage.query.updates.erasure import erase

        return self._change(erase, Reporter(quiet), nodes)
