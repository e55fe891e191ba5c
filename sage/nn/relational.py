"""Sums of messages with a weight matrix for each relation.

A node's neighbours in one relation are averaged before they are multiplied, and on a CPU those means exist only a
slab at a time, in the cache. So no tensor has a row, let alone a matrix, for each edge.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from sage.core.buffers import scratch
from sage.core.threads import parallel_map, ranges, thread_count
from sage.kernels import host
from sage.kernels import relations as kernels
from sage.kernels.rows import gather_dot
from sage.nn.compute import array, on_host
from sage.nn.ops import gather_sum, owners, take

_VALUES_A_SLAB = 1 << 16


@dataclass(frozen=True)
class Groups:
    """Group g is the edges order[bounds[g]:bounds[g + 1]]: those of relation kinds[g] into destination owners[g]."""

    order: Tensor
    bounds: Tensor
    owners: Tensor
    kinds: Tensor

    @classmethod
    def of(cls, offsets: Tensor, relations: Tensor, count: int, keep: Tensor | None) -> Groups:
        if on_host(offsets):
            assert array(relations).max(initial=0) < count, "a relation has no weights"
            order, bounds, lists, kinds = (np.empty(len(relations) + 1, np.int64) for _ in range(4))
            kept, starts = np.empty(0, bool) if keep is None else array(keep), np.zeros(count + 2, np.int64)
            found = kernels.group_by_relation(
                array(offsets), array(relations), kept, starts, order, bounds, lists, kinds
            )
            return cls(
                *map(torch.from_numpy, (order[: bounds[found]], bounds[: found + 1], lists[:found], kinds[:found]))
            )
        keys, edges = (relations.long() * len(offsets) + owners(offsets, len(relations))).sort(stable=True)
        if keep is not None:
            keys, edges = keys[keep[edges]], edges[keep[edges]]
        keys, sizes = keys.unique_consecutive(return_counts=True)
        return cls(edges, torch.cat([sizes.new_zeros(1), sizes.cumsum(0)]), keys % len(offsets), keys // len(offsets))

    def shares(self, weights: Tensor) -> Tensor:
        """Edge weights, in the groups' order, scaled to sum to 1 in each group."""
        weights = weights[self.order]
        totals = torch.segment_reduce(weights, "sum", offsets=self.bounds, unsafe=True)
        return weights / totals[owners(self.bounds, len(weights))].clamp_min(1e-30)


def _runs(kinds: np.ndarray) -> Iterator[tuple[int, slice]]:
    cuts = [0, *(np.flatnonzero(np.diff(kinds)) + 1).tolist(), len(kinds)]
    return ((kinds[start], slice(start, stop)) for start, stop in pairwise(cuts))


def _products(rows: np.ndarray, kinds: np.ndarray, weight: np.ndarray) -> np.ndarray:
    out = scratch((len(rows), weight.shape[2]) if weight.ndim == 3 else rows.shape)
    if weight.ndim == 4:
        kernels.block_products(rows, kinds, weight, out)
    else:
        for kind, run in _runs(kinds):
            np.matmul(rows[run], weight[kind], out=out[run])
    return out


def _weight_gradient(rows: np.ndarray, gradient: np.ndarray, kinds: np.ndarray, out: np.ndarray) -> None:
    if out.ndim == 4:
        kernels.block_gradients(rows, gradient, kinds, out)
    else:
        for kind, run in _runs(kinds):
            np.matmul(rows[run].T, gradient[run], out=out[kind])


