"""Gather, matrix product, bias and ReLU as one step, done in pieces that stay in the CPU's cache."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from sage.core.blocks import Block
from sage.core.buffers import scratch
from sage.core.threads import parallel_ranges
from sage.kernels import host
from sage.kernels import rows as kernels
from sage.nn.compute import array, matmul, mode, on_host, product_type
from sage.nn.ops import neighbour_mean, own_rows, scatter, shares

_ROWS = 1024


def _operand(values: np.ndarray | Tensor, whole: bool) -> Tensor:
    # oneDNN compiles bf16 code for each new shape, so the odd last piece stays in float32.
    return torch.as_tensor(values).to(product_type() if whole else torch.float32)


class _HostLinear(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        h: Tensor,
        weight: Tensor,
        bias: Tensor,
        floor: float,
        lists: tuple[np.ndarray, ...] | None,
    ) -> Tensor:
        table, offset, training = array(h), array(bias), any(context.needs_input_grad)
        rows, width = len(lists[0]) if lists else len(table), weight.shape[1]
        inputs = table if not lists else scratch((rows, width)) if training else None
        out = scratch((rows, len(weight)))
        matrices = [_operand(weight.detach().T.contiguous(), whole) for whole in (False, True)]

        def fill(start: int, stop: int) -> None:
            piece = scratch((stop - start, width)) if inputs is None else inputs[start:stop]
            if lists:
                selves, offsets, indices, weights = lists
                kernels.gather_sum(table, selves[start:stop], offsets[start : stop + 1], indices, weights, piece)
            whole = stop - start == _ROWS
            product = matmul(_operand(piece, whole), matrices[whole], recurring=whole)
            kernels.add_bias(product.float().numpy(), offset, floor, out[start:stop])

        parallel_ranges(fill, rows, _ROWS)
        result = torch.from_numpy(out)
        context.save_for_backward(weight, result)
        context.inputs, context.floor, context.lists, context.sources = inputs, floor, lists, table.shape
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        weight, result = context.saved_tensors
        incoming, outputs, inputs = array(gradient), array(result), context.inputs
        for_inputs = scratch(inputs.shape) if context.needs_input_grad[0] else None
        matrices = [_operand(weight.detach(), whole) for whole in (False, True)]

        def run(first: int, last: int) -> tuple[Tensor, np.ndarray]:
            for_weight, for_bias = torch.zeros(weight.shape[::-1]), np.zeros(len(weight), np.float32)
            masked = scratch((_ROWS, len(weight)))
            for start in range(first, last, _ROWS):
                rows = slice(start, min(start + _ROWS, last))
                piece, whole = masked[: rows.stop - start], rows.stop - start == _ROWS
                kernels.through_floor(incoming[rows], outputs[rows], context.floor, piece, for_bias)
                right = _operand(piece, whole)
                for_weight += matmul(_operand(inputs[rows], whole).T, right, recurring=whole)
                if for_inputs is not None:
                    matmul(right, matrices[whole], torch.from_numpy(for_inputs[rows]), recurring=whole)
            return for_weight, for_bias

        parts = parallel_ranges(run, len(inputs), _ROWS * (1 + len(inputs) // (12 * _ROWS))) or [run(0, 0)]
        if for_inputs is not None and context.lists:
            selves, offsets, indices, weights = context.lists
            for_inputs = host.scatter_sum(for_inputs, selves, offsets, indices, weights, context.sources)
        context.inputs = context.lists = None
        for_weight = torch.stack([part[0] for part in parts]).sum(0).T.contiguous()
        for_bias = torch.from_numpy(np.sum([part[1] for part in parts], axis=0))
        return None if for_inputs is None else torch.from_numpy(for_inputs), for_weight, for_bias, None, None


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


def _floor(relu: bool) -> float:
    return 0.0 if relu else -np.inf


def linear(h: Tensor, layer: Any, relu: bool = False) -> Tensor:
    """An nn.Linear, and a ReLU if asked."""
    if on_host(h):
        result: Tensor = _HostLinear.apply(h, layer.weight, layer.bias, _floor(relu), None)
        return result
    with torch.autocast(h.device.type, torch.bfloat16, enabled=mode.bf16):
        result = layer(h)
    return result.relu_() if relu else result


def self_and_mean_linear(h: Tensor, block: Block, layer: nn.Linear, relu: bool = False) -> Tensor:
    """layer([h[v] | mean of h[u] over v's neighbours]), with the block's weights if it has any."""
    weights = shares(block)
    if (weights is not None and weights.requires_grad) or (block.src_nodes is None and h.requires_grad):
        return linear(torch.cat([own_rows(h, block).float(), neighbour_mean(h, block)], 1), layer, relu)
    selves = block.dst_nodes
    if block.src_nodes is not None:
        selves = torch.arange(block.num_dst, dtype=block.indices.dtype, device=h.device)
    if not on_host(h):
        return linear(_DeviceSelfAndMean.apply(h, selves, block, weights), layer, relu)
    scales = host.NO_WEIGHTS if weights is None else array(weights)
    lists = (array(selves), array(block.offsets), array(block.indices), scales)
    result: Tensor = _HostLinear.apply(h, layer.weight, layer.bias, _floor(relu), lists)
    return result
