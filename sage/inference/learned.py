"""A trained network applied to chunks of nodes. Only this part of inference needs torch."""

import threading
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sage.core.adjacency import Adjacency
from sage.core.blocks import Block, to_device
from sage.core.buffers import scratch
from sage.core.errors import QueryError
from sage.core.features import FeatureRows
from sage.core.seeds import derive
from sage.inference.states import MOST_NEIGHBOURS, Chunk, Pass, Rows, States
from sage.kernels.host import unit
from sage.kernels.products import multiply
from sage.nn.compute import device_budget
from sage.nn.inputs import InputBatch
from sage.nn.ops import neighbour_mean
from sage.sampling.batches import edgeless_block, relabel
from sage.sampling.neighbours import Neighbours
from sage.sampling.registry import neighbour_sampler
from sage.sampling.walks import WalkNeighbours
from sage.store.graph import StoredGraph
from sage.training.feed import input_group
from sage.training.network import Network
from sage.training.pooling import PoolingNetwork

_TIE_BREAK = 1e-4
_OWN, _MESSAGES = "last-own", "last-messages"


def node_inputs(graph: StoredGraph, network: Network, chunk: Chunk, with_ids: bool = True) -> np.ndarray:
    name, ids = chunk.node_type, None
    if with_ids and name in network.id_types:
        ids = np.where(chunk.positions < graph.num_nodes, chunk.positions - graph.ranges[name].start, -1)
    features = chunk.features() if name in network.described else None
    groups = [] if ids is None and features is None else [input_group(name, None, features, ids)]
    with torch.no_grad():
        return network.inputs(to_device(InputBatch(len(chunk), groups), network.device), network.device).cpu().numpy()


def edge_gates(network: Network, features: dict[str, FeatureRows]) -> np.ndarray:
    """The gate of each feature row, by relation in order, and a last one for edges that have none."""
    batches = [InputBatch(len(rows), [input_group(f"edges/{name}", None, rows)]) for name, rows in features.items()]
    with torch.no_grad():
        gates = [network.edge_gates(to_device(batch, network.device)) for batch in (*batches, InputBatch(1, []))]
    return torch.cat(gates).cpu().numpy()


