"""The best k of a stream of score tiles."""

import numpy as np

from sage.kernels.jit import first_above, kernel

_RUN = 64


@kernel
def keep_best(
    tile: np.ndarray,
    rows: np.ndarray,
    offsets: np.ndarray,
    barred: np.ndarray,
    scores: np.ndarray,
    best: np.ndarray,
) -> None:
    """Merge a (queries, rows) tile into each query's min-heap, skipping its sorted list of barred rows."""
    size = scores.shape[1]
    for query in range(len(tile)):
        heap, held, floor = scores[query], best[query], scores[query, 0]
        for start in range(0, len(rows), _RUN):
            run, above = tile[query, start : start + _RUN], np.int32(0)
            for column in range(len(run)):  # a vectorised look, which nearly always finds nothing
                above |= np.int32(run[column] > floor)
            for column in range(len(run) if above else 0):
                score, row = run[column], rows[start + column]
                if not score > floor:
                    continue
                after = first_above(barred, offsets[query], offsets[query + 1], row)
                if after > offsets[query] and barred[after - 1] == row:
                    continue
                at = 0
                while 2 * at + 1 < size:
                    child = 2 * at + 1
                    child += child + 1 < size and heap[child + 1] < heap[child]
                    if heap[child] >= score:
                        break
                    heap[at], held[at] = heap[child], held[child]
                    at = child
                heap[at], held[at] = score, row
                floor = heap[0]
