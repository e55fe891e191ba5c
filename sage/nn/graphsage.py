"""GraphSAGE (Hamilton, Ying and Leskovec 2017)."""

from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.nn.encoder import Encoder, Shape
from sage.nn.fused import linear, self_and_mean_layers
from sage.nn.ops import neighbour_max, neighbour_mean, own_rows, take


def glorot(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.xavier_uniform_(layer.weight, gain=2**0.5)
    nn.init.zeros_(layer.bias)
    return layer


class MeanLayer(nn.Module):
    """out[v] = W [h[v] | mean(h[u] for u in N(v))] + b. An empty N(v) has mean zero."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = glorot(2 * inputs, outputs)

    def forward(self, h: Tensor, block: Block, relu: bool = False) -> Tensor:
        return self_and_mean_layers(h, [block], [self.linear], relu)


class GcnLayer(nn.Module):
    """out[v] = W mean(h[u] for u in N(v) and v itself) + b."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = glorot(inputs, outputs)

    def forward(self, h: Tensor, block: Block, relu: bool = False) -> Tensor:
        own_share = 1 / (block.offsets.diff()[:, None] + 1.0)
        return linear(neighbour_mean(h, block).lerp_(own_rows(h, block), own_share), self.linear, relu)


class PoolLayer(nn.Module):
    """out[v] = W [h[v] | max(relu(P h[u] + p) for u in N(v))] + b."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.pool, self.linear = glorot(inputs, inputs), glorot(2 * inputs, outputs)

    def forward(self, h: Tensor, block: Block, relu: bool = False) -> Tensor:
        pooled = neighbour_max(linear(h, self.pool, relu=True), block)
        return linear(torch.cat([own_rows(h, block), pooled], 1), self.linear, relu)


class LstmLayer(nn.Module):
    """out[v] = W [h[v] | LSTM(h[u] for u in N(v), in the order sampled)] + b."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.lstm, self.linear = nn.LSTM(inputs, inputs), glorot(2 * inputs, outputs)

    def forward(self, h: Tensor, block: Block, relu: bool = False) -> Tensor:
        degrees = block.offsets.diff()
        pooled = h.new_zeros((block.num_dst, h.shape[1]), dtype=torch.float32)
        for degree in degrees[degrees > 0].unique().tolist():  # equal lengths let torch fuse the steps
            rows = (degrees == degree).nonzero()[:, 0]
            edges = block.offsets[rows] + torch.arange(degree, device=h.device)[:, None]
            _, (last, _) = self.lstm(take(h, block.indices[edges.flatten()]).view(degree, len(rows), -1))
            pooled[rows] = last[0]
        return linear(torch.cat([own_rows(h, block), pooled], 1), self.linear, relu)


AGGREGATORS = {"mean": MeanLayer, "gcn": GcnLayer, "pool": PoolLayer, "lstm": LstmLayer}


class GraphSage(Encoder):
    """Layers with a ReLU, and dropout if asked, between them."""

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {"embed": {"train": {"loss": "logistic"}}}

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.layers = nn.ModuleList(AGGREGATORS[shape.aggregator](*pair) for pair in pairwise(shape.widths))
        self.fused = shape.aggregator in ("mean", "gcn")
        self.samples_for_export = shape.aggregator == "lstm"
        self.threads_itself = shape.aggregator != "lstm"

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        inner = depth < len(self.layers) - 1
        h = self.layers[depth](h, block, relu=inner)
        return nn.functional.dropout(h, self.shape.dropout, self.training and inner)

    @property
    def _plain_means(self) -> bool:
        return self.shape.aggregator == "mean" and type(self).layer is GraphSage.layer

    def narrowing(self) -> tuple[Tensor, Tensor, Tensor] | None:
        inputs, outputs = self.shape.widths[-2:]
        if not self._plain_means or 2 * outputs > inputs:
            return None
        last: Any = self.layers[-1].linear
        return last.weight[:, :inputs], last.weight[:, inputs:], last.bias

    def forward(self, h: Tensor, blocks: list[Block]) -> Tensor:
        if not self._plain_means or self.shape.dropout:
            return super().forward(h, blocks)
        return self_and_mean_layers(h, blocks, [layer.linear for layer in self.layers])
