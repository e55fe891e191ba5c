"""A query-conditioned encoder, after NBFNet (Zhu et al. 2021) and RED-GNN (Zhang and Yao 2022).

It learns only about relations, so it scores entities and whole graphs that training never saw.
"""

from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from sage.core.blocks import Block
from sage.core.buffers import scratch
from sage.kernels.relations import add_products
from sage.nn.compute import array, on_host
from sage.nn.encoder import Encoder, Shape
from sage.nn.fused import linear
from sage.nn.ops import gather_sum, owners, scatter, take

if TYPE_CHECKING:
    from sage.sampling.subgraphs import Subgraphs


def _products(left: Tensor, lefts: Tensor, right: Tensor, rights: Tensor, count: int, outs: Tensor) -> Tensor:
    if not on_host(left):
        each = torch.arange(len(outs) + 1, device=outs.device)
        return scatter(left[lefts] * right[rights], each, outs, None, count)
    out = scratch((count, left.shape[1]), np.float32)
    out.fill(0)
    add_products(array(left), array(lefts), array(right), array(rights), out, array(outs))
    return torch.from_numpy(out)


class _Messages(torch.autograd.Function):
    """out[targets[e]] += h[sources[e]] * table[rows[e]]. Both gradients are the same sum, with the roles changed."""

    @staticmethod
    def forward(
        context: Any, h: Tensor, sources: Tensor, table: Tensor, rows: Tensor, count: int, targets: Tensor
    ) -> Tensor:
        context.save_for_backward(h, sources, table, rows, targets)
        return _products(h, sources, table, rows, count, targets)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        h, sources, table, rows, targets = context.saved_tensors
        for_h = _products(gradient, targets, table, rows, len(h), sources)
        return for_h, None, _products(gradient, targets, h, sources, len(table), rows), None, None, None


class Profiles(Encoder):
    """An entity is the relations that it has: x[v] = MLP(sum over relations r of log(1 + count[v, r]) E[r])."""

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "complete": {
            "model": {"dim": 64, "hidden": 32, "fanouts": [64], "hops": 4, "decoder": "distmult", "dropout": 0.1},
            "train": {
                "batch_size": 32,
                "negatives": 2048,
                "learning_rate": 0.005,
                "penalty": 0.0,
                "relation_loss": 0.0,
            },
        }
    }
    tasks = ("complete",)
    fused = True
    needs_inputs = False
    samples_for_export = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.relations = nn.Parameter(torch.randn(shape.relations, shape.outputs) * 0.3)
        self.output = nn.Linear(shape.outputs, shape.outputs)

    def forward(self, h: Any, blocks: list[Block]) -> Tensor:
        return self.layer(0, h, blocks[0])

    def layer(self, depth: int, h: Any, block: Block) -> Tensor:
        codes = torch.as_tensor(block.relations).long()
        pairs = owners(block.offsets, block.num_edges) * len(self.relations) + codes
        _, rows, counts = pairs.unique(return_inverse=True, return_counts=True)
        totals = gather_sum(self.relations, block.offsets, codes, (counts.log1p() / counts)[rows])
        return linear(functional.dropout(totals.relu(), self.shape.dropout, self.training), self.output)


class Paths(nn.Module):
    """What the paths from a question's asker add to the score of each entity that they reach.

    h[v] = q if v is the asker, else 0                  q stands for the question's relation
    m[v] = sum(h[u] * w[r, q] for edges (u, r, v)), plus q at the asker
    h[v] += relu(norm(W [h[v] | m[v]]))                 once for each hop
    out[v] = MLP(h[v], q, x[v])                         x[v] is the entity's own vector
    """

    def __init__(self, width: int, dim: int, codes: int, hops: int) -> None:
        super().__init__()
        self.questions = nn.Parameter(torch.randn(codes, width))
        self.edges = nn.ModuleList(nn.Linear(width, codes * width) for _ in range(hops))
        self.updates = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(hops))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(hops))
        self.of_path, self.of_entity = nn.Linear(width, 2 * width), nn.Linear(dim, 2 * width)
        self.of_question, self.output = nn.Linear(width, 2 * width), nn.Linear(2 * width, 1)

    def forward(self, graphs: "Subgraphs", codes: Tensor, entities: Tensor) -> Tensor:
        """A score for each state. `graphs.nodes` are rows of `entities`."""
        h = asked = take(self.questions, codes)
        rows = graphs.questions[graphs.sources] * len(self.questions) + graphs.codes
        for (states, count), edges, update, norm in zip(
            graphs.sizes, self.edges, self.updates, self.norms, strict=True
        ):
            table = edges(asked).view(-1, h.shape[1])
            messages = _Messages.apply(h, graphs.sources[:count], table, rows[:count], states, graphs.targets[:count])
            messages[: len(asked)] += asked
            h = functional.pad(h, (0, 0, 0, states - len(h)))
            h = h + norm(linear(torch.cat([h, messages], 1), update)).relu()
        context = take(self.of_entity(entities), graphs.nodes) + take(self.of_question(asked), graphs.questions)
        hidden = (linear(h, self.of_path) + context).relu_()
        return hidden @ self.output.weight[0] + self.output.bias
