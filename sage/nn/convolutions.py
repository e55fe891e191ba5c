"""Graph convolutions on sampled neighbourhoods: GCN, ChebNet and GIN."""

from itertools import pairwise
from typing import Any, ClassVar

import torch
from numpy.polynomial import chebyshev
from pydantic import PositiveInt
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.errors import JobError
from sage.core.job import Job
from sage.core.sections import Section
from sage.nn.encoder import Shape
from sage.nn.fused import linear
from sage.nn.graphsage import glorot
from sage.nn.options import read_options
from sage.nn.passing import MessagePassing, own_degrees

REGULARISED: dict[str, dict[str, Any]] = {
    "model": {"dropout": 0.5},
    "train": {"learning_rate": 0.01, "table_learning_rate": 0.3, "weight_decay": "auto"},
}


class Gcn(MessagePassing):
    """Kipf and Welling 2017: out[v] = W sum(h[u] / sqrt((d[u] + 1) (d[v] + 1)) for u in N(v) and v itself) + b.

    Where the inputs are projected, that projection is the first W.
    """

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {"classify-nodes": REGULARISED}
    threads_itself = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self._skipped = int(shape.projected and shape.layers > 1)
        self.layers = nn.ModuleList(glorot(*pair) for pair in pairwise(shape.widths[self._skipped :]))

    def send(self, depth: int, h: Tensor, block: Block) -> Tensor:
        assert block.degrees is not None
        return torch.as_tensor(h * (block.degrees[:, None] + 1).rsqrt())

    def update(self, depth: int, own: Tensor, pooled: Tensor, block: Block) -> Tensor:
        scale = (own_degrees(block) + 1).rsqrt()
        h = scale * (pooled + scale * own)
        return self.activate(depth, h if depth < self._skipped else linear(h, self.layers[depth - self._skipped]))


class ChebOptions(Section):
    order: PositiveInt = 2


class ChebNet(MessagePassing):
    """Defferrard et al. 2016: out = W [T0 | T1 | ... | T_order] + b, in the Chebyshev polynomials of L.

        T0 = h,  T1 = L h,  Tk = 2 L T(k-1) - T(k-2),  L = -D^-1/2 A D^-1/2

    L is the normalised Laplacian, rescaled for a largest eigenvalue of 2. A convolution takes `order` hops, and
    between them a node's state is its terms so far. Where the inputs are projected, the first W is learned as a
    departure from the smoothing filter ((1 - L) / 2)^order, so that weight decay leads there and not to nothing.
    """

    defaults: ClassVar[dict[str, dict[str, dict[str, Any]]]] = {
        "*": {"model": {"fanouts": [10, 10, 5, 5], "hidden": 64}},
        "classify-nodes": REGULARISED,
    }
    DEPARTURE = 0.25  # scales that first W
    threads_itself = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.order = read_options(ChebOptions, shape.options).order
        widths = pairwise(shape.widths[:: self.order])
        self.layers = nn.ModuleList(glorot((self.order + 1) * inputs, outputs) for inputs, outputs in widths)
        smoothing = chebyshev.chebpow([0.5, -0.5], self.order, self.order).tolist()
        self._smoothing = smoothing if shape.projected and len(self.layers) > 1 else []

    @classmethod
    def check(cls, job: Job) -> None:
        order, hops = read_options(ChebOptions, job.model.options).order, len(job.model.fanouts or [])
        if hops % order:
            raise JobError(
                f"model.fanouts has {hops} hops, but each chebnet convolution of order {order} takes {order}. "
                "Give a multiple of that, or change model.options.order."
            )

    def _terms(self, depth: int, h: Tensor) -> tuple[Tensor, ...]:
        return h.tensor_split(depth % self.order + 1, dim=1)

    def send(self, depth: int, h: Tensor, block: Block) -> Tensor:
        assert block.degrees is not None
        return torch.as_tensor(self._terms(depth, h)[-1] * block.degrees[:, None].clamp_min(1).rsqrt())

    def update(self, depth: int, own: Tensor, pooled: Tensor, block: Block) -> Tensor:
        terms, product = self._terms(depth, own), -pooled * own_degrees(block).clamp_min(1).rsqrt()
        h = torch.cat([own, product if len(terms) == 1 else 2 * product - terms[-2]], 1)
        if len(terms) < self.order:
            return h
        filtered = linear(h, self.layers[depth // self.order])
        if self._smoothing and depth < self.order:
            pairs = zip(self._smoothing, h.chunk(self.order + 1, 1), strict=True)
            filtered = sum((amount * term for amount, term in pairs), self.DEPARTURE * filtered)
        return self.activate(depth, filtered)


class _BatchNorm(nn.BatchNorm1d):
    def forward(self, h: Tensor) -> Tensor:
        """A worker's share of a step may have too few rows for a variance."""
        from_batch = self.training and len(h) > 1
        assert self.num_batches_tracked is not None
        if from_batch:
            self.num_batches_tracked += 1
        # Early on the weights move fast, and statistics that lagged behind them would spoil a short run.
        momentum = max(0.1, 10 / (9 + int(self.num_batches_tracked)))
        statistics = (self.running_mean, self.running_var)
        return nn.functional.batch_norm(h, *statistics, self.weight, self.bias, from_batch, momentum)


class Gin(MessagePassing):
    """Xu et al. 2019: out[v] = W2 relu(norm(W1 (h[v] + sum(h[u] for u in N(v))))).

    `norm` is batch normalisation, so what it learns depends a little on the number of workers.
    """

    threads_itself = True

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.first = nn.ModuleList(glorot(width, shape.hidden) for width in shape.widths[:-1])
        self.norms = nn.ModuleList(_BatchNorm(shape.hidden) for _ in self.first)
        self.second = nn.ModuleList(glorot(shape.hidden, width) for width in shape.widths[1:])

    def update(self, depth: int, own: Tensor, pooled: Tensor, block: Block) -> Tensor:
        h = self.norms[depth](linear(own + pooled, self.first[depth])).relu()
        return self.activate(depth, linear(h, self.second[depth]))
