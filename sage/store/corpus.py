"""The examples of a text task as a stored graph: words are its nodes, and each example is a graph of its own."""

import json
from collections import Counter
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import xxhash

from sage.core.hosts import Hosts
from sage.core.job import Job
from sage.store import parts
from sage.store.graph import StoredGraph
from sage.store.holdout import random_parts
from sage.store.segments import Segment

END, UNKNOWN = "<end>", "<unknown>"
_EXAMPLES, _VOCABULARIES = "examples.parquet", "vocabularies.json"
_FEWEST_USES = 2  # so that training also meets words that it does not know


def _counted(table: pa.Table, column: str) -> dict[str, int]:
    """The commonest first."""
    counts = table[column].combine_chunks().flatten().drop_null().value_counts().to_pylist()
    return dict(sorted(((it["values"], it["counts"]) for it in counts), key=lambda it: (-it[1], it[0])))


def _label_names(job: Job, counts: dict[str, int]) -> list[str]:
    """Where a task has a label that stands for none, it comes first."""
    assert job.text
    if job.task == "entail":
        return sorted(counts)
    if job.task == "translate":
        return [END, UNKNOWN, *list(counts)[: job.text.vocabulary]]
    none = {"label-roles": "_", "tag": "O", "extract-relations": job.text.negative}[job.task]
    return [none, *sorted(counts.keys() - {none})]


def write_corpus(job: Job, segment: Segment, table: pa.Table, encoder: list[str], about: dict[str, Any]) -> None:
    """`encoder` has the identity of the pretrained one, if any. `about` adds to the manifest."""
    assert job.text
    arcs = _counted(table, "arcs")
    vocabularies = {
        "features": [name for name, count in _counted(table, "features").items() if count >= _FEWEST_USES],
        "arcs": list(arcs),
        "encoder": encoder,
        "labels": _label_names(job, _counted(table, "labels")),
    }
    parts.write_part(segment, _EXAMPLES, table)
    with segment.writing(_VOCABULARIES) as path:
        path.write_text(json.dumps(vocabularies, ensure_ascii=False), "utf-8")
    edges = Counter[str]()
    for name, count in arcs.items():
        edges[name.partition(":")[0]] += count
    words = {"count": len(table["words"].combine_chunks().flatten()), "listed": None, "dense_width": 0}
    node_types = {"word": words | {"token_count": len(vocabularies["features"])}}
    relations = {name: {"count": edges[name], "dropped": {}} for name in job.text.graphs if job.task != "entail"}
    segment.finish({"node_types": node_types, "relations": relations, "examples": len(table), **about})


class Corpus(StoredGraph):
    """It has the counts, the split and the cache of a stored graph, but no ids and no lists."""

    def __init__(self, segment: Segment, job: Job) -> None:
        self.segment, self.job, self.hosts = segment, job, Hosts()
        self.node_types, self.relations = segment.manifest["node_types"], segment.manifest["relations"]

    def __reduce__(self) -> tuple[Any, ...]:
        return Corpus, (self.segment, self.job)

    @property
    def num_nodes(self) -> int:
        return int(self.node_types["word"]["count"])

    def check_type(self, node_type: str) -> str:
        return self.job.candidate_type  # which says that there are no ids

    @cached_property
    def table(self) -> pa.Table:
        return parts.read_part(self.segment, _EXAMPLES)

    @cached_property
    def vocabularies(self) -> dict[str, list[str]]:
        return dict(json.loads(self.segment.fetch(_VOCABULARIES).read_text("utf-8")))

    @cached_property
    def parts(self) -> np.ndarray:
        """Each example's part of the split. Copies of a text share theirs."""
        texts = map(" ".join, self.table["words"].to_pylist())
        keys = np.array([xxhash.xxh3_64_intdigest(text.encode()) for text in texts], np.uint64)
        return random_parts(keys, *self.fractions, self.job.seed)
