"""A trained network applied to chunks of nodes. Only this part of inference needs torch."""

from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch

from sage.core.adjacency import Adjacency
from sage.core.blocks import Block, to_device
from sage.core.features import FeatureRows
from sage.core.seeds import derive
from sage.inference.states import MOST_NEIGHBOURS, Chunk, Pass, Rows, States
from sage.kernels.host import unit
from sage.nn.inputs import InputBatch
from sage.sampling.batches import relabel
from sage.sampling.neighbours import Neighbours
from sage.sampling.registry import neighbour_sampler
from sage.sampling.walks import WalkNeighbours
from sage.store.graph import StoredGraph, has_features
from sage.training.feed import input_group
from sage.training.network import Network

_TIE_BREAK = 1e-4


def node_inputs(graph: StoredGraph, network: Network, chunk: Chunk, with_ids: bool = True) -> np.ndarray:
    name, ids = chunk.node_type, None
    if with_ids and name in network.id_types:
        ids = np.where(chunk.positions < graph.num_nodes, chunk.positions - graph.ranges[name].start, -1)
    features = chunk.features() if has_features(graph.node_types[name]) else None
    groups = [] if ids is None and features is None else [input_group(name, None, features, ids)]
    with torch.no_grad():
        return network.inputs(to_device(InputBatch(len(chunk), groups), network.device), network.device).cpu().numpy()


def edge_gates(network: Network, features: dict[str, FeatureRows]) -> np.ndarray:
    """The gate of each feature row, by relation in order, and a last one of 1 for edges that have none."""
    batches = [InputBatch(len(rows), [input_group(f"edges/{name}", None, rows)]) for name, rows in features.items()]
    with torch.no_grad():
        gates = [network.edge_gates(to_device(batch, network.device)).cpu().numpy() for batch in batches]
    return np.concatenate([*gates, np.ones(1, np.float32)])


class Layers:
    """The passes of an encoder: its inputs, and then each layer."""

    def __init__(self, graph: StoredGraph, view: str, network: Network, gates: np.ndarray) -> None:
        self.graph, self.view, self.network, self.gates = graph, view, network, gates
        self.fanouts = (graph.job.model.fanouts or [])[::-1]

    def __reduce__(self) -> tuple[Any, ...]:
        return Layers, (self.graph, self.view, self.network, self.gates)

    @property
    def lists(self) -> Adjacency:
        return self.graph.lists(self.view)

    def given_states(self) -> dict[str, Rows]:
        if not self.network.raw:
            return {}
        return {"layer-0": Rows(0, self.graph.features(self.graph.job.candidate_type).dense)}

    def passes(self, whole_graph: bool) -> list[Pass]:
        types = list(self.graph.node_types)
        layers = [Pass(types, partial(self._layer, depth)) for depth in range(len(self.fanouts))]
        return layers if whole_graph and self.network.raw else [Pass(types, self._inputs), *layers]

    def _inputs(self, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        return {"layer-0": chunk.features().dense if self.network.raw else node_inputs(self.graph, self.network, chunk)}

    @cached_property
    def _sampler(self) -> Neighbours:
        return neighbour_sampler(self.graph, self.graph.adjacency(self.view))

    def _block(self, depth: int, chunk: Chunk) -> Block:
        lists, seed = chunk.lists, derive(self.graph.job.seed, "export", depth)
        if len(codes := self.graph.message_codes()) < self.graph.num_codes:
            lists = lists.of_relations(codes)
        if isinstance(self._sampler, WalkNeighbours):
            return self._sampler.hop_from(lists, chunk.positions, chunk.keys, self.fanouts[depth], seed)
        most = self.fanouts[depth] if self.network.encoder.samples_for_export else MOST_NEIGHBOURS
        if lists.degrees.max(initial=0) > most:
            sample = Neighbours(lists, chunk.keys).hop(np.arange(len(chunk), dtype=lists.indices.dtype), most, seed)
            lists = lists.pick(sample.offsets, sample.edges)  # type: ignore[arg-type]
        weights = lists.gated_weights(self.gates)
        return Block(chunk.positions, None, lists.indptr, lists.indices, weights, relations=lists.relations)

    def _layer(self, depth: int, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        name, network, block = f"layer-{depth}", self.network, self._block(depth, chunk)
        if network.encoder.fused and not (states.fresh or self.graph.sharded) and network.device.type == "cpu":
            h = states.stored[name].values
        else:
            neighbours, local = relabel(block.indices[:0], block.indices, 1 << 62)
            table, rows = states.table(name, neighbours)
            h = np.concatenate([states.own(name, chunk), table.take(rows, axis=0)])
            nodes = np.concatenate([chunk.positions, neighbours])
            block = replace(block, src_nodes=nodes, indices=local + local.dtype.type(len(chunk)))
        with torch.no_grad():
            sources, moved = torch.from_numpy(h).to(network.device), to_device(block, network.device)
            outputs = network.encoder.layer(depth, sources, moved).float().cpu().numpy()
        if depth + 1 < len(self.fanouts):
            return {f"layer-{depth + 1}": outputs}
        job, own = self.graph.job, chunk.node_type
        if not job.predicts_links:  # the last hidden layer says more about a node than its class scores do
            hidden = states.own(name, chunk) if depth else outputs
            return {f"similar/{own}": unit(hidden), f"logits/{own}": outputs}
        known = chunk.lists.degrees > 0
        known[~known] = states.own("layer-0", chunk)[~known].any(axis=1)
        vectors = unit(outputs) * known[:, None]
        spaces = {f"similar/{own}": vectors}
        if own == job.query_type:
            spaces[f"query/{own}"] = np.column_stack([vectors, np.ones(len(chunk), np.float32)])
        if own == job.candidate_type:  # too small to reorder anything but a query of which nothing is known
            spaces[f"candidate/{own}"] = np.column_stack([vectors, _TIE_BREAK * np.log1p(chunk.lists.degrees)])
        return spaces
