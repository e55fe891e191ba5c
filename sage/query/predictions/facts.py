"""New facts: the best answers to rows that lack a head or a tail."""

from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.decoders import DECODERS, Maths
from sage.core.errors import QueryError, suggest
from sage.core.ragged import Ragged
from sage.core.threads import ranges
from sage.inference.indexing import open_updated_index
from sage.query.given import by_relation, open_source
from sage.query.output import plain
from sage.query.published import Published
from sage.query.results import check_k, is_table
from sage.retrieval.exact import NOTHING, in_rank_order
from sage.retrieval.index import Index
from sage.retrieval.merged import Found, MergedIndex
from sage.store.facts import FactGraph, Facts, read_triples
from sage.store.kinds import find_kinds
from sage.tables.ids import missing_ids, read_ids
from sage.tables.readers import concat_columns
from sage.tables.sources import Rows


def _questions(graph: FactGraph, rows: Rows) -> Facts:
    """A row with no tail asks its head, and the other way round."""
    stored, job = graph.graph, graph.graph.job
    edges, about = job.edges[job.predicted], stored.relations[job.predicted]
    no_head, no_tail = (missing_ids(rows, end.column) for end in (edges.source, edges.target))
    if (no_head == no_tail).any():
        problem = f"found {{}}, but exactly one of {edges.source.column!r} and this must be empty: the end to predict."
        raise rows.error(edges.target.column, no_head == no_tail, problem)
    column, askers = str(edges.relation), np.empty(len(no_tail), np.int64)
    if (missing := missing_ids(rows, column)).any():
        raise rows.error(column, missing, "the relation is missing. Fill it in.")
    names = read_ids(rows, column, as_text=True)
    if ((kinds := find_kinds(about, names)) < 0).any():
        advice = suggest(names[int(kinds.argmin())].as_py(), about["kinds"])
        raise rows.error(column, kinds < 0, f"the model was not trained on the relation {{}}. {advice}")
    for end, asks in ((edges.source, no_tail), (edges.target, no_head)):
        own = rows.filter(asks)
        askers[asks] = found = graph.positions(end.type, read_ids(own, end.column, end.type in stored.text_types))
        if (found < 0).any():
            where = "the given edges, which are a graph of their own," if graph.apart else "the graph"
            raise own.error(end.column, found < 0, f"{where} has no {{}}. Check the id, or give its facts as edges.")
    return Facts(askers, stored.codes[job.predicted].start + 2 * kinds + no_tail, askers)


class _ByVectors:
    """The score is an inner product, so the index answers. New entities' vectors are searched beside it."""

    def __init__(self, published: Published, graph: FactGraph, edges: Any) -> None:
        job, self.published, self.graph = published.job, published, graph
        self.types = list(dict.fromkeys([job.query_type, job.candidate_type]))
        self.fresh = published.embed("candidate", self.types, edges, {}, graph.apart) if graph.new else {}
        self.decoder = DECODERS[str(job.model.decoder)](job.model.dim or 0, Maths())

    def _vectors(self, node_type: str, positions: np.ndarray) -> np.ndarray:
        vectors = self.published.state(f"candidate/{node_type}").at(positions)
        if node_type in self.fresh:
            ids, values = self.fresh[node_type]
            changed = self.graph.positions(node_type, ids)
            order, rows = np.argsort(changed), np.isin(positions, changed)
            vectors[rows] = values[order[np.searchsorted(changed, positions[rows], sorter=order)]]
        return vectors

    def top(self, asked: Facts, known: Ragged, allowed: np.ndarray | None, k: int, exact: bool) -> Found:
        graph, code = self.graph, int(asked.codes[0])
        askers = self._vectors(graph.answer_type(code ^ 1), asked.askers)[:, : self.decoder.dim]
        queries = self.decoder.queries(askers, self.published.segment.array("relations"), asked.codes)
        name, parts = graph.answer_type(code), dict[range, Index]()
        index = open_updated_index(graph.live, self.published.segment, f"candidate/{name}")
        entities = graph.entities(name)
        if len(new := entities[entities >= graph.live.num_nodes]):
            first = len(entities) - len(new)
            parts = {range(first): index} if first else {}
            index = MergedIndex(index.vectors, parts | {range(first, len(entities)): Index(self._vectors(name, new))})
        return index.search(np.ascontiguousarray(queries, np.float32), k, known, allowed, exact)


