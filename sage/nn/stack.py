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
from sage.kernels.products import multiply, transposed
from sage.nn.compute import array, mode

_ROWS, _MOST_PARTS = 768, 16
ReadRows = Callable[[slice], np.ndarray]


@dataclass(frozen=True)
class Step:
    """How a layer reads its input: whole, or as [self | neighbours]. The last may `pool` its output."""

    relu: bool
    gather: Gather | None = None
    pool: Gather | None = None

    @property
    def floor(self) -> float:
        return 0.0 if self.relu else -np.inf


def _right_operand(values: np.ndarray, rows: int) -> np.ndarray | Tensor:
    # oneDNN compiles bf16 code for each new shape, so the odd last piece stays in float32.
    return torch.from_numpy(values).bfloat16() if mode.bf16 and rows == _ROWS else values


def _product(left: np.ndarray, right: Any, out: np.ndarray, start: Any = None, floor: float = -np.inf) -> None:
    """As `multiply`, in the right operand's precision."""
    if isinstance(right, np.ndarray):
        multiply(left, right, out, start, floor)
        return
    product, target = torch.from_numpy(left).bfloat16() @ right, torch.from_numpy(out)
    if start is out:
        target.add_(product)
    else:
        target.copy_(product)
        if start is not None:
            kernels.add_bias(out, start, floor)


def _forward(table: np.ndarray, step: Step, weight: Tensor, bias: Tensor, keep: bool) -> tuple[Any, np.ndarray]:
    """The layer's input, if it is to be kept, and its output."""
    gather, offset = step.gather, array(bias)
    rows, width = len(table) if gather is None else len(gather), weight.shape[1]
    inputs = table if gather is None else scratch((rows, width)) if keep else None
    out, matrix = scratch((rows, len(weight))), transposed(array(weight))
    usual = _right_operand(matrix, min(rows, _ROWS))

    def fill(start: int, stop: int) -> None:
        piece = scratch((stop - start, width)) if inputs is None else inputs[start:stop]
        if gather is not None:
            gather.into(piece, table, start)
        _product(piece, usual if len(piece) == _ROWS else matrix, out[start:stop], offset, step.floor)

    parallel_ranges(fill, rows, _ROWS)
    return inputs, out


def _backward(
    incoming: ReadRows, inputs: np.ndarray, outputs: np.ndarray, step: Step, weight: Tensor, for_inputs: Any
) -> tuple[Tensor, Tensor]:
    """The gradients of the weight and the bias. That of the input goes in `for_inputs`, if given."""
    matrix = array(weight)
    usual = None if for_inputs is None else _right_operand(matrix, min(len(inputs), _ROWS))

    def run(first: int, last: int) -> tuple[np.ndarray, np.ndarray]:
        for_weight, for_bias = scratch(matrix.shape[::-1]), np.zeros(len(weight), np.float32)
        for start in range(first, max(last, 1), _ROWS):
            rows = slice(start, min(start + _ROWS, last))
            piece = scratch((rows.stop - start, len(weight)))
            kernels.through_floor(incoming(rows), outputs[rows], step.floor, piece, for_bias)
            _product(
                inputs[rows].T, _right_operand(piece, len(piece)), for_weight, for_weight if start > first else None
            )
            if for_inputs is not None:
                _product(piece, usual if len(piece) == _ROWS else matrix, for_inputs[rows])
        return for_weight, for_bias

    first, *rest = parallel_ranges(run, len(inputs), _ROWS * (1 + len(inputs) // (_MOST_PARTS * _ROWS))) or [run(0, 0)]
    for part in rest:
        for total, values in zip(first, part, strict=True):
            total += values
    return torch.from_numpy(transposed(first[0])), torch.from_numpy(first[1])


def _sources_gradient(gradient: np.ndarray, gather: Gather | None, sources: int) -> ReadRows:
    if gather is None:
        return gradient.__getitem__
    table = gradient if gather.selves is None else gradient.reshape(-1, gradient.shape[1] // 2)
    reverse = gather.reversed(sources)
    return lambda rows: reverse.into(scratch((rows.stop - rows.start, table.shape[1])), table, rows.start)


class Stack(torch.autograd.Function):
    """apply(h, steps, weight, bias, weight, bias, ...)"""

    @staticmethod
    def forward(context: Any, h: Tensor, steps: list[Step], *parameters: Tensor) -> Tensor:
        table, context.layers = array(h.float()), []
        for step, weight, bias in zip(steps, parameters[::2], parameters[1::2], strict=True):
            inputs, outputs = _forward(table, step, weight, bias, any(context.needs_input_grad))
            context.layers.append((step, len(table), inputs, outputs))
            table = outputs
        result = torch.from_numpy(table if step.pool is None else host.gather(table, step.pool))
        context.save_for_backward(result, *parameters[::2])  # the result too, so that autograd notices changes to it
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        last, *_, outputs = context.layers[-1]
        incoming = _sources_gradient(array(gradient), last.pool, len(outputs))
        for_parameters: list[Tensor] = []
        for weight in reversed(context.saved_tensors[1:]):
            step, sources, inputs, outputs = context.layers.pop()
            for_inputs = scratch(inputs.shape) if context.layers or context.needs_input_grad[0] else None
            for_parameters[:0] = _backward(incoming, inputs, outputs, step, weight, for_inputs)
            if context.layers and for_inputs is not None:
                incoming = _sources_gradient(for_inputs, step.gather, sources)
        if for_inputs is not None and step.gather is not None:
            for_inputs = host.gather(for_inputs.reshape(-1, inputs.shape[1] // 2), step.gather.reversed(sources))
        return None if for_inputs is None else torch.from_numpy(for_inputs), None, *for_parameters
