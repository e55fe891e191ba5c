"""Whole graphs to and from DGL's."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.adjacency import Adjacency
from sage.core.errors import DataError
from sage.core.ragged import offsets_of
from sage.interop.library import load_dgl
from sage.store.sorting import sort_edges
from sage.tables.interning import index_type

Relation = tuple[str, str, str]
_EDGE_DATA = {"weights": ("weight", np.float32, 1.0), "times": ("time", np.float64, -np.inf)}


@dataclass(frozen=True)
class GraphArrays:
    """A graph with no store behind it. `relations` maps a code to (source type, name, target type)."""

    ranges: dict[str, range]
    relations: dict[int, Relation]
    adjacency: Adjacency
    ids: dict[str, pa.Array]
    features: dict[str, np.ndarray]


def graph_to_dgl(graph: GraphArrays) -> Any:
    dgl = load_dgl()
    import torch

    lists, edges, chosen = graph.adjacency, {}, {}
    owners = lists.owners
    for code, relation in graph.relations.items():
        sources, targets = graph.ranges[relation[0]], graph.ranges[relation[2]]
        mine = (
            (owners >= targets.start) & (owners < targets.stop) if lists.relations is None else lists.relations == code
        )
        ends = (lists.indices[mine].astype(np.int64) - sources.start, owners[mine] - targets.start)
        edges[relation], chosen[relation] = tuple(map(torch.from_numpy, ends)), mine
    converted = dgl.heterograph(edges, {name: len(nodes) for name, nodes in graph.ranges.items()})
    for relation, mine in chosen.items():
        for column, (name, _, _) in _EDGE_DATA.items():
            if column in lists.columns():
                converted.edges[relation].data[name] = torch.from_numpy(lists.columns()[column][mine])
    for name, ids in graph.ids.items():
        if ids.type == pa.int64():
            converted.nodes[name].data["id"] = torch.tensor(np.asarray(ids))
        if graph.features[name].shape[1]:
            converted.nodes[name].data["feat"] = torch.tensor(graph.features[name])
    return converted


def _weighing_something(edges: dict[str, np.ndarray], relation: Relation) -> dict[str, np.ndarray]:
    """As in a table, a weight of 0 drops its edge."""
    if (weights := edges.get("weights")) is None:
        return edges
    if (bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))).size:
        raise DataError(
            f"DGL relation {relation[1]!r}: edge {bad[0]} has the weight {weights[bad[0]]}, which must be finite and "
            "at least 0. Fix it, or rename edata['weight'] to sample uniformly."
        )
    return {name: values[weights > 0] for name, values in edges.items()}


def graph_from_dgl(graph: Any) -> GraphArrays:
    load_dgl()
    starts = offsets_of(np.array([graph.num_nodes(name) for name in graph.ntypes])).tolist()
    ranges = {name: range(starts[number], starts[number + 1]) for number, name in enumerate(graph.ntypes)}
    relations = {2 * number: relation for number, relation in enumerate(graph.canonical_etypes)}
    pieces = []
    for code, relation in relations.items():
        sources, targets = (ends.cpu().numpy() for ends in graph.edges(etype=relation))
        piece = {
            "owners": targets + ranges[relation[2]].start,
            "indices": sources + ranges[relation[0]].start,
        }
        piece = {name: values.astype(index_type(starts[-1])) for name, values in piece.items()}
        if len(relations) > 1:
            piece["relations"] = np.full(len(sources), code, np.int16)
        for column, (name, kind, absent) in _EDGE_DATA.items():
            if any(name in graph.edges[other].data for other in relations.values()):
                values = graph.edges[relation].data.get(name)
                piece[column] = (
                    np.full(len(sources), absent, kind) if values is None else values.cpu().numpy().astype(kind).ravel()
                )
        pieces.append(_weighing_something(piece, relation))
    columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    owners, columns = sort_edges(columns.pop("owners"), columns)
    data = {name: graph.nodes[name].data for name in ranges}
    ids = {
        name: pa.array(data[name]["id"].cpu().numpy() if "id" in data[name] else np.arange(len(it)))
        for name, it in ranges.items()
    }
    features = {
        name: data[name]["feat"].cpu().numpy() if "feat" in data[name] else np.empty((len(it), 0), np.float32)
        for name, it in ranges.items()
    }
    return GraphArrays(
        ranges,
        relations,
        Adjacency(offsets_of(np.bincount(owners, minlength=starts[-1])), **columns),
        ids,
        features,
    )
