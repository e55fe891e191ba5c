"""The best k of a stream of score tiles."""

import numpy as np

from sage.kernels.bits import WORD, above, as_float, lowest
from sage.kernels.jit import first_above, inline, kernel


def room_for(k: int) -> int:
    """How many scores a query gathers before it drops all but its best."""
    return 2 * k + 2 * WORD


@inline
def _ordered_float(key: int) -> float:
    """Rises with the key, from -inf at -0x7F800001 to inf at 0x7F800000."""
    return as_float(np.int32(key ^ (key >> 31 & 0x7FFFFFFF)))


@inline
def _count_above(scores: np.ndarray, floor: float) -> int:
    count = np.int32(0)
    for at in range(np.uint64(len(scores))):
        count = np.int32(count + (scores[at] > floor))
    return count


@inline
def _shrink(scores: np.ndarray, rows: np.ndarray, k: int) -> float:
    """Move the best k to the front, the earlier of equals first, and return a score that later ones must exceed."""
    low, high, better = -0x7F800001, 0x7F800000, 0
    while high - low > 1 and better < k:
        middle = (low + high) >> 1
        count = _count_above(scores, _ordered_float(middle))
        if count > k:
            low = middle
        else:
            high, better = middle, count
    floor, ties, kept = _ordered_float(high), k - better, np.uint64(0)
    for at in range(np.uint64(len(scores))):
        score = scores[at]
        tied = (score == floor) & (ties > 0)
        scores[kept], rows[kept] = score, rows[at]
        kept += np.uint64((score > floor) | tied)
        ties -= tied
    return floor


@kernel
def keep_best(
    tile: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    barred: np.ndarray,
    k: int,
    last: bool,
    floors: np.ndarray,
    counts: np.ndarray,
    scores: np.ndarray,
    best: np.ndarray,
) -> None:
    """Add a tile's scores to each query's `counts` of `scores` and `best`, skipping its sorted list of barred rows.

    The tile has a column for each of the rising `rows`, and a word's length of memory to spare after it.
    After the `last` tile no query has more than k.
    """
    width = len(rows)
    for query in range(len(tile)):
        mine, floor, count = tile[query], floors[query], counts[query]
        for row in barred[first_above(barred, offsets[query], offsets[query + 1], rows[0] - 1) : offsets[query + 1]]:
            if row > rows[-1]:
                break
            column = first_above(rows, 0, width, row) - 1
            if rows[column] == row:
                mine[column] = -np.inf
        for start in range(0, width + last * WORD, WORD):
            if count > (k if start >= width else scores.shape[1] - WORD):
                floor, count = _shrink(scores[query, :count], best[query], k), k
            found = above(mine, start, floor) if start < width else np.uint64(0)
            while found and start + lowest(found) < width:
                at, place = np.uint64(count), np.uint64(start + lowest(found))
                scores[query, at], best[query, at] = mine[place], rows[place]
                count, found = count + 1, found & (found - np.uint64(1))
        floors[query], counts[query] = floor, count
