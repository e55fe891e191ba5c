"""The default model: a node is what its neighbours add up to."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.job import Job
from sage.nn.encoder import Encoder, Shape
from sage.nn.ops import gather_sum, take, unit


class HistoryEncoder(Encoder):
    """Two towers over one table of unit inputs x.

        candidate[v] = x[v]
        query[v]     = unit(own * x[v] + sum(relation[e] * sqrt(weight[e]) * x[u] for e = (u, v)))

    A step reads one hop, so its cost is fixed. Export then spreads the vectors over the graph and
    adds popularity and recency, in amounts fitted on validation data: see `sage.inference.blend`.
    """

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "*": {
            "model": {"fanouts": [45], "dropout": 0.5},
            "samplers": {"traverse": "histories", "neighbours": "uniform"},
            "train": {
                "batch_size": 1024,
                "negatives": 2048,
                "temperature": 0.075,
                "learning_rate": 0.003,
            },
        }
    }
    threads_itself = True
    POPULARITY = 0.5  # times log degree, added to scores in training so that cosines need not carry it

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.log_own = nn.Parameter(torch.zeros(()))
        self.log_relations = nn.Parameter(torch.zeros(shape.relations, 1))

    @classmethod
    def input_width(cls, job: Job) -> int | None:
        return job.model.dim

    def queries(self, x: Tensor, block: Block, own: Tensor | None) -> Tensor:
        """`block.indices` and `own`, the queries' own inputs if they have any, are rows of x."""
        weights = torch.ones(block.num_edges, device=x.device) if block.weights is None else block.weights.sqrt()
        if block.relations is not None:
            weights = weights * take(self.log_relations.exp(), block.relations.to(block.indices.dtype))[:, 0]
        pooled = gather_sum(x, block.offsets, block.indices, weights)
        return unit(pooled if own is None else pooled + self.log_own.exp() * take(x, own))
