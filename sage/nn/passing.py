"""Message passing (Gilmer et al. 2017): the base of the convolutional models, and of users' own."""

from dataclasses import replace
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.nn.encoder import Encoder
from sage.nn.ops import neighbour_max, neighbour_mean, own_rows, owners, take


def own_degrees(block: Block) -> Tensor:
    """The destinations' degrees, as a column."""
    assert block.degrees is not None
    return torch.as_tensor(block.degrees[: block.num_dst, None])


def neighbour_sum(h: Tensor, block: Block) -> Tensor:
    """The sum over all of each destination's neighbours, estimated from those sampled. Weights have a mean of 1."""
    return neighbour_mean(h, block) * own_degrees(block)


_REDUCTIONS = {"sum": neighbour_sum, "mean": neighbour_mean, "max": neighbour_max}


class MessagePassing(Encoder):
    """out[v] = update(h[v], aggregate(message(send(h[u]), h[v], e) for each edge e from u to v)).

    Write `update`, and override what else you need. `send` runs once a node. `message` runs once an edge, and
    only if it is overridden. `readout` pools a whole graph, for `classify-graphs`.
    """

    reduce: ClassVar[Literal["sum", "mean", "max"]] = "sum"
    reads_degrees = True

    def send(self, depth: int, h: Tensor, block: Block) -> Tensor:
        """What each source offers all its neighbours."""
        return h

    def message(self, depth: int, sent: Tensor, receivers: Tensor, block: Block) -> Tensor:
        """Its arguments and its result have a row for each edge, as do `block.features` and `block.relations`."""
        return sent

    def aggregate(self, depth: int, messages: Tensor, block: Block) -> Tensor:
        """A row for each destination. `block.indices` are rows of `messages`."""
        return _REDUCTIONS[self.reduce](messages, block)

    def update(self, depth: int, own: Tensor, pooled: Tensor, block: Block) -> Tensor:
        """The destinations' new states, `self.shape.widths[depth + 1]` wide."""
        raise TypeError(f"{type(self).__name__} must define update(depth, own, pooled, block)")

    def activate(self, depth: int, h: Tensor) -> Tensor:
        """A ReLU and dropout, unless this is the last layer."""
        if depth == self.shape.layers - 1:
            return h
        return nn.functional.dropout(h.relu(), self.shape.dropout, self.training)

    def layer(self, depth: int, h: Tensor, block: Block) -> Tensor:
        own, messages, edges = own_rows(h, block), self.send(depth, h, block), block
        if type(self).message is not MessagePassing.message:
            receivers = take(own, owners(block.offsets, block.num_edges).to(block.indices.dtype))
            messages = self.message(depth, take(messages, block.indices), receivers, block)
            edges = replace(block, indices=torch.arange(block.num_edges, dtype=block.indices.dtype, device=h.device))
        return self.update(depth, own, self.aggregate(depth, messages, edges), block)
