"""A model's FAISS indexes: built in shards where the vectors lie, and opened as one."""

import math
from functools import partial
from importlib.util import find_spec
from typing import Any

import numpy as np

from sage.core.hosts import Host
from sage.core.memory import budget
from sage.core.progress import Reporter
from sage.core.seeds import derive
from sage.core.spread import Piece, Spread
from sage.core.threads import ranges
from sage.retrieval.index import TUNING_QUERIES, Index, choose_factory
from sage.retrieval.merged import MergedIndex, SpreadIndex
from sage.store.graph import StoredGraph
from sage.store.segments import Segment

_MOST_VECTORS_A_SHARD = 1 << 22


def _file(name: str, shard: dict[str, Any]) -> str:
    return f"indexes/{name}.{shard['rows'][0]:012d}.faiss"


def _joined(model: Segment, name: str, vectors: np.ndarray, first: int, shards: list[dict[str, Any]]) -> Index:
    """`vectors` start at row `first`."""
    spans = [range(shard["rows"][0] - first, shard["rows"][1] - first) for shard in shards]
    opened = {
        span: Index.open(vectors[span.start : span.stop], shard, partial(model.fetch, _file(name, shard)))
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
        index = Index.build(vectors[start:stop], queries, kind, seed)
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


def index_spaces(graph: StoredGraph, model: Segment, reporter: Reporter) -> None:
    job, seed = graph.job, derive(graph.job.seed, "index")
    model.about["indexes"] = {}
    if job.index == "none":
        return
    if job.index == "auto" and find_spec("faiss") is None:
        reporter.say("FAISS is not installed, so there is no index and every search is exact.")
        return
    asked_by = {f"similar/{job.candidate_type}": f"similar/{job.candidate_type}"}
    if job.predicts_links:
        asked_by[f"candidate/{job.candidate_type}"] = f"query/{job.query_type}"
    with reporter.stage("index") as stage:
        for name, asker in asked_by.items():
            vectors, queries = model.array(f"states/{name}"), model.array(f"states/{asker}")
            typical = np.random.default_rng(seed).choice(len(queries), min(len(queries), TUNING_QUERIES), replace=False)
            rule = (len(vectors), queries[typical], job.index, seed)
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
