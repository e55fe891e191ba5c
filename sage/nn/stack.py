"""Dense layers on a CPU, with their gathers, biases and ReLUs, done in pieces that stay in the cache.

A stack of layers is one autograd step, so the gradient between two layers is never held whole.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sage.core.buffers import scratch
from sage.core.threads import parallel_map, thread_count
from sage.kernels import dense, host
from sage.kernels.host import Gather
from sage.kernels.products import pair_rows, transposed
from sage.kernels.simd import HAS_BF16
from sage.nn.compute import array, mode

_ROWS_A_PART, _MOST_PARTS = 256, 16
_ROWS_FOR_BF16 = 768  # fewer do not repay converting the weights
_PRODUCTS_A_THREAD = 1 << 22
_AS_THEY_LIE = Gather(np.empty(0, np.int64), np.empty(0, np.int32))


@dataclass(frozen=True)
class Step:
    """How a layer reads its input: whole, or gathered as [self | neighbours].

    With `skips`, the selves are rows of the stack's own input, and not of the layer before.
    """

    relu: bool
    gather: Gather | None = None
    skips: bool = False

    @property
    def floor(self) -> float:
        return 0.0 if self.relu else -np.inf


def _on_threads(kernel: Any, products: int, *arguments: Any) -> None:
    ticket = np.zeros(1, np.int64)
    parallel_map(lambda _: kernel(ticket, *arguments), range(min(thread_count(), 1 + products // _PRODUCTS_A_THREAD)))


def _operand(matrix: np.ndarray, rows: int) -> tuple[np.ndarray, bool]:
    """For products with so many rows, and whether they are in bf16."""
    matrix, bf16 = np.ascontiguousarray(matrix), mode.bf16 and HAS_BF16 and rows >= _ROWS_FOR_BF16
    return pair_rows(matrix, scratch(matrix.shape)) if bf16 else matrix, bf16


def _forward(table: np.ndarray, own: np.ndarray, step: Step, weight: Tensor, bias: Tensor, keep: bool) -> Any:
    """The layer's input, which has no rows if it was gathered and is not to be kept, and its output."""
    gather, (count, width) = step.gather, weight.shape
    rows, given = (len(table), table.shape[1]) if gather is None else (len(gather), table.shape[1] + own.shape[1])
    if given != width:
        raise RuntimeError(f"a layer with {width} inputs was given {given}")
    inputs, out = table if gather is None else scratch((rows * keep, width)), scratch((rows, count))
    matrix, bf16 = _operand(transposed(array(weight)), rows)
    lists = (_AS_THEY_LIE if gather is None else gather).arrays()
    _on_threads(dense.forward, out.size * width, table, own, lists, inputs, matrix, array(bias), step.floor, bf16, out)
    return inputs, out


def _backward(
    gradient: np.ndarray, lists: Gather, inputs: np.ndarray, outputs: np.ndarray, step: Step, wanted: np.ndarray
) -> tuple[np.ndarray, Tensor, Tensor]:
    """The gradients of the inputs whose columns of the weight are `wanted`, of the weight, and of the bias."""
    (rows, width), (matrix, bf16) = inputs.shape, _operand(wanted, len(inputs))
    spent = step.gather is not None and wanted.shape[1] == width  # each piece is read before it is overwritten
    for_inputs = inputs if spent else scratch((rows, wanted.shape[1]))
    parts = scratch((min(_MOST_PARTS, max(1, rows // _ROWS_A_PART)), width + 1, outputs.shape[1]))
    arguments = (gradient, lists.arrays(), inputs, outputs, matrix, step.floor, bf16, for_inputs, parts)
    _on_threads(dense.backward, outputs.size * (width + wanted.shape[1]), *arguments)
    total = parts.sum(axis=0)
    return for_inputs, torch.from_numpy(transposed(total[:-1])), torch.from_numpy(total[-1].copy())


class Stack(torch.autograd.Function):
    """apply(h, steps, weight, bias, weight, bias, ...)"""

    @staticmethod
    def forward(context: Any, h: Tensor, steps: list[Step], *parameters: Tensor) -> Tensor:
        table = first = array(h.float())
        context.layers, keep = [], any(context.needs_input_grad)
        for step, weight, bias in zip(steps, parameters[::2], parameters[1::2], strict=True):
            inputs, outputs = _forward(table, first if step.skips else table, step, weight, bias, keep)
            context.layers.append((step, table.shape, inputs, outputs))
            table = outputs
        result = torch.from_numpy(table)
        context.save_for_backward(result, *parameters[::2])  # the result too, so that autograd notices changes to it
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table, lists, for_h = array(gradient), _AS_THEY_LIE, context.needs_input_grad[0]
        for_parameters, skipped = list[Tensor](), list[tuple[np.ndarray, np.ndarray]]()
        for weight in map(array, reversed(context.saved_tensors[1:])):
            step, (sources, width), inputs, outputs = context.layers.pop()
            unwanted = (
                0 if for_h else weight.shape[1] - width if step.skips else 0 if context.layers else weight.shape[1]
            )
            wanted = weight[:, unwanted:]
            table, *found = _backward(table, lists, inputs, outputs, step, wanted)
            for_parameters[:0], gather, lists = found, step.gather, _AS_THEY_LIE
            if step.skips:
                skipped += [(gather.selves, table[:, :-width])] * for_h
                table, gather = np.ascontiguousarray(table[:, -width:]), replace(gather, selves=None)
            if gather is not None and wanted.size:
                table, lists = table.reshape(-1, width), gather.reversed(sources)
        if not for_h:
            return None, None, *for_parameters
        result = torch.from_numpy(table if lists is _AS_THEY_LIE else host.gather(table, lists))
        for rows, values in skipped:
            result.index_add_(0, torch.from_numpy(rows), torch.from_numpy(values).contiguous())
        return result, None, *for_parameters
