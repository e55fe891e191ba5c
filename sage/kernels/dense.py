"""A dense layer with its gather, bias and ReLU, a few rows at a time so that they stay in the cache.

Each thread calls a kernel once, and claims work from a shared `ticket` until none is left, so none waits for Python.
`lists` are (selves, offsets, indices, weights), as `gather_sum` takes them. With no offsets, rows are read as they lie.
With `bf16`, a `matrix` comes from `pair_rows`. Delete `__pycache__` after editing a kernel that these call.
"""

import numpy as np

from sage.kernels.jit import claim, inline, kernel
from sage.kernels.products import address, multiply_at, pair_columns, pair_rows
from sage.kernels.rows import gather_sum

_FORWARD_ROWS, _BACKWARD_ROWS = 48, 96


@kernel
def _room(rows: int, width: int) -> np.ndarray:
    """Starts on a cache line."""
    values = np.empty(rows * width + 16, np.float32)
    first = -np.int64(values.ctypes.data) % 64 // 4
    return values[first : first + rows * width].reshape(rows, width)


@inline
def _by_rows(left: np.ndarray, right: np.ndarray, start: tuple, out: np.ndarray, floor: float, bf16: bool) -> None:
    multiply_at((*address(left), 1), address(right), start, address(out), (*left.shape, out.shape[1]), floor, bf16)


@kernel
def forward(
    ticket: np.ndarray,
    table: np.ndarray,
    own: np.ndarray,
    lists: tuple,
    inputs: np.ndarray,
    matrix: np.ndarray,
    bias: np.ndarray,
    floor: float,
    bf16: bool,
    out: np.ndarray,
) -> None:
    """out = max(inputs @ matrix + bias, floor). Gathered inputs are kept only if `inputs` has rows."""
    (selves, offsets, indices, weights), width = lists, inputs.shape[1]
    gathered, pairs = _room(_FORWARD_ROWS, width), _room(_FORWARD_ROWS, (width + 1) // 2)
    while True:
        start = _FORWARD_ROWS * claim(ticket)
        if start >= len(out):
            return
        stop = min(start + _FORWARD_ROWS, len(out))
        piece = inputs[start:stop] if len(inputs) else gathered[: stop - start]
        if len(offsets):
            gather_sum(table, own, selves[start:stop], offsets[start : stop + 1], indices, weights, piece)
        piece = pair_columns(piece, pairs) if bf16 else piece
        _by_rows(piece, matrix, (np.int64(bias.ctypes.data), 0), out[start:stop], floor, bf16)


@inline
def _through_floor(
    gradient: np.ndarray, outputs: np.ndarray, floor: float, out: np.ndarray, for_bias: np.ndarray
) -> None:
    least = np.float32(floor)
    for row in range(len(gradient)):
        for column in range(len(for_bias)):
            value = gradient[row, column] * np.float32(outputs[row, column] > least)
            out[row, column] = value
            for_bias[column] += value


@kernel
def backward(
    ticket: np.ndarray,
    gradient: np.ndarray,
    lists: tuple,
    inputs: np.ndarray,
    outputs: np.ndarray,
    matrix: np.ndarray,
    floor: float,
    bf16: bool,
    for_inputs: np.ndarray,
    parts: np.ndarray,
) -> None:
    """`lists` gather the outputs' gradient from `gradient`. `for_inputs` becomes that times `matrix`.

    Each of the `parts` becomes the gradient of the transposed weight, above that of the bias, from an equal share of
    the rows. So the sums do not depend on which thread made them.
    """
    (selves, offsets, indices, weights), width, count = lists, inputs.shape[1], outputs.shape[1]
    gathered, masked, zeros = _room(_BACKWARD_ROWS, count), _room(_BACKWARD_ROWS, count), _room(1, max(width, count))
    left, right = _room(_BACKWARD_ROWS, (max(width, count) + 1) // 2), _room(_BACKWARD_ROWS, count)
    zeros[:], nothing = 0, (address(zeros)[0], 0)
    while True:
        part = claim(ticket)
        if part >= len(parts):
            return
        first, last, sums = len(inputs) * part // len(parts), len(inputs) * (part + 1) // len(parts), parts[part]
        sums[width] = 0
        for start in range(first, max(last, first + 1), _BACKWARD_ROWS):
            stop = min(start + _BACKWARD_ROWS, last)
            piece, incoming = masked[: stop - start], gathered[: stop - start] if len(offsets) else gradient[start:stop]
            if len(offsets):
                gather_sum(gradient, gradient, selves, offsets[start : stop + 1], indices, weights, incoming)
            _through_floor(incoming, outputs[start:stop], floor, piece, sums[width])
            x, y = (
                (pair_rows(inputs[start:stop], left), pair_rows(piece, right)) if bf16 else (inputs[start:stop], piece)
            )
            so_far = address(sums) if start > first else nothing
            multiply_at(
                (address(x)[0], 1, width), address(y), so_far, address(sums), (width, len(x), count), -np.inf, bf16
            )
            if for_inputs.shape[1]:
                piece = pair_columns(piece, left) if bf16 else piece
                _by_rows(piece, matrix, nothing, for_inputs[start:stop], -np.inf, bf16)
