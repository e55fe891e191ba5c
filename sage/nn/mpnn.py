"""The edge-network MPNN (Gilmer et al. 2017)."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.job import Job
from sage.core.sections import Section
from sage.nn.encoder import Shape
from sage.nn.fused import linear
from sage.nn.graphsage import glorot
from sage.nn.ops import gather_sum, neighbour_mean, shares, take
from sage.nn.options import read_options
from sage.nn.passing import MessagePassing, own_degrees


class MpnnOptions(Section):
    edge_width: PositiveInt = 4


class Mpnn(MessagePassing):
    """Every hop shares its weights. An edge's features and relation choose the matrix that its message goes through.

        A(e)   = A0 + sum(tanh(e)[k] Ak for k in range(edge_width))
        out[v] = GRU(sum(A(e) h[u] for each edge e from u to v), h[v])

    A(e) is linear in tanh(e), so neighbours are pooled once for each k and no edge gets a matrix of its own.
    """

    initial_length = 3.0

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.edge_width = read_options(MpnnOptions, shape.options).edge_width
        self.entry, self.exit = glorot(shape.inputs, shape.hidden), glorot(shape.hidden, shape.outputs)
        self.relations = nn.Parameter(0.5 * torch.randn(shape.relations, self.edge_width))
        self.matrices = nn.Linear((1 + self.edge_width) * shape.hidden, shape.hidden)
        self.gru = nn.GRUCell(shape.hidden, shape.hidden)

    @classmethod
    def check(cls, job: Job) -> None:
        read_options(MpnnOptions, job.model.options)

    def _mixtures(self, block: Block) -> Tensor | None:
        """tanh(e), or None where nothing tells the edges apart."""
        parts = [] if block.features is None else [block.features]
        if block.relations is not None:
            parts.append(take(self.relations, block.relations.to(block.indices.dtype)))
        return torch.stack(parts).sum(0).tanh() if parts else None

    def aggregate(self, depth: int, messages: Tensor, block: Block) -> Tensor:
        pooled, mixtures, weights = [neighbour_mean(messages, block)], self._mixtures(block), shares(block)
        if mixtures is not None:
            if weights is None:
                counts = block.offsets.diff()
                weights = (1 / counts).repeat_interleave(counts, output_size=block.num_edges)
            pooled += [gather_sum(messages, block.offsets, block.indices, weights * it) for it in mixtures.unbind(1)]
        summed = torch.cat(pooled, 1) * own_degrees(block)
        return nn.functional.linear(summed, self.matrices.weight[:, : summed.shape[1]], self.matrices.bias)

    def update(self, depth: int, own: Tensor, pooled: Tensor, block: Block) -> Tensor:
        h = nn.functional.dropout(self.gru(pooled, own), self.shape.dropout, self.training)
        return linear(h, self.exit) if depth == self.shape.layers - 1 else h

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        return super().layer(depth, h if depth else linear(h, self.entry), block)
