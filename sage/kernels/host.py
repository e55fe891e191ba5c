"""The row kernels, spread over this machine's threads."""

import numpy as np

from sage.core.buffers import scratch
from sage.core.threads import parallel_ranges, thread_count
from sage.kernels import rows as kernels

NO_WEIGHTS = np.empty(0, np.float32)
_VALUES_A_PIECE = 1 << 19


def piece_rows(rows: int, reads: int, width: int) -> int:
    """How many rows make a piece that is worth a thread."""
    return max(1, _VALUES_A_PIECE * rows // max(1, reads * width))


def gather_sum(
    table: np.ndarray, offsets: np.ndarray, indices: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    """Each list's weighted sum of table rows, or with no weights their mean."""
    out = scratch((len(offsets) - 1, table.shape[1]))
    weights = NO_WEIGHTS if weights is None else weights.astype(np.float32, copy=False)

    def fill(start: int, stop: int) -> None:
        kernels.gather_sum(table, indices[:0], offsets[start : stop + 1], indices, weights, out[start:stop])

    parallel_ranges(fill, len(out), piece_rows(len(out), len(indices), table.shape[1]))
    return out


def take_rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return gather_sum(table, np.arange(len(rows) + 1), rows)


def scatter_sum(
    gradient: np.ndarray,
    selves: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    shape: tuple[int, ...],
) -> np.ndarray:
    """The gradient of a gather from a table of this shape."""
    out, rows = scratch(shape), shape[0]
    touched = np.zeros(rows, bool)

    def fill(first: int, stop: int) -> None:
        kernels.scatter_sum(gradient, selves, offsets, indices, weights, first, stop, touched, out)

    # Every piece reads all the edges, so there are no more pieces than threads.
    pieces = min(thread_count(), 1 + len(indices) * out.shape[1] // _VALUES_A_PIECE)
    parallel_ranges(fill, rows, max(1, -(-rows // pieces)))
    return out


def gather_dot(left: np.ndarray, table: np.ndarray, offsets: np.ndarray, indices: np.ndarray) -> np.ndarray:
    out = np.empty(len(indices), np.float32)

    def fill(start: int, stop: int) -> None:
        kernels.gather_dot(left[start:stop], table, offsets[start : stop + 1], indices, out)

    parallel_ranges(fill, len(left), piece_rows(len(left), len(indices), table.shape[1]))
    return out


def unit_rows(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of length 1, and what each was scaled by."""
    out, scales = scratch(values.shape), np.empty(len(values), np.float32)

    def fill(start: int, stop: int) -> None:
        kernels.unit_rows(values[start:stop], out[start:stop], scales[start:stop])

    parallel_ranges(fill, len(values), piece_rows(1, 1, values.shape[1]))
    return out, scales


def unit(values: np.ndarray) -> np.ndarray:
    return unit_rows(np.ascontiguousarray(values, np.float32))[0]
