"""From the states of a graph's nodes to one for the graph."""

import torch
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.nn.ops import gather_sum, owners, take


class Readout(nn.Module):
    """out[g] = sum(a[v] h[v] for v in g), where a is 1, 1 / the size of g, or a softmax over g of w . tanh(W h[v]).

    `block` lists each graph's nodes as rows of h. A graph with no nodes gives zero.
    """

    def __init__(self, kind: str, width: int) -> None:
        super().__init__()
        self.kind = kind
        if kind == "attention":
            self.score = nn.Sequential(nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1, bias=False))

    def _attention(self, h: Tensor, block: Block) -> Tensor:
        scores, graphs = take(self.score(h), block.indices), owners(block.offsets, block.num_edges)
        peaks = torch.segment_reduce(scores.detach(), "max", offsets=block.offsets, unsafe=True)
        powers = (scores - peaks[graphs]).exp()
        totals = torch.segment_reduce(powers, "sum", offsets=block.offsets, unsafe=True)
        return (powers / take(totals, graphs.to(block.indices.dtype)))[:, 0]

    def forward(self, h: Tensor, block: Block) -> Tensor:
        weights = self._attention(h, block) if self.kind == "attention" and block.num_edges else None
        pooled = gather_sum(h, block.offsets, block.indices, weights)
        return pooled * block.offsets.diff()[:, None] if self.kind == "sum" else pooled
