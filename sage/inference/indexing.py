"""A model's FAISS indexes: built in shards where the vectors lie, and opened as one."""

import math
from functools import partial
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import numpy as np

from sage.core.hosts import Host
from sage.core.memory import budget
from sage.core.seeds import derive
from sage.core.spread import Piece, Spread
from sage.core.threads import ranges
from sage.inference.states import ByRow, Rows, patched
from sage.retrieval.index import TUNING_QUERIES, Index, choose_factory, inverted_factory
from sage.retrieval.merged import MergedIndex, SpreadIndex
from sage.retrieval.updated import UpdatedIndex
from sage.store.deltas import POSITION, Delta, merged, vectors_in
from sage.store.graph import StoredGraph
from sage.store.live import LiveGraph
from sage.store.segments import Segment

if TYPE_CHECKING:  # a query starts sooner without it
    from sage.core.progress import Reporter

_MOST_VECTORS_A_SHARD, _SEARCHED_WHOLE = 1 << 22, 1 << 13


def _file(name: str, shard: dict[str, Any]) -> str:
    return f"indexes/{name}.{shard['rows'][0]:012d}.faiss"


def _joined(model: Segment, name: str, vectors: np.ndarray, first: int, shards: list[dict[str, Any]]) -> Index:
    """`vectors` start at row `first`."""
    spans = [range(shard["rows"][0] - first, shard["rows"][1] - first) for shard in shards]
    opened = {
        span: model.opened.get(file := _file(name, shard))
        or model.opened.setdefault(file, Index.open(vectors[span.start : span.stop], shard, partial(model.fetch, file)))
        for span, shard in zip(spans, shards, strict=True)
    }
    return opened[spans[0]] if len(spans) == 1 else MergedIndex(vectors, opened)


def _build(model: Segment, name: str, vectors: np.ndarray, first: int, total: int, *rule: Any) -> list[dict[str, Any]]:
    queries, factory, seed = rule
    compressed = "SQ8" in choose_factory(total, total) if factory == "auto" else "Q" in factory
    most = min(_MOST_VECTORS_A_SHARD, max(1 << 14, budget() // (4 * vectors.shape[1] * (1 if compressed else 4))))
    shards = []
    for start, stop in ranges(len(vectors), math.ceil(len(vectors) / math.ceil(len(vectors) / most))):
        kind = choose_factory(stop - start, total) if factory == "auto" else factory
        index = Index.build(vectors[start:stop], queries, kind, seed, biased=name.startswith("candidate/"))
        shards.append({**(index.about or {}), "rows": [first + start, first + stop]})
        with model.writing(_file(name, shards[-1])) as path:
            index.save(path)
    return shards


def _build_here(host: Host, piece: Piece, model: Segment, name: str, *rule: Any) -> tuple[list[Any], dict[str, str]]:
    vectors = host.kept[piece.key]
    shards = _build(model, name, vectors, piece.start, *rule)
    host.kept[f"{piece.key}/index"] = MergedIndex(
        vectors, {range(len(vectors)): _joined(model, name, vectors, piece.start, shards)}
    )
    return shards, model.written


def _summary(shards: list[dict[str, Any]]) -> dict[str, Any]:
    """Each shard's recall is measured against exact search of that shard; the least is reported."""
    worst = min(shards, key=lambda shard: shard["recall"])
    kind = worst["kind"] if len(shards) == 1 else f"{len(shards)} shards of {worst['kind']}"
    return {"kind": kind, **{key: worst[key] for key in ("effort", "recall", "recall_at")}, "shards": shards}


def _typical_queries(graph: StoredGraph, model: Segment) -> dict[str, np.ndarray]:
    """For each space that gets an index."""
    job, found = graph.job, {}
    asked_by = {f"similar/{job.candidate_type}": f"similar/{job.candidate_type}"}
    if job.task == "complete":  # a query is made from an entity and a relation, so the export lists some
        found = {name: model.array(f"typical/{name}") for name in model.described("asked")}
    elif job.predicts_links:
        asked_by[f"candidate/{job.candidate_type}"] = f"query/{job.query_type}"
    for name, asker in asked_by.items():
        queries, random = model.array(f"states/{asker}"), np.random.default_rng(derive(job.seed, "index"))
        found[name] = queries[random.choice(len(queries), min(len(queries), TUNING_QUERIES), replace=False)]
    return found


def index_spaces(graph: StoredGraph, model: Segment, reporter: "Reporter") -> None:
    job, seed = graph.job, derive(graph.job.seed, "index")
    model.about["indexes"] = {}
    if job.index == "none":
        return
    if job.index == "auto" and find_spec("faiss") is None:
        reporter.say("FAISS is not installed, so there is no index and every search is exact.")
        return
    with reporter.stage("index") as stage:
        for name, queries in _typical_queries(graph, model).items():
            vectors = model.array(f"states/{name}")
            rule = (len(vectors), queries, job.index, seed)
            if isinstance(vectors, Spread):
                shards = []
                for own, written in vectors.at_owners(_build_here, [(model, name, *rule)] * len(vectors.pieces)):
                    shards += own
                    model.written |= written
            else:
                shards = _build(model, name, vectors, 0, *rule)
            model.about["indexes"][name] = _summary(shards)
            stage.count, stage.unit = stage.count + len(vectors), "vectors"


def open_index(model: Segment, name: str) -> Index:
    vectors, about = model.array(f"states/{name}"), model.described("indexes").get(name)
    if isinstance(vectors, Spread):
        return SpreadIndex(vectors)
    return _joined(model, name, vectors, 0, about["shards"]) if about else Index(vectors)


def index_delta(graph: StoredGraph, model: Segment, delta: Delta, segment: Segment) -> dict[str, Any]:
    """Index those of a delta's spaces that the model has an index of, and that are too large to search whole."""
    built, seed = {}, derive(graph.job.seed, "index")
    for name in filter(lambda name: f"states/{name}" in delta.names, model.described("indexes")):
        if (count := len(vectors := vectors_in(delta[f"states/{name}"]))) > _SEARCHED_WHOLE:
            rule = (_typical_queries(graph, model)[name], inverted_factory(count, count), seed)
            built[name] = _build(segment, name, vectors, 0, count, *rule)
    return built


def open_updated_index(graph: LiveGraph, model: Segment, name: str) -> Index:
    """With the vectors that updates have changed and added. The small deltas' are searched together."""
    stored, node_type, state = open_index(model, name), name.partition("/")[2], f"states/{name}"
    if not (deltas := [delta for delta in graph.deltas if state in delta.names]):
        return stored
    indexed = [it for it in deltas if it.segment and name in it.segment.manifest["indexes"]]
    indexed = deltas[: len(indexed)] if deltas[: len(indexed)] == indexed else []
    parts = [(stored, np.arange(len(stored.vectors)))]
    for delta in indexed:
        assert delta.segment
        index = _joined(delta.segment, name, vectors_in(delta[state]), 0, delta.segment.manifest["indexes"][name])
        parts.append((index, graph.rows(node_type, np.asarray(delta[state][POSITION]))))
    if rest := deltas[len(indexed) :]:
        table = merged([Delta({state: delta[state]}) for delta in rest])[state]
        index = (Index.flat if name in model.described("indexes") else Index)(vectors_in(table))
        parts.append((index, graph.rows(node_type, np.asarray(table[POSITION]))))
    rows = patched(Rows(graph.base.ranges[node_type].start, stored.vectors), graph, name)
    return UpdatedIndex(ByRow(graph, node_type, rows), parts)
