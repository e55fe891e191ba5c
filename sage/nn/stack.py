"""Dense layers on a CPU, with their gathers, biases and ReLUs, done in pieces that stay in the cache.

A stack of layers is one autograd step, so the gradient between two layers is never held whole.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sage.core.buffers import scratch
from sage.core.threads import parallel_ranges
from sage.kernels import host
from sage.kernels import rows as kernels
from sage.kernels.host import Gather
from sage.nn.compute import array, matmul, product_type

_ROWS, _MOST_PARTS = 1024, 32
ReadRows = Callable[[slice], np.ndarray]


@dataclass(frozen=True)
class Step:
    """How a layer reads its input: whole, or as [self | neighbours]."""

    relu: bool
    gather: Gather | None = None

    @property
    def floor(self) -> float:
        return 0.0 if self.relu else -np.inf


def _operand(values: np.ndarray | Tensor, whole: bool) -> Tensor:
    # oneDNN compiles bf16 code for each new shape, so the odd last piece stays in float32.
    return torch.as_tensor(values).to(product_type() if whole else torch.float32)


def _forward(table: np.ndarray, step: Step, weight: Tensor, bias: Tensor, keep: bool) -> tuple[Any, np.ndarray]:
    """The layer's input, if it is to be kept, and its output."""
    gather, offset = step.gather, array(bias)
    rows, width = len(table) if gather is None else len(gather), weight.shape[1]
    inputs = table if gather is None else scratch((rows, width)) if keep else None
    out = scratch((rows, len(weight)))
    matrices = [_operand(weight.detach().T, whole) for whole in (False, True)]

    def fill(start: int, stop: int) -> None:
        piece, whole = scratch((stop - start, width)) if inputs is None else inputs[start:stop], stop - start == _ROWS
        if gather is not None:
            gather.into(piece, table, start)
        product = matmul(_operand(piece, whole), matrices[whole], recurring=whole)
        kernels.add_bias(product.float().numpy(), offset, step.floor, out[start:stop])

    parallel_ranges(fill, rows, _ROWS)
    return inputs, out


def _backward(
    incoming: ReadRows, inputs: np.ndarray, outputs: np.ndarray, step: Step, weight: Tensor, for_inputs: Any
) -> tuple[Tensor, Tensor]:
    """The gradients of the weight and the bias. That of the input goes in `for_inputs`, if given."""
    matrices = [_operand(weight.detach(), whole) for whole in (False, True)]

    def run(first: int, last: int) -> tuple[Tensor, np.ndarray]:
        for_weight, for_bias = None, np.zeros(len(weight), np.float32)
        for start in range(first, max(last, 1), _ROWS):
            rows = slice(start, min(start + _ROWS, last))
            piece, whole = scratch((rows.stop - start, len(weight))), rows.stop - start == _ROWS
            kernels.through_floor(incoming(rows), outputs[rows], step.floor, piece, for_bias)
            right = _operand(piece, whole)
            product = matmul(_operand(inputs[rows], whole).T, right, recurring=whole).float()
            for_weight = product if for_weight is None else for_weight.add_(product)
            if for_inputs is not None:
                matmul(right, matrices[whole], torch.from_numpy(for_inputs[rows]), recurring=whole)
        assert for_weight is not None
        return for_weight, for_bias

    first, *rest = parallel_ranges(run, len(inputs), _ROWS * (1 + len(inputs) // (_MOST_PARTS * _ROWS))) or [run(0, 0)]
    for part in rest:
        first[0].add_(part[0])
    return first[0].T.contiguous(), torch.from_numpy(sum((part[1] for part in rest), first[1]))


def _sources_gradient(for_inputs: np.ndarray, step: Step, sources: int) -> ReadRows:
    if step.gather is None:
        return for_inputs.__getitem__
    halves, reverse = for_inputs.reshape(-1, for_inputs.shape[1] // 2), step.gather.reversed(sources)
    return lambda rows: reverse.into(scratch((rows.stop - rows.start, halves.shape[1])), halves, rows.start)


class Stack(torch.autograd.Function):
    """apply(h, steps, weight, bias, weight, bias, ...)"""

    @staticmethod
    def forward(context: Any, h: Tensor, steps: list[Step], *parameters: Tensor) -> Tensor:
        table, context.layers = array(h), []
        for step, weight, bias in zip(steps, parameters[::2], parameters[1::2], strict=True):
            inputs, outputs = _forward(table, step, weight, bias, any(context.needs_input_grad))
            context.layers.append((step, len(table), inputs, outputs))
            table = outputs
        result = torch.from_numpy(table)
        context.save_for_backward(result, *parameters[::2])  # the result too, so that autograd notices changes to it
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        incoming: ReadRows = array(gradient).__getitem__
        for_parameters: list[Tensor] = []
        for weight in reversed(context.saved_tensors[1:]):
            step, sources, inputs, outputs = context.layers.pop()
            for_inputs = scratch(inputs.shape) if context.layers or context.needs_input_grad[0] else None
            for_parameters[:0] = _backward(incoming, inputs, outputs, step, weight, for_inputs)
            if context.layers and for_inputs is not None:
                incoming = _sources_gradient(for_inputs, step, sources)
        if for_inputs is not None and step.gather is not None:
            for_inputs = host.gather(for_inputs.reshape(-1, inputs.shape[1] // 2), step.gather.reversed(sources))
        return None if for_inputs is None else torch.from_numpy(for_inputs), None, *for_parameters