def _slabs(work: Callable[[slice], Any], groups: int, width: int) -> Iterator[tuple[slice, Any]]:
    """Threads work on a few slabs at a time, and the caller adds them up in order, so that results repeat."""
    slabs = [slice(*it) for it in ranges(groups, max(64, _VALUES_A_SLAB // width))]
    for start, stop in ranges(len(slabs), 4 * thread_count() - 3):
        yield from zip(slabs[start:stop], parallel_map(work, slabs[start:stop]), strict=True)


def _zeros(shape: tuple[int, ...]) -> np.ndarray:
    values = scratch(shape)
    values.fill(0)
    return values


class _RelationalSum(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, h: Tensor, weight: Tensor, shares: Tensor | None, sources: Tensor, groups: Groups, count: int
    ) -> Tensor:
        table, matrices, kinds, lists = array(h), array(weight), array(groups.kinds), array(groups.owners)
        means = host.Gather(array(groups.bounds), array(sources), None if shares is None else array(shares))

        def messages(slab: slice) -> np.ndarray:
            rows = means.into(scratch((slab.stop - slab.start, table.shape[1])), table, slab.start)
            return _products(rows, kinds[slab], matrices)

        out, each = _zeros((count, weight.shape[2] if weight.dim() == 3 else h.shape[1])), np.arange(len(kinds) + 1)
        for slab, values in _slabs(messages, len(kinds), table.shape[1]):
            kernels.scatter_add(values, each[slab.start :], lists, host.NO_WEIGHTS, out)
        context.save_for_backward(h, weight)
        context.groups = means, host.Gather(each, lists), kinds
        return torch.from_numpy(out)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (table, matrices), (means, lists, kinds) = map(array, context.saved_tensors), context.groups
        incoming, flipped = array(gradient), matrices.swapaxes(1, 2)
        flipped = flipped if flipped.ndim == 3 else np.ascontiguousarray(flipped)
        for_table, for_weight = _zeros(table.shape), _zeros(matrices.shape)
        for_shares = np.empty(len(means.indices), np.float32) if context.needs_input_grad[2] else None

        def gradients(slab: slice) -> tuple[np.ndarray, np.ndarray]:
            own, size = kinds[slab], slab.stop - slab.start
            rows = means.into(scratch((size, table.shape[1])), table, slab.start)
            outer = lists.into(scratch((size, incoming.shape[1])), incoming, slab.start)
            part, for_rows = _zeros((own[-1] - own[0] + 1, *matrices.shape[1:])), _products(outer, own, flipped)
            _weight_gradient(rows, outer, own - own[0], part)
            if for_shares is not None:
                gather_dot(for_rows, table, means.offsets[slab.start :], means.indices, for_shares)
            return for_rows, part

        weights = host.NO_WEIGHTS if means.weights is None else means.weights
        for slab, (for_rows, part) in _slabs(gradients, len(kinds), table.shape[1]):
            kernels.scatter_add(for_rows, means.offsets[slab.start :], means.indices, weights, for_table)
            for_weight[kinds[slab.start] : kinds[slab.start] + len(part)] += part
        return (
            *(it if it is None else torch.from_numpy(it) for it in (for_table, for_weight, for_shares)),
            None,
            None,
            None,
        )


def _on_device(h: Tensor, weight: Tensor, shares: Tensor | None, sources: Tensor, groups: Groups, count: int) -> Tensor:
    means = gather_sum(h, groups.bounds, sources, shares)
    if weight.dim() == 4 and weight.shape[1] == 1:
        messages = means * take(weight.flatten(1), groups.kinds)
    else:
        parts = zip(means.split(groups.kinds.bincount(minlength=len(weight)).tolist()), weight, strict=True)
        if weight.dim() == 3:
            messages = torch.cat([rows @ matrix for rows, matrix in parts])
        else:
            blocks = [(rows.unflatten(1, (len(it), 1, -1)) * it).sum(1) for rows, it in parts]
            messages = torch.cat(blocks).flatten(1)
    lists, order = groups.owners.sort(stable=True)
    bounds = torch.searchsorted(lists, torch.arange(count + 1, device=h.device))
    return gather_sum(messages, bounds, order, torch.ones(len(order), device=h.device))


def relational_sum(
    h: Tensor,
    weight: Tensor,
    offsets: Tensor,
    indices: Tensor,
    relations: Tensor,
    weights: Tensor | None = None,
    keep: Tensor | None = None,
) -> Tensor:
    """out[v] = sum over relations r of mean(h[u] for v's edges (u, r)) W_r, by the edges' `weights` if any.

    `weight` is (relations, inputs, outputs), or (relations, size, size, blocks) for block-diagonal matrices, where
    block b has the columns b, b + blocks, and so on. Only the edges to `keep` count.
    """
    groups = Groups.of(offsets, relations, len(weight), keep)
    shares = None if weights is None else groups.shares(weights)
    add = _RelationalSum.apply if on_host(h) else _on_device
    result: Tensor = add(h.float(), weight, shares, indices[groups.order], groups, len(offsets) - 1)
    return result
