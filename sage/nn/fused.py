"""Dense layers fused with the gathers before them and the ReLUs after."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from sage.core.blocks import Block
from sage.kernels.host import Gather
from sage.kernels.rows import shares_of
from sage.nn.compute import array, mode, on_host, product_type
from sage.nn.ops import neighbour_mean, own_rows, scatter, shares
from sage.nn.stack import Stack, Step


class _DeviceSelfAndMean(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, h: Tensor, selves: Tensor, block: Block, weights: Tensor | None) -> Tensor:
        from sage.kernels import device

        context.block, context.weights, context.sources = block, weights, len(h)
        return device.gather_sum(h.contiguous(), selves, block.offsets, block.indices, weights, product_type())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        own, pooled = gradient.chunk(2, dim=1)
        result = scatter(pooled, context.block.offsets, context.block.indices, context.weights, context.sources)
        result[: len(own)] += own
        return result, None, None, None


def _device_linear(h: Tensor, layer: Any, relu: bool) -> Tensor:
    """Its result is in the products' type."""
    with torch.autocast(h.device.type, torch.bfloat16, enabled=mode.bf16):
        result: Tensor = layer(h)
    return result.relu_() if relu else result


def linear(h: Tensor, layer: Any, relu: bool = False) -> Tensor:
    """An nn.Linear, and a ReLU if asked. The result is float32 whatever the products' precision."""
    if on_host(h):
        result: Tensor = Stack.apply(h, [Step(relu)], layer.weight, layer.bias)
        return result
    return _device_linear(h, layer, relu).float()


def _selves(block: Block) -> Tensor:
    if block.src_nodes is None:
        return torch.as_tensor(block.dst_nodes)
    return torch.arange(block.num_dst, dtype=block.indices.dtype, device=block.indices.device)


def _lists(block: Block) -> Gather:
    offsets = array(block.offsets)
    weights = None if block.weights is None else shares_of(offsets, array(block.weights.float()))
    return Gather(offsets, array(block.indices), weights, array(_selves(block)))


def _is_gated(block: Block) -> bool:
    return block.weights is not None and block.weights.requires_grad


def self_and_messages(h: Tensor, block: Block, message: Any, update: Any) -> Tensor:
    """relu(update([h[v] | mean of relu(message(h[u])) over v's neighbours])), by the block's weights if any."""
    if not on_host(h) or _is_gated(block):
        pooled = neighbour_mean(linear(h, message, relu=True), block)
        return linear(torch.cat([own_rows(h, block), pooled], 1), update, relu=True)
    steps = [Step(True), Step(True, _lists(block), skips=True)]
    return torch.as_tensor(Stack.apply(h, steps, message.weight, message.bias, update.weight, update.bias))


def self_and_mean_layers(h: Tensor, blocks: Sequence[Block], layers: Sequence[Any], relu: bool = False) -> Tensor:
    """For each block, h[v] = layer([h[v] | mean of h[u] over v's neighbours]), by the block's weights if any.

    There is a ReLU between the layers and, if asked, after the last.
    """
    relus, gated = [True] * (len(blocks) - 1) + [relu], any(map(_is_gated, blocks))
    if on_host(h) and not gated:
        steps = [Step(relu, _lists(block)) for relu, block in zip(relus, blocks, strict=True)]
        return torch.as_tensor(Stack.apply(h, steps, *(it for layer in layers for it in (layer.weight, layer.bias))))
    for block, layer, relu in zip(blocks, layers, relus, strict=True):
        if gated or (block.src_nodes is None and h.requires_grad):
            h = linear(torch.cat([own_rows(h, block), neighbour_mean(h, block)], 1), layer, relu)
        else:
            h = _device_linear(_DeviceSelfAndMean.apply(h, _selves(block), block, shares(block)), layer, relu)
    return h.float()
