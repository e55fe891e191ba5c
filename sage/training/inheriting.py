"""Weights carried over to another graph: ids find their rows by id, and tokens by their terms."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from safetensors.torch import load_file

from sage.core.errors import JobError
from sage.core.ragged import is_in
from sage.core.seeds import derive
from sage.nn.tables import RowTable
from sage.store.graph import StoredGraph
from sage.store.layout import Run
from sage.store.live import LiveGraph
from sage.store.segments import Segment
from sage.tables.transforms import Transforms
from sage.training.checkpoints import SHARED
from sage.training.id_tables import MappedTable, make_table, random_rows
from sage.training.network import Network


@dataclass(frozen=True)
class Earlier:
    """Weights, and the graph that they belong to."""

    graph: LiveGraph
    weights: Segment


def _copy_rows(source: RowTable, rows: np.ndarray, table: RowTable, places: np.ndarray) -> None:
    for start in range(0, len(rows), 1 << 16):
        taken, at = (torch.from_numpy(it[start : start + (1 << 16)]) for it in (rows, places))
        table.values[at], table.squares[at] = source.read(taken), source.read_squares(taken)


def _id_rows(
    earlier: Earlier, rule: tuple[int, float, int], graph: StoredGraph, node_type: str, share: Run
) -> RowTable:
    table, nodes = random_rows(*rule, graph, node_type, share), graph.layout.span(node_type, *share)
    first = nodes.start - graph.ranges[node_type].start
    rows = earlier.graph.find(node_type, graph.ids(node_type)[first : first + len(nodes)])
    known = np.flatnonzero((rows >= 0) & (rows < len(earlier.graph.base.ranges[node_type])))
    _copy_rows(MappedTable(earlier.weights, earlier.graph.base, node_type), rows[known], table, known)
    return table


def _token_spans(transforms: Transforms) -> dict[str, tuple[int, np.ndarray]]:
    spans, first = {}, 0
    for name in transforms.features:
        if (terms := transforms.fitted.get(f"{name}/terms")) is not None:
            spans[name], first = (first, terms), first + len(terms)
    return spans


def _shared_tokens(table: str, old: StoredGraph, new: StoredGraph) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each feature, the rows that its common terms have in the old table and in the new."""
    owner = table.removeprefix("tokens/")
    before, after = (
        _token_spans(it.edge_transforms(owner[6:]) if owner.startswith("edges/") else it.node_transforms(owner))
        for it in (old, new)
    )
    for name in before.keys() & after.keys():
        (old_first, old_terms), (new_first, terms) = before[name], after[name]
        common = np.flatnonzero(is_in(terms, old_terms))
        yield old_first + old_terms.searchsorted(terms[common]), new_first + common


def inherit(network: Network, graph: StoredGraph, earlier: Earlier) -> None:
    """Overwrite what the earlier weights have of a network that has its first tables."""
    tensors, own = load_file(earlier.weights.fetch(SHARED)), network.state_dict()
    dense = {name[6:]: values for name, values in tensors.items() if name.startswith("dense/")}
    shapes = [{name: tuple(values.shape) for name, values in it.items()} for it in (dense, own)]
    widths = {MappedTable(earlier.weights, earlier.graph.base, it).width for it in earlier.weights.manifest["id_types"]}
    if shapes[0] != shapes[1] or widths - {network.inputs.width}:
        raise JobError(
            "train.warm_start: the live model has another shape, so its weights do not fit. "
            "Keep its `model` settings, relations, classes and dense features, or start afresh."
        )
    network.load_state_dict(dense)
    rule = (network.inputs.width, network.encoder.initial_length, derive(graph.job.seed, "tables"))
    for name in filter(earlier.weights.manifest["id_types"].__contains__, network.id_types):
        del network.tables[f"ids/{name}"]  # so that there are never two
        network.tables[f"ids/{name}"] = make_table(graph, name, rule[0], partial(_id_rows, earlier, rule))
    for name, table in network.tables.items():
        if f"{name}/values" in tensors:
            source = RowTable(tensors[f"{name}/values"], tensors[f"{name}/squares"])
            for rows, places in _shared_tokens(name, earlier.graph.base, graph):
                _copy_rows(source, rows, table, places)
