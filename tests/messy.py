"""Graphs with isolated nodes, hubs, self-loops and duplicates, and small readers of blocks."""

import numpy as np
import torch

from sage.core.adjacency import Adjacency
from sage.core.blocks import to_device
from sage.core.ragged import offsets_of, owners_of
from sage.core.seeds import mix

HUB, ISOLATED = 0, 5  # node 0 is a hub, and the last five have no edge


def lists_of(count, owners, neighbours, weights=None, times=None):
    order = np.lexsort((np.zeros(len(owners)) if times is None else times, owners))
    return Adjacency(
        offsets_of(np.bincount(owners, minlength=count)),
        np.asarray(neighbours, np.int32)[order],
        weights=None if weights is None else np.asarray(weights, np.float32)[order],
        times=None if times is None else np.asarray(times, np.float64)[order],
    )


def keys_of(count):
    return mix(np.arange(1, count + 1, dtype=np.uint64))


def messy_lists(seed, count=60, weighted=False):
    """An undirected, timed graph."""
    random, linked = np.random.default_rng(seed), count - ISOLATED
    first = np.concatenate([random.integers(linked, size=2 * count), np.full(3 * count, HUB), [1, 2]])
    second = np.concatenate([random.integers(linked, size=5 * count), [1, 2]])
    first, second = (np.append(ends, ends[:20]) for ends in (first, second))
    weights, times = (np.tile(values, 2) for values in random.integers(1, 30, (2, len(first))))
    return lists_of(count, np.append(first, second), np.append(second, first), weights if weighted else None, times)


def pairs_of(block):
    """Each edge as (receiver, sender)."""
    return list(zip(block.dst_nodes[owners_of(block.offsets)].tolist(), block.neighbours.tolist(), strict=True))


def rows_of(block):
    return [row.tolist() for row in np.split(block.neighbours, block.offsets[1:-1])][: block.num_dst]


def as_tensors(value):
    return to_device(value, torch.device("cpu"))


def assert_same_with_gradients(found, expected, leaves, tolerance=1e-4):
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance)
    direction = torch.randn(found.shape, generator=torch.Generator().manual_seed(1))
    gradients = (torch.autograd.grad(it, leaves, direction, materialize_grads=True) for it in (found, expected))
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=tolerance)
