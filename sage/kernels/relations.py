"""Messages that depend on an edge's relation, and the ranks of facts."""

from typing import Any

import numpy as np

from sage.kernels.jit import inline, kernel, prefetch_row


@kernel
def group_by_relation(
    offsets: np.ndarray,
    relations: np.ndarray,
    keep: np.ndarray,
    starts: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    owners: np.ndarray,
    kinds: np.ndarray,
) -> int:
    """Sort the edges to `keep` (all, if that is empty) into groups of one relation and one list. Returns their number.

    Group g has the edges order[bounds[g]:bounds[g + 1]], of list owners[g] and relation kinds[g], which rises.
    `starts` comes as zeros, two more than the relations.
    """
    for edge in range(len(relations)):
        if not len(keep) or keep[edge]:
            starts[relations[edge] + 2] += 1
    for relation in range(2, len(starts)):
        starts[relation] += starts[relation - 1]
    for row in range(len(offsets) - 1):
        for edge in range(offsets[row], offsets[row + 1]):
            if not len(keep) or keep[edge]:
                at = starts[relations[edge] + 1]
                order[at], owners[at], starts[relations[edge] + 1] = edge, row, at + 1
    groups = 0
    for relation in range(len(starts) - 2):
        for at in range(starts[relation], starts[relation + 1]):
            if at == starts[relation] or owners[at] != owners[groups - 1]:
                bounds[groups], owners[groups], kinds[groups] = at, owners[at], relation
                groups += 1
    bounds[groups] = starts[-1]
    return groups


@kernel
def scatter_add(
    values: np.ndarray, offsets: np.ndarray, indices: np.ndarray, weights: np.ndarray, out: np.ndarray
) -> None:
    """out[indices[e]] += weights[e] * values[r] for each edge e of list r. With no weights, a list's edges share 1."""
    given, totals, width = values.reshape(-1), out.reshape(-1), np.uint64(out.shape[1])
    for row in range(len(values)):
        own, equal = np.uint64(row) * width, np.float32(1 / max(offsets[row + 1] - offsets[row], 1))
        for edge in range(offsets[row], offsets[row + 1]):
            prefetch_row(out, np.int64(indices[min(edge + 4, len(indices) - 1)]))
            at, share = np.uint64(indices[edge]) * width, weights[edge] if len(weights) else equal
            for column in range(width):
                totals[at + column] += share * given[own + column]


@inline
def _block_starts(row: Any, kind: Any, i: Any, j: Any, size: Any, blocks: Any) -> tuple[Any, Any, Any]:
    """Where input i, output j and weight (i, j) start in the flat arrays."""
    return (row * size + i) * blocks, (row * size + j) * blocks, ((kind * size + i) * size + j) * blocks


@kernel
def block_products(rows: np.ndarray, kinds: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """out[g, j, b] = sum of rows[g, i, b] * weights[kinds[g], i, j, b] over i.

    Block b is the last axis, so that one SIMD instruction serves many blocks.
    """
    size, blocks = np.uint64(weights.shape[1]), np.uint64(weights.shape[3])
    given, matrices, totals = rows.reshape(-1), weights.reshape(-1), out.reshape(-1)
    totals[:] = 0
    for row in range(np.uint64(len(rows))):
        for i in range(size):
            for j in range(size):
                own, at, entry = _block_starts(row, np.uint64(kinds[row]), i, j, size, blocks)
                for block in range(blocks):
                    totals[at + block] += given[own + block] * matrices[entry + block]


@kernel
def block_gradients(rows: np.ndarray, gradient: np.ndarray, kinds: np.ndarray, out: np.ndarray) -> None:
    """Add the gradient of `block_products` for its weights to `out`."""
    size, blocks = np.uint64(out.shape[1]), np.uint64(out.shape[3])
    given, incoming, totals = rows.reshape(-1), gradient.reshape(-1), out.reshape(-1)
    for row in range(np.uint64(len(rows))):
        for i in range(size):
            for j in range(size):
                own, at, entry = _block_starts(row, np.uint64(kinds[row]), i, j, size, blocks)
                for block in range(blocks):
                    totals[entry + block] += given[own + block] * incoming[at + block]


@kernel
def add_products(
    left: np.ndarray, lefts: np.ndarray, right: np.ndarray, rights: np.ndarray, out: np.ndarray, outs: np.ndarray
) -> None:
    """out[outs[e]] += left[lefts[e]] * right[rights[e]] for each e."""
    first, second, totals, width = left.reshape(-1), right.reshape(-1), out.reshape(-1), np.uint64(out.shape[1])
    for edge in range(len(outs)):
        a, b, at = np.uint64(lefts[edge]) * width, np.uint64(rights[edge]) * width, np.uint64(outs[edge]) * width
        for column in range(width):
            totals[at + column] += first[a + column] * second[b + column]


@kernel
def count_ranks(
    scores: np.ndarray, answers: np.ndarray, offsets: np.ndarray, known: np.ndarray, out: np.ndarray
) -> None:
    """Each answer's rank from 1 in its row, without the row's other `known` columns. Ties get their mean rank."""
    for row in range(len(scores)):
        values, own = scores[row], scores[row, answers[row]]
        below = level = np.int32(0)
        for column in range(len(values)):
            below += np.int32(values[column] < own)
            level += np.int32(values[column] == own)
        above = len(values) - below - level  # a score that is not a number counts against the answer
        for column in known[offsets[row] : offsets[row + 1]]:
            if column != answers[row]:
                level -= values[column] == own
                above -= not values[column] <= own
        out[row] = above + (level + 1) / 2
