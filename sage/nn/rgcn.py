"""R-GCN (Schlichtkrull et al. 2018)."""

from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.errors import JobError
from sage.nn.encoder import Encoder, Shape
from sage.nn.fused import linear
from sage.nn.ops import own_rows
from sage.nn.relational import relational_sum

_BASES, _BLOCK_SIZE = 30, 4


class RelationalLayer(nn.Module):
    """out[v] = W_0 h[v] + b + sum over relations r of W_r mean(h[u] for u in N_r(v))

    The two directions of a relation count as two relations. W_r is `full`; a mix of so many `bases` (`basis`);
    block-diagonal with that many blocks (`block`); or `diagonal`. The last two keep the width, and a matrix that all
    relations share changes it where needed. In training each edge is dropped with the chance `edge_dropout`.

    Shapes:
        h:   (sources, inputs), destinations first unless the block is not relabelled
        out: (block.num_dst, outputs)
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        relations: int,
        weights: str = "basis",
        bases: int | None = None,
        edge_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        self.edge_dropout, self.own = edge_dropout, nn.Linear(inputs, outputs)
        nn.init.xavier_uniform_(self.own.weight)
        nn.init.zeros_(self.own.bias)
        self.mix: nn.Parameter | None = None
        self.shared: nn.Linear | None = None
        if weights in ("full", "basis"):
            count = relations if weights == "full" else bases or min(_BASES, relations)
            self.weight = nn.Parameter(torch.randn(count, inputs, outputs) * (0.25 / inputs) ** 0.5)
            if weights == "basis":
                self.mix = nn.Parameter(torch.randn(relations, count) / count**0.5)
            return
        blocks = inputs if weights == "diagonal" else bases or _usual_blocks(inputs)
        if inputs % blocks:
            raise JobError(
                f"model.bases: {blocks} blocks do not divide a layer's {inputs} inputs. "
                f"Choose a divisor, such as {_usual_blocks(inputs)}, or `weights: basis`."
            )
        size = inputs // blocks
        self.weight = nn.Parameter(torch.randn(relations, size, size, blocks) * (0.25 / size) ** 0.5)
        self.shared = None if inputs == outputs else nn.Linear(inputs, outputs)

    def matrices(self) -> Tensor:
        """Every W_r, as `relational_sum` takes them."""
        return self.weight if self.mix is None else (self.mix @ self.weight.flatten(1)).view(-1, *self.weight.shape[1:])

    def forward(self, h: Tensor, block: Block) -> Tensor:
        relations, keep = block.relations, None
        if relations is None:
            relations = torch.zeros(block.num_edges, dtype=torch.int16, device=h.device)
        if self.training and self.edge_dropout:
            keep = torch.rand(block.num_edges, device=h.device) >= self.edge_dropout
        messages = relational_sum(h, self.matrices(), block.offsets, block.indices, relations, block.weights, keep)
        messages = messages if self.shared is None else linear(messages, self.shared)
        return linear(own_rows(h, block), self.own) + messages


def _usual_blocks(width: int) -> int:
    return width // next(size for size in range(_BLOCK_SIZE, 0, -1) if width % size == 0)


class Rgcn(Encoder):
    """Relational layers with a ReLU, and dropout if asked, between them."""

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "*": {"model": {"weights": "basis"}},
        "complete": {
            "model": {"dim": 128, "fanouts": [64], "weights": "block", "edge_dropout": 0.2},
            "train": {"learning_rate": 0.01, "table_learning_rate": 2.0, "penalty": 0.01, "relation_loss": 0.5},
        },
    }
    fused = True
    # A sum over relations grows with the sample, so export must sample as training did.
    samples_for_export = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        form = (shape.relations, shape.weights, shape.bases, shape.edge_dropout)
        self.layers = nn.ModuleList(
            RelationalLayer(inputs, outputs, *form) for inputs, outputs in pairwise(shape.widths)
        )

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        h = self.layers[depth](h, block)
        return (
            h if depth == len(self.layers) - 1 else nn.functional.dropout(h.relu(), self.shape.dropout, self.training)
        )