class Layers:
    """The passes of an encoder: its inputs, and then each layer."""

    def __init__(self, graph: StoredGraph, view: str, network: Network, gates: np.ndarray) -> None:
        self.graph, self.view, self.network, self.gates = graph, view, network, gates
        self.fanouts = (graph.job.model.fanouts or [])[::-1]
        self._lock = threading.Lock()
        self._table: tuple[np.ndarray | None, Tensor | None] = None, None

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
        pooled = [self.graph.job.candidate_type] if isinstance(self.network, PoolingNetwork) else []
        members = [name for name in types if name not in pooled]
        return [
            *([] if whole_graph and self.network.raw else [Pass(types, self._inputs, local=True)]),
            *([Pass(types, self._degrees)] if self.network.encoder.reads_degrees else []),
            *(Pass(members, partial(self._layer, depth), passing=(_OWN,)) for depth in range(len(self.fanouts))),
            *([Pass(pooled, self._readout)] if pooled else []),
        ]

    def _senders(self, chunk: Chunk) -> Adjacency:
        codes = self.graph.message_codes()
        return chunk.lists.of_relations(codes) if len(codes) < self.graph.num_codes else chunk.lists

    def _degrees(self, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        return {"degrees": self._senders(chunk).degrees.astype(np.float32)[:, None]}

    def _inputs(self, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        if not self.network.encoder.inductive and chunk.positions.max(initial=0) >= self.graph.num_nodes:
            raise QueryError(
                f"{self.graph.job.model.name} has vectors only for the nodes that it was trained on, and this request "
                f"needs one for a new {chunk.node_type}. Run the job again with it, or use "
                f"{self.network.encoder.instead}, which embeds unseen nodes."
            )
        return {"layer-0": chunk.features().dense if self.network.raw else node_inputs(self.graph, self.network, chunk)}

    @cached_property
    def _sampler(self) -> Neighbours:
        return neighbour_sampler(self.graph, self.graph.adjacency(self.view))

    def _block(self, depth: int, chunk: Chunk) -> Block:
        lists, seed = self._senders(chunk), derive(self.graph.job.seed, "export", depth)
        if isinstance(self._sampler, WalkNeighbours):
            return self._sampler.hop_from(lists, chunk.positions, chunk.keys, self.fanouts[depth], seed)
        most = self.fanouts[depth] if self.network.encoder.samples_for_export else MOST_NEIGHBOURS
        if lists.degrees.max(initial=0) > most:
            sample = Neighbours(lists, chunk.keys).hop(np.arange(len(chunk), dtype=lists.indices.dtype), most, seed)
            lists = lists.pick(sample.offsets, sample.edges)  # type: ignore[arg-type]
        block = Block(chunk.positions, None, lists.indptr, lists.indices, lists.weights, relations=lists.relations)
        if self.network.encoder.edge_width:
            return block if lists.feature_rows is None else replace(block, features=self.gates[lists.feature_rows])
        return replace(block, weights=lists.gated_weights(self.gates))

    def _placed(self, values: np.ndarray) -> Tensor | None:
        """A pass's whole input on the network's device, if it fits there."""
        with self._lock:
            if self._table[0] is not values:
                self._table = values, None  # frees the pass before's
                if values.nbytes < device_budget(self.network.device):
                    self._table = values, torch.from_numpy(values).to(self.network.device)
            return self._table[1]

    def _sources(self, depth: int, chunk: Chunk, states: States) -> tuple[np.ndarray | Tensor, Block]:
        """A layer's arguments."""
        name, encoder = f"layer-{depth}", self.network.encoder
        if encoder.reads == "neighbours":
            block = self._block(depth, chunk)
            whole = encoder.fused and not (len(states.positions) or self.graph.sharded)
            if whole and (table := self._placed(states.stored[name].values)) is not None:
                return table, block
            others, local = relabel(block.indices[:0], block.indices, 1 << 62)
            nodes = np.concatenate([chunk.positions, others])
            block = replace(block, src_nodes=nodes, indices=local + local.dtype.type(len(chunk)))
        else:
            block = edgeless_block(chunk.positions, self.graph.num_nodes * (encoder.reads == "everyone"))
            others = np.asarray(block.src_nodes)[len(chunk) :]

        def gathered(name: str) -> np.ndarray:
            table, rows = states.table(name, others)
            return np.concatenate([states.own(name, chunk), table.take(rows, axis=0)])

        return gathered(name), replace(block, degrees=gathered("degrees")[:, 0]) if encoder.reads_degrees else block

    def _readout(self, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        network, lists = self.network, self._senders(chunk)
        assert isinstance(network, PoolingNetwork)
        members, places = relabel(lists.indices[:0], lists.indices, 1 << 62)
        table, rows = states.table(f"layer-{len(self.fanouts)}", members)
        block = Block(chunk.positions, None, lists.indptr, places)
        arguments: Any = to_device([table.take(rows, axis=0), block, states.own("layer-0", chunk)], network.device)
        with torch.no_grad():
            vectors, logits = (it.cpu().numpy() for it in network.graph_states(*arguments))
        return {f"similar/{chunk.node_type}": unit(vectors), f"logits/{chunk.node_type}": logits}

    @cached_property
    def _projections(self) -> list[np.ndarray] | None:
        weights = self.network.encoder.narrowing() if len(self.fanouts) > 1 else None
        return weights and [it.detach().t().contiguous().cpu().numpy() for it in weights]

    def _narrows(self, states: States) -> bool:
        """Whether the last layer's input is kept as its two projections. Requests follow what the export did."""
        return _MESSAGES in states or (not len(states.positions) and self._projections is not None)

    @torch.no_grad()
    def _outputs(self, depth: int, chunk: Chunk, states: States) -> np.ndarray:
        network = self.network
        if depth + 1 == len(self.fanouts) and self._narrows(states):
            block = to_device(self._block(depth, chunk), torch.device("cpu"))
            table, rows = states.table(_MESSAGES, block.indices.numpy())
            pooled = neighbour_mean(torch.from_numpy(table), replace(block, indices=torch.from_numpy(rows))).numpy()
            return np.add(pooled, states.own(_OWN, chunk), out=pooled)
        h, block = self._sources(depth, chunk, states)
        sources, moved = torch.as_tensor(h, device=network.device), to_device(block, network.device)
        return network.encoder.layer(depth, sources, moved).float().cpu().numpy()

    def _inner_states(self, depth: int, outputs: np.ndarray, states: States) -> dict[str, np.ndarray]:
        if depth + 2 != len(self.fanouts) or not self._narrows(states):
            return {f"layer-{depth + 1}": outputs}
        assert self._projections
        own, messages, bias = self._projections
        shape = (len(outputs), len(bias))
        return {
            _OWN: multiply(outputs, own, scratch(shape), bias),
            _MESSAGES: multiply(outputs, messages, scratch(shape)),
        }

    def _layer(self, depth: int, chunk: Chunk, states: States) -> dict[str, np.ndarray]:
        network, outputs, later = self.network, self._outputs(depth, chunk, states), len(self.fanouts) - depth - 1
        job, own = self.graph.job, chunk.node_type
        if isinstance(network, PoolingNetwork):
            return self._inner_states(depth, outputs, states)
        # The last hidden layer says more about a node than its class scores do.
        describes = not job.predicts_links and later == min(1, len(self.fanouts) - 1)
        similar = {f"similar/{own}": unit(outputs)} if describes else {}
        if later:
            return self._inner_states(depth, outputs, states) | similar
        if (spaces := network.spaces(own, outputs)) is not None:
            return spaces
        if not job.predicts_links:
            return similar | {f"logits/{own}": outputs}
        known = chunk.lists.degrees > 0
        known[~known] = states.own("layer-0", chunk)[~known].any(axis=1)
        vectors = unit(outputs) * known[:, None]
        spaces = {f"similar/{own}": vectors}
        if network.encoder.reads_inputs == "ids":
            spaces[f"coordinates/{own}"] = outputs
        if own == job.query_type:
            spaces[f"query/{own}"] = np.column_stack([vectors, np.ones(len(chunk), np.float32)])
        if own == job.candidate_type:  # too small to reorder anything but a query of which nothing is known
            spaces[f"candidate/{own}"] = np.column_stack([vectors, _TIE_BREAK * np.log1p(chunk.lists.degrees)])
        return spaces
