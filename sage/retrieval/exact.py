"""Exact search by inner product, in tiles that stay in the CPU's cache."""

import numpy as np

from sage.core.buffers import scratch
from sage.core.ragged import Ragged
from sage.core.threads import parallel_ranges, serial_blas, thread_count

NOTHING = -1
_QUERIES, _CELLS = 512, 1 << 19


def in_rank_order(rows: np.ndarray, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each query's results best first, ties by row; NOTHING, scored -inf, comes last."""
    bits = (scores + np.float32(0)).view(np.int32).astype(np.int64)
    order = np.argsort((~(bits ^ ((bits >> 31) & 0x7FFFFFFF)) << 32) + (rows & 0xFFFFFFFF), axis=1)
    return np.take_along_axis(rows, order, 1), np.take_along_axis(scores, order, 1)


def exact_search(
    vectors: np.ndarray, queries: np.ndarray, k: int, barred: Ragged, allowed: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and scores, (queries, k). `barred` has a sorted list for each query; `allowed` lists rows in order."""
    from sage.kernels.topk import WORD, keep_best, room_for

    best, scores = np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32)
    count = len(vectors) if allowed is None else len(allowed)

    def search(start: int, stop: int) -> None:
        part, size = slice(start, stop), stop - start
        width, offsets = min(_CELLS // size, 1 << 15), barred.offsets[start : stop + 1]
        memory = scratch((size * width + WORD,))
        floors, counts = np.full(size, -np.inf, np.float32), np.zeros(size, int)
        values, found = scratch((size, room_for(k))), scratch((size, room_for(k)), np.int64)
        for first in range(0, count, width):
            rows = np.arange(first, min(first + width, count)) if allowed is None else allowed[first : first + width]
            block = vectors[first : first + width] if allowed is None else vectors[rows]
            tile = np.matmul(queries[part], block.T, out=memory[: size * len(rows)].reshape(-1, len(rows)))
            keep_best(tile, rows, offsets, barred.values, k, first + width >= count, floors, counts, values, found)
        filled = np.arange(k) < counts[:, None]
        kept = np.where(filled, found[:, :k], NOTHING), np.where(filled, values[:, :k], np.float32(-np.inf))
        best[part], scores[part] = in_rank_order(*kept)

    with serial_blas():
        parallel_ranges(search, len(queries), max(16, min(_QUERIES, -(-len(queries) // thread_count()))))
    return best, scores
