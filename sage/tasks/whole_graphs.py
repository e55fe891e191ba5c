"""Task `classify-graphs`. A graph is a node of the labelled type, and its members are the nodes that point to it."""

from typing import Any, ClassVar

import numpy as np

from sage.core.blocks import Block
from sage.sampling.batches import relabel
from sage.store.graph import StoredGraph
from sage.tasks.classify import ClassifyNodes
from sage.training.network import Network
from sage.training.pooling import PoolingNetwork, SampledGraphs


class ClassifyGraphs(ClassifyNodes):
    defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "model": {"fanouts": [25, 25, 25], "hidden": 64, "readout": "sum"},
        "train": {"batch_size": 32, "learning_rate": 0.003, "table_learning_rate": 0.1, "patience": 10},
    }
    unit = "graphs"

    @classmethod
    def network_for(cls, graph: StoredGraph, id_types: list[str], outputs: int) -> Network:
        return PoolingNetwork(graph, id_types, outputs)

    def length(self) -> tuple[int, int]:
        steps = super().length()[0]
        return steps, max(10 * steps, 400)

    def sample(self, rows: np.ndarray, seed: int, training: bool = True) -> SampledGraphs:
        graphs = rows + self.graph.candidates.start
        lists = self.adjacency.take(graphs)
        members, places = relabel(lists.indices[:0], lists.indices, self.graph.num_nodes)
        sampled = self.feed.sample(members, self.job.model.fanouts or [], seed, training=training)
        own = self.feed.inputs(graphs, seed if training else None)
        return SampledGraphs(sampled, Block(graphs, None, lists.indptr, places), own)