class _ByPaths:
    """The score depends on the paths between the two ends, so every entity is scored."""

    def __init__(self, published: Published, graph: FactGraph) -> None:
        from sage.inference.fact_scores import FactScores

        network: Any = published.network
        self.graph = graph
        self.scores = FactScores(graph, network, lambda name: published.vectors("candidate", name))

    def top(self, asked: Facts, known: Ragged, allowed: np.ndarray | None, k: int, exact: bool) -> Found:
        found = []
        for start, stop in ranges(len(asked), self.scores.questions_at_once):
            scores = self.scores(asked.askers[start:stop], asked.codes[start:stop])
            barred = known.take(np.arange(start, stop))
            scores[barred.owners, barred.values] = -np.inf
            scores = scores if allowed is None else np.where(allowed, scores, -np.inf)
            rows = np.argpartition(-scores, k - 1, axis=1)[:, :k]
            best = np.take_along_axis(scores, rows, 1)
            found.append(in_rank_order(np.where(best > -np.inf, rows, NOTHING), best))
        return np.concatenate([rows for rows, _ in found]), np.concatenate([scores for _, scores in found])


def _answers(
    published: Published, search: _ByVectors | _ByPaths, asked: Facts, numbers: np.ndarray, k: int, exact: bool
) -> pa.Table:
    """To questions for one end. Kept columns are null for new entities, and left out if the ends differ in type."""
    graph, name = search.graph, search.graph.answer_type(asked.codes[0])
    entities, alive = graph.entities(name), None if graph.apart else graph.live.alive(name)
    allowed = None if alive is None else np.pad(alive, (0, len(entities) - len(alive)), constant_values=True)
    known = Facts.joined(graph.stored_facts(asked.askers), graph.given).answers_to(asked.askers, asked.codes)
    barred = Ragged(known.offsets, np.searchsorted(entities, known.values))
    rows, scores = search.top(asked, barred, allowed, min(k, len(entities)), exact)
    query, rank = (rows >= 0).nonzero()
    chosen, ids = rows[query, rank], plain(graph.ids(name))
    columns = {"query": numbers[query], "rank": rank + 1, "id": ids.take(chosen), "score": scores[query, rank]}
    if published.job.query_type == published.job.candidate_type:
        new = entities[chosen] >= graph.live.num_nodes
        kept, places = published.catalogue(name).kept(chosen[~new]), pa.array(np.cumsum(~new) - 1, mask=new)
        columns |= {column: values.take(places) for column, values in kept.items()}
    return pa.table(columns)


def predict(published: Published, given: Any, *, k: int = 10, edges: Any = None, exact: bool = False) -> pa.Table:
    """`query, rank, id, score` and the kept columns, without known facts. `query` is the row's number, from 0.

    `edges` are triples that are known too. They may name new entities, or be a graph of their own.
    """
    job, triples = published.job, published.job.edges[published.job.predicted]
    columns = [triples.source.column, str(triples.relation), triples.target.column]
    if not is_table(given):
        raise QueryError(f"Give a table with the columns {', '.join(columns)}, and one end of each row empty.")
    check_k(k)
    tables = by_relation(edges)
    if tables.keys() - {None, job.predicted} or len(tables) > 1:
        raise QueryError(f"Here `edges` is one table of {job.predicted}. Add other edges with `sage update`.")
    more = next((read_triples(published.graph, open_source(it)) for it in tables.values()), None)
    graph = FactGraph(published.graph, "all", more, published.live)
    if graph.size > graph.live.num_nodes and job.model.name in DECODERS:
        raise QueryError(
            f"The edges name new entities, and {job.model.name} knows only those that it was trained on. "
            "Train again with them, or use the model nbfnet or rgcn."
        )
    asked = Facts.joined(*(_questions(graph, rows) for rows in open_source(given).read(columns)))
    if not len(asked):
        return published.catalogue(job.candidate_type).no_results(pa.array([], pa.int64()))
    search = _ByPaths(published, graph) if job.model.name == "nbfnet" else _ByVectors(published, graph, edges)
    sides = [rows for end in (0, 1) if len(rows := np.flatnonzero(asked.codes % 2 == end))]
    found = concat_columns([_answers(published, search, asked.take(rows), rows, k, exact) for rows in sides])
    return found.sort_by([("query", "ascending"), ("rank", "ascending")])
