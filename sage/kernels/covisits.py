"""Building the re-ranker's table of co-visited items."""

import numpy as np

from sage.kernels.bits import WORD, tally
from sage.kernels.jit import inline, kernel


@kernel
def latest_items(
    indptr: np.ndarray,
    indices: np.ndarray,
    first_row: int,
    first_item: int,
    limit: int,
    last_row: np.ndarray,
    out_indptr: np.ndarray,
    out: np.ndarray,
) -> None:
    """Row first_row + r of out gets the distinct items in the last `limit` edges of list r.

    last_row is scratch, (items,), filled with -1.
    """
    size = out_indptr[first_row]
    for row in range(first_row, first_row + len(indptr) - 1):
        end = indptr[row - first_row + 1]
        for edge in range(max(indptr[row - first_row], end - limit), end):
            item = indices[edge] - first_item
            if last_row[item] != row:
                last_row[item] = row
                out[size] = item
                size += 1
        out_indptr[row + 1] = size


@kernel
def transpose(indptr: np.ndarray, indices: np.ndarray, bounds: np.ndarray, out: np.ndarray) -> None:
    """For each column, the rows that list it, in order. `bounds` starts as zeros, two more than the columns."""
    for column in indices:
        bounds[column + 2] += 1
    for column in range(2, len(bounds)):
        bounds[column] += bounds[column - 1]
    for row in range(len(indptr) - 1):
        for column in indices[indptr[row] : indptr[row + 1]]:
            out[bounds[column + 1]] = row
            bounds[column + 1] += 1


@inline
def insert_top(ids: np.ndarray, values: np.ndarray, key: int, value: float) -> None:
    """Put key into a descending top list, whose last entry it beats."""
    at = len(ids) - 1
    while at > 0 and values[at - 1] < value:
        ids[at], values[at] = ids[at - 1], values[at - 1]
        at -= 1
    ids[at], values[at] = key, value


@kernel
def nearest_items(
    user_indptr: np.ndarray,
    user_items: np.ndarray,
    item_indptr: np.ndarray,
    item_users: np.ndarray,
    max_users: int,
    first: int,
    neighbours: np.ndarray,
    similarity: np.ndarray,
) -> None:
    """Fill the rows of items first, first + 1, ..., which start as -1 and 0.

    sim(i, j) = Σ_{u in both} degree(u)^-½ / √((degree(i) + 2) (degree(j) + 2)),
    estimated from i's first `max_users` users.
    """
    total = np.zeros(len(item_indptr) - 1, np.float32)
    touched = np.empty(len(total) + 1, np.int32)
    for row in range(len(neighbours)):
        item = first + row
        start = item_indptr[item]
        degree = item_indptr[item + 1] - start
        count = 0
        for user in item_users[start : start + min(degree, max_users)]:
            basket = user_items[user_indptr[user] : user_indptr[user + 1]]
            weight = np.float32(1 / np.sqrt(len(basket)))
            for other in basket:
                touched[count] = other
                count += total[other] == 0
                total[other] += weight
        scale = max(1.0, degree / max_users) / np.sqrt(degree + 2)
        for other in touched[:count]:
            value = total[other] * scale / np.sqrt(item_indptr[other + 1] - item_indptr[other] + 2)
            total[other] = 0
            if other != item and value > similarity[row, -1]:
                insert_top(neighbours[row], similarity[row], other, value)


@inline
def _regress_last(gram: np.ndarray, size: int, out: np.ndarray) -> None:
    """Solve gram[:size, :size] out = gram[size, :size] by Cholesky, in the lower triangle."""
    for a in range(size + 1):
        for b in range(min(a + 1, size)):
            dot = np.float32(0)
            for c in range(np.uint64(b)):  # Unsigned, so that it vectorises.
                dot += gram[a, c] * gram[b, c]
            rest = gram[a, b] - dot
            gram[a, b] = np.sqrt(rest) if a == b else rest / gram[b, b]
    for a in range(size - 1, -1, -1):
        out[a] = gram[size, a] / gram[a, a]
        for b in range(a):
            gram[size, b] -= out[a] * gram[a, b]


@kernel
def ridge_weights(
    item_indptr: np.ndarray,
    item_users: np.ndarray,
    num_users: int,
    max_users: int,
    penalty: float,
    dropout: float,
    first: int,
    neighbours: np.ndarray,
    out: np.ndarray,
) -> None:
    """Regress each item's users on its neighbours' users: a local EASE.

        out[j] = argmin_w |x_j - Σ_t w_t x_t|² + Σ_t (penalty + dropout · degree(t)) w_t²

    Neighbours that say the same thing share one vote. Every item lists its users in the
    same random order, so the first `max_users` of two hubs still overlap.
    """
    width = neighbours.shape[1]
    gram = np.empty((width + 1, width + 1), np.float32)
    scale = np.empty(width + 1, np.float32)
    assert width <= WORD
    columns_of, shared = np.zeros(num_users, np.uint64), np.empty(WORD, np.int16)
    touched = np.empty((width + 1) * max_users, np.uint32)
    for row in range(len(neighbours)):
        size = 0
        while size < width and neighbours[row, size] >= 0:
            size += 1
        count = 0
        for a in range(size + 1):
            item = neighbours[row, a] if a < size else first + row
            start = item_indptr[item]
            degree = item_indptr[item + 1] - start
            scale[a] = np.sqrt(max(1.0, degree / max_users))
            shared[:], bit = 0, np.uint64(a < size) << np.uint64(a % WORD)
            for edge in range(np.uint64(start), np.uint64(start + min(degree, max_users))):
                touched[np.uint64(count)] = user = np.uint32(item_users[edge])
                tally(shared, columns_of[user])
                columns_of[user] |= bit
                count += 1
            for b in range(np.uint64(a)):
                gram[a, b] = np.float32(shared[b]) * (scale[a] * scale[b])
            gram[a, a] = degree * (1 + dropout) + penalty
        for user in touched[:count]:
            columns_of[user] = 0
        _regress_last(gram, size, out[row])
