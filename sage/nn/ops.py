"""Differentiable gathers over lists of rows: Numba on a CPU, Triton on a GPU. None builds a message per edge."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from sage.core.blocks import Block
from sage.core.buffers import scratch
from sage.core.threads import parallel_ranges, thread_count
from sage.kernels import host
from sage.kernels import rows as kernels
from sage.nn.compute import array, on_host


def owners(offsets: Tensor, edges: int) -> Tensor:
    """The list that each edge belongs to."""
    return torch.repeat_interleave(offsets.diff(), output_size=edges)


def own_rows(h: Tensor, block: Block) -> Tensor:
    """The destinations' rows of h."""
    return h[block.dst_nodes] if block.src_nodes is None else h[: block.num_dst]


def shares(block: Block) -> Tensor | None:
    """Edge weights scaled to sum to 1 at each destination; None stands for equal shares."""
    if block.weights is None:
        return None
    totals = torch.segment_reduce(block.weights, "sum", offsets=block.offsets, unsafe=True)
    return block.weights / totals[owners(block.offsets, block.num_edges)].clamp_min(1e-30)


def _gather(table: Tensor, offsets: Tensor, indices: Tensor, weights: Tensor | None) -> Tensor:
    if on_host(table):
        scales = None if weights is None else array(weights)
        return torch.from_numpy(host.gather_sum(array(table), array(offsets), array(indices), scales))
    from sage.kernels import device

    return device.gather_sum(
        table if table.stride(1) == 1 else table.contiguous(), None, offsets, indices, weights, torch.float32
    )


def scatter(gradient: Tensor, offsets: Tensor, indices: Tensor, weights: Tensor | None, rows: int) -> Tensor:
    """The gradient of `gather_sum` for its table. Sums have a fixed order, so results repeat exactly."""
    if on_host(gradient):
        lists = host.Gather(array(offsets), array(indices), None if weights is None else array(weights))
        return torch.from_numpy(host.gather(array(gradient), lists.reversed(rows)))
    lists_of_edges = owners(offsets, len(indices))
    weights = (1 / offsets.diff())[lists_of_edges] if weights is None else weights
    ordered, order = indices.sort(stable=True)
    bounds = torch.searchsorted(ordered, torch.arange(rows + 1, dtype=ordered.dtype, device=ordered.device))
    return _gather(gradient, bounds, lists_of_edges[order], weights[order])


def edge_dots(left: Tensor, table: Tensor, offsets: Tensor, indices: Tensor) -> Tensor:
    """left[r] . table[indices[e]] for each edge e of list r, outside autograd."""
    if on_host(left):
        return torch.from_numpy(host.gather_dot(array(left), array(table), array(offsets), array(indices)))
    return (left[owners(offsets, len(indices))].float() * table[indices]).sum(1)


class _GatherSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, offsets: Tensor, indices: Tensor, weights: Tensor | None) -> Tensor:
        context.save_for_backward(table, offsets, indices, weights)
        return _gather(table, offsets, indices, weights)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table, offsets, indices, weights = context.saved_tensors
        for_table, *_, for_weights = context.needs_input_grad
        return (
            scatter(gradient, offsets, indices, weights, len(table)) if for_table else None,
            None,
            None,
            edge_dots(gradient, table, offsets, indices) if for_weights else None,
        )


def gather_sum(table: Tensor, offsets: Tensor, indices: Tensor, weights: Tensor | None = None) -> Tensor:
    """Each list's weighted sum of table rows or, with no weights, their mean. An empty list gives zero."""
    result: Tensor = _GatherSum.apply(table, offsets, indices, weights)
    return result


def take(table: Tensor, rows: Tensor) -> Tensor:
    """table[rows], with a faster and repeatable gradient."""
    return gather_sum(table, torch.arange(len(rows) + 1, device=rows.device), rows)


def neighbour_mean(h: Tensor, block: Block) -> Tensor:
    """The mean of each destination's neighbours, weighted if the block has weights."""
    return gather_sum(h, block.offsets, block.indices, shares(block))


class _Scores(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, left: Tensor, table: Tensor, offsets: Tensor, indices: Tensor, shared: int
    ) -> tuple[Tensor, Tensor]:
        context.save_for_backward(left, table, offsets, indices)
        return edge_dots(left, table, offsets, indices), table[:shared].clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor, shared_gradient: Tensor) -> tuple[Tensor | None, ...]:
        left, table, offsets, indices = context.saved_tensors
        for_table = scatter(left, offsets, indices, gradient, len(table))
        for_table[: len(shared_gradient)] += shared_gradient
        return _gather(table, offsets, indices, gradient), for_table, None, None, None


def scores(left: Tensor, table: Tensor, offsets: Tensor, indices: Tensor, shared: int = 0) -> tuple[Tensor, Tensor]:
    """Each left row's inner products with its list of table rows, and the table's first `shared` rows."""
    result: tuple[Tensor, Tensor] = _Scores.apply(left, table, offsets, indices, shared)
    return result


class _GatherMax(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, h: Tensor, offsets: Tensor, indices: Tensor) -> Tensor:
        table, bounds, nodes = array(h), array(offsets), array(indices)
        shape = (len(bounds) - 1, table.shape[1])
        out, winners = scratch(shape), scratch(shape, np.int32)

        def fill(start: int, stop: int) -> None:
            kernels.gather_max(table, bounds[start : stop + 1], nodes, out[start:stop], winners[start:stop])

        parallel_ranges(fill, len(out), host.piece_rows(len(out), len(nodes), table.shape[1]))
        context.winners, context.shape = winners, table.shape
        return torch.from_numpy(out)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        out, values = scratch(context.shape), array(gradient)
        out.fill(0)
        columns = max(16, -(-out.shape[1] // thread_count()))
        parallel_ranges(lambda *run: kernels.scatter_max(values, context.winners, *run, out), out.shape[1], columns)
        return torch.from_numpy(out), None, None


def neighbour_max(h: Tensor, block: Block) -> Tensor:
    """The column maxima of each destination's neighbours; zero if it has none."""
    if on_host(h):
        result: Tensor = _GatherMax.apply(h, block.offsets, block.indices)
        return result
    targets = owners(block.offsets, block.num_edges)[:, None].expand(-1, h.shape[1])
    out = h.new_zeros((block.num_dst, h.shape[1]), dtype=torch.float32)
    return out.scatter_reduce(0, targets, take(h, block.indices), "amax", include_self=False)


class _Unit(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        units, context.scales = host.unit_rows(array(values))
        result = torch.from_numpy(units)
        context.save_for_backward(result)
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        arrays = (
            array(gradient),
            array(context.saved_tensors[0]),
            context.scales,
            scratch(tuple(gradient.shape)),
        )

        def fill(start: int, stop: int) -> None:
            kernels.through_unit(*(values[start:stop] for values in arrays))

        parallel_ranges(fill, len(gradient), host.piece_rows(1, 1, gradient.shape[1]))
        return torch.from_numpy(arrays[-1])


def unit(values: Tensor) -> Tensor:
    """Rows scaled to length 1. A zero row stays zero and passes no gradient."""
    if on_host(values):
        result: Tensor = _Unit.apply(values)
        return result
    squares = values.float().square().sum(1, keepdim=True)
    return values * (squares.clamp_min(1e-20).rsqrt() * (squares > 0))
