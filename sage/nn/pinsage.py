"""PinSage (Ying et al. 2018)."""

from itertools import pairwise
from typing import Any, ClassVar

from torch import Tensor, nn

from sage.core.blocks import Block
from sage.nn.encoder import Encoder, Shape
from sage.nn.fused import linear, self_and_messages
from sage.nn.graphsage import glorot
from sage.nn.ops import unit


class PinSageLayer(nn.Module):
    """Importance pooling: neighbours count by their share of the walks' visits.

    n[v]   = sum(share[u] * relu(Q h[u] + q) for u in N(v))
    out[v] = unit(relu(W [h[v] | n[v]] + w))
    """

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.message, self.update = glorot(inputs, outputs), glorot(inputs + outputs, outputs)

    def forward(self, h: Tensor, block: Block) -> Tensor:
        return unit(self_and_messages(h, block, self.message, self.update))


class PinSage(Encoder):
    """The layers, then two dense ones."""

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "*": {"model": {"fanouts": [10, 5]}, "samplers": {"neighbours": "walks"}},
        "recommend": {"train": {"loss": "margin", "negatives": 500, "warmup": 0.05}},
        "embed": {"train": {"loss": "margin", "negatives": 500, "warmup": 0.05}},
    }
    threads_itself = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        widths = [*shape.widths[:-1], shape.hidden]
        self.layers = nn.ModuleList(PinSageLayer(*pair) for pair in pairwise(widths))
        self.dense, self.output = glorot(shape.hidden, shape.hidden), glorot(shape.hidden, shape.outputs)

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        h = nn.functional.dropout(self.layers[depth](h, block), self.shape.dropout, self.training)
        return h if depth < len(self.layers) - 1 else linear(linear(h, self.dense, relu=True), self.output)
