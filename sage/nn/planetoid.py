"""Planetoid (Yang, Cohen and Salakhutdinov 2016)."""

from typing import Any, ClassVar

import torch
from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.job import Job
from sage.nn.encoder import Encoder, Shape
from sage.nn.graphsage import glorot
from sage.nn.lookup import WalkOptions
from sage.nn.ops import own_rows
from sage.nn.options import read_options


class PlanetoidOptions(WalkOptions):
    length: int = Field(default=20, ge=2)
    window: PositiveInt = 8
    walks: PositiveInt = 256
    graph_context: NonNegativeFloat = 10.0
    label_context: NonNegativeFloat = 0.1


class Planetoid(Encoder):
    """logits = W [relu(features) | embedding] + b, where the embedding also predicts the node's context.

    Its context is the nodes near it in walks, and those with its label. Here the embedding is a free row for each
    node. An input is [free embedding | context weights | features | features again, for the inductive embedding].
    """

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "*": {
            "model": {"hidden": 64, "dropout": 0.5},
            "train": {
                "learning_rate": 0.01,
                "table_learning_rate": 1.0,
                "negatives": 1,
                "weight_decay": "auto",
                "patience": 10,
            },
        }
    }
    tasks: ClassVar[tuple[str, ...]] = ("classify-nodes",)
    reads, reads_inputs = "self", "apart"
    fixed_layers, decay = 2, 5e-4
    inductive, instead = False, "planetoid-inductive"

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.output = glorot(2 * shape.hidden, shape.outputs)

    @classmethod
    def check(cls, job: Job) -> None:
        read_options(PlanetoidOptions, job.model.options)

    @classmethod
    def input_width(cls, job: Job) -> int:
        return 2 * (job.model.hidden or 0)

    def parts(self, h: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each node's embedding, its weights as a context, and its hidden features."""
        free, context, features, from_features = h.chunk(4, dim=1)
        return from_features.tanh() if self.inductive else free, context, features.relu()

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        """Two layers, so that the joined state is kept as the node's vector."""
        own = own_rows(h, block)
        if depth:
            return torch.as_tensor(self.output(nn.functional.dropout(own, self.shape.dropout, self.training)))
        embedding, _, features = self.parts(own)
        # Free rows would learn the few labels by heart, so only their contexts train them.
        return torch.cat([features, embedding if self.inductive else embedding.detach()], 1)


class InductivePlanetoid(Planetoid):
    """The embedding is a function of the node's features, so prediction needs no edges."""

    inductive = True
