"""A copy of a knowledge graph in an entailment model's corpus, so that the model depends on no other output."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.errors import JobError
from sage.core.ragged import offsets_of
from sage.store import parts
from sage.store.graph import StoredGraph
from sage.store.kinds import kind_names
from sage.store.segments import Segment

_COLUMNS = ("indptr", "indices", "relations", "weights")


def both_ways(lists: Adjacency) -> Adjacency:
    """Each edge at both its ends, once, without loops."""
    owners, coded = lists.owners, lists.relations is not None
    codes = lists.columns().get("relations", np.zeros(len(owners), np.int16))
    weights = np.tile(lists.columns().get("weights", np.ones(len(owners))), 2).astype(np.float32)
    sides = ((owners, lists.indices), (lists.indices, owners), (codes, codes ^ int(coded)))
    edges = np.stack([np.concatenate(side) for side in sides])
    order = np.lexsort((-weights, *edges[::-1]))
    order = order[np.diff(edges[:, order], prepend=-1).any(0) & (edges[0, order] != edges[1, order])]
    indptr = offsets_of(np.bincount(edges[0, order], minlength=len(lists)))
    return Adjacency(indptr, edges[1, order].astype(np.int32), edges[2, order].astype(np.int32), None, weights[order])


def write_knowledge(segment: Segment, graph: StoredGraph, vectors: np.ndarray) -> dict[str, Any]:
    """Returns what the corpus's manifest should say of it."""
    if not graph.text_types:
        raise JobError(
            f"text.knowledge: the ids in {graph.segment.output} are numbers. Use the concepts' words as ids."
        )
    lists = both_ways(graph.lists())
    for name in _COLUMNS:
        segment.put_array(f"knowledge/{name}", getattr(lists, name))
    segment.put_array("knowledge/vectors", vectors.astype(np.float16))
    names = pa.concat_arrays([graph.ids(name).cast(pa.large_string()) for name in graph.node_types])
    parts.write_part(segment, "knowledge/names.parquet", pa.table({"name": names}))
    kinds = [kind for _, kind in kind_names(graph.relations)]
    return {"concepts": len(names), "edges": len(lists.indices) // 2, "relations": kinds, "width": vectors.shape[1]}


@dataclass(frozen=True)
class Knowledge:
    """A relation's code is twice its place in `relations`, plus one where the row is the edge's head."""

    names: list[str]
    relations: list[str]
    lists: Adjacency
    vectors: np.ndarray

    @classmethod
    def open(cls, segment: Segment) -> Knowledge:
        names = parts.read_part(segment, "knowledge/names.parquet")["name"].to_pylist()
        lists = Adjacency(**{name: segment.array(f"knowledge/{name}") for name in _COLUMNS})
        return cls(names, segment.manifest["knowledge"]["relations"], lists, segment.array("knowledge/vectors"))
