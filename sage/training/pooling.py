"""The network of `classify-graphs`: an encoder over each graph's nodes, its readout, and two dense layers."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.seeds import derive
from sage.nn.inputs import InputBatch
from sage.store.graph import StoredGraph
from sage.training.network import Network, Sampled


@dataclass(frozen=True)
class SampledGraphs:
    """`members` lists each graph's nodes as seeds of `sampled`. `own` has the graphs' own features."""

    sampled: Sampled
    members: Block
    own: InputBatch


class PoolingNetwork(Network):
    def __init__(self, graph: StoredGraph, id_types: list[str], outputs: int) -> None:
        hidden = graph.job.model.hidden or 0
        super().__init__(graph, id_types, hidden)
        self.outputs = outputs
        with torch.random.fork_rng([]):
            torch.manual_seed(derive(graph.job.seed, "head"))
            # Nodes with no features still have something to count.
            self.inputs.constant = nn.Parameter(torch.randn(self.inputs.width) * 0.1 / self.inputs.width**0.5)
            self.dense, self.classes = nn.Linear(hidden, hidden), nn.Linear(hidden, outputs)
        nn.init.zeros_(self.classes.weight)  # a sum over many nodes would start with huge scores

    def graph_states(self, h: Tensor, members: Block, own: Tensor) -> tuple[Tensor, Tensor]:
        """Each graph's vector, and its class scores."""
        vectors = self.dense(self.encoder.readout(h.relu(), members)) + own
        return vectors, self.classes(vectors.relu())

    def forward(self, sampled: Any) -> Tensor:
        h = super().forward(sampled.sampled)
        return self.graph_states(h, sampled.members, self.inputs(sampled.own, self.device))[1]
