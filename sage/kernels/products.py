"""float32 matrix products on one thread, for operands that are in the cache.

BLAS and oneDNN first copy their operands into panels, and oneDNN compiles code for each shape. A piece of a layer is
too small to repay either, so these products read it where it lies, and add the bias and the ReLU as they store.
"""

import numpy as np

from sage.core.buffers import scratch
from sage.kernels.jit import inline, kernel
from sage.kernels.simd import TILE_COLUMNS, TILE_ROWS, tile

_ROWS, _DEPTH = 16 * TILE_ROWS, 256


@inline
def address(matrix: np.ndarray) -> tuple[int, int]:
    """Of a contiguous matrix, with its row stride."""
    return np.int64(matrix.ctypes.data), matrix.shape[1]


@kernel
def multiply_at(left: tuple, right: tuple, start: tuple, out: tuple, shape: tuple, floor: float, bf16: bool) -> None:
    """As `tile`, for any shape."""
    rows, depth, columns = shape
    for first in range(0, rows, _ROWS):
        for done in range(0, max(depth, 1), _DEPTH):
            sums, least = out if done else start, floor if done + _DEPTH >= depth else -np.inf
            for column in range(0, columns, TILE_COLUMNS):
                for row in range(first, min(first + _ROWS, rows), TILE_ROWS):
                    tile(
                        (left[0] + 4 * (row * left[1] + done * left[2]), left[1], left[2]),
                        (right[0] + 4 * (done * right[1] + column), right[1]),
                        (sums[0] + 4 * (row * sums[1] + column), sums[1]),
                        (out[0] + 4 * (row * out[1] + column), out[1]),
                        (min(rows - row, TILE_ROWS), min(depth - done, _DEPTH), min(columns - column, TILE_COLUMNS)),
                        np.float32(least),
                        bf16,
                    )


def _by_rows(matrix: np.ndarray) -> tuple[int, int]:
    assert matrix.dtype == np.float32
    assert matrix.strides[-1] == 4 or matrix.shape[-1] == 1 or not matrix.size
    return matrix.ctypes.data, matrix.strides[0] // 4 if matrix.ndim == 2 else 0


def multiply(
    left: np.ndarray, right: np.ndarray, out: np.ndarray, start: np.ndarray | None = None, floor: float = -np.inf
) -> np.ndarray:
    """out = max(start + left @ right, floor). `start` is one row, or a matrix such as `out` itself.

    `left` may have any strides. The others' rows must each be contiguous.
    """
    start = np.zeros(out.shape[1], np.float32) if start is None else start
    assert left.dtype == np.float32
    assert (left.shape, right.shape) == ((len(out), len(right)), (len(right), out.shape[1]))
    assert start.shape in (out.shape, out.shape[1:])
    strided = left.ctypes.data, left.strides[0] // 4, left.strides[1] // 4
    multiply_at(strided, _by_rows(right), _by_rows(start), _by_rows(out), (*left.shape, out.shape[1]), floor, False)
    return out


@kernel
def _transpose(matrix: np.ndarray, out: np.ndarray) -> None:
    for first in range(0, len(matrix), 16):  # a cache line of each of `out`'s rows at a time
        for column in range(np.uint64(matrix.shape[1])):
            for row in range(np.uint64(first), np.uint64(min(first + 16, len(matrix)))):
                out[column, row] = matrix[row, column]


def transposed(matrix: np.ndarray) -> np.ndarray:
    """A copy whose rows are contiguous."""
    _transpose(matrix, out := scratch(matrix.shape[::-1]))
    return out


@inline
def _bf16(bits: int) -> int:
    """A float32's high half, rounded to the nearest, or to even."""
    return np.uint32(np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16)


@kernel
def pair_rows(matrix: np.ndarray, room: np.ndarray) -> np.ndarray:
    """The matrix in bf16, with each two rows made one. The result lies in `room`."""
    (rows, width), bits = matrix.shape, matrix.view(np.uint32)
    out = room.reshape(-1)[: (rows + 1) // 2 * width].reshape((rows + 1) // 2, width)
    for row in range(len(out)):
        words, low, high = out[row].view(np.uint32), bits[2 * row], bits[min(2 * row + 1, rows - 1)]
        kept = np.uint32(0xFFFFFFFF if 2 * row + 1 < rows else 0xFFFF)
        for column in range(width):
            words[column] = (_bf16(low[column]) | _bf16(high[column]) << 16) & kept
    return out


@kernel
def pair_columns(matrix: np.ndarray, room: np.ndarray) -> np.ndarray:
    """As `pair_rows`, for each two columns."""
    (rows, width), bits = matrix.shape, matrix.view(np.uint32)
    out = room.reshape(-1)[: rows * ((width + 1) // 2)].reshape(rows, (width + 1) // 2)
    halves = out.view(np.uint16)
    for row in range(rows):
        halves[row, -1] = 0
        for column in range(width):
            halves[row, column] = _bf16(bits[row, column])
    return out
