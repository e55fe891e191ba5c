"""Gathers, scatters and updates on the rows of float32 tables."""

import numpy as np

from sage.kernels.jit import kernel, prefetch, prefetch_row

_AHEAD = 8


@kernel
def gather_sum(
    table: np.ndarray,
    selves: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[r] = [table[selves[r]] | sum of weights[e] * table[indices[e]] over r's edges].

    With no selves the first half is left out. With no weights the sum is a mean.
    """
    width = table.shape[1]
    shift = width if len(selves) else 0
    last = len(indices) - 1
    for row in range(len(out)):
        if shift:
            prefetch_row(table, np.int64(selves[min(row + 2, len(out) - 1)]))
            own, target = table[selves[row]], out[row]
            for column in range(width):
                target[column] = own[column]
        total = out[row, shift:]
        for column in range(width):
            total[column] = 0
        share = np.float32(1 / max(offsets[row + 1] - offsets[row], 1))
        for edge in range(offsets[row], offsets[row + 1]):
            prefetch_row(table, np.int64(indices[min(edge + _AHEAD, last)]))
            weight = weights[edge] if len(weights) else share
            source = table[indices[edge]]
            for column in range(width):
                total[column] += weight * source[column]


@kernel
def scatter_sum(
    gradient: np.ndarray,
    selves: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    first: int,
    stop: int,
    touched: np.ndarray,
    out: np.ndarray,
) -> None:
    """The gradient of `gather_sum`, for the table rows from `first` to `stop`, which this thread owns.

    A row's first contribution overwrites it, which spares a pass that clears `out`.
    """
    width = out.shape[1]
    shift = width if len(selves) else 0
    for row in range(len(gradient)):
        share = np.float32(1 / max(offsets[row + 1] - offsets[row], 1))
        for edge in range(offsets[row] - (shift > 0), offsets[row + 1]):
            is_self = edge < offsets[row]
            node = np.int64(selves[row] if is_self else indices[edge])
            if edge + _AHEAD < len(indices) and first <= indices[edge + _AHEAD] < stop:
                prefetch_row(out, np.int64(indices[edge + _AHEAD]))
            if not first <= node < stop:
                continue
            weight = np.float32(1) if is_self else (weights[edge] if len(weights) else share)
            source, target = gradient[row, 0 if is_self else shift :], out[node]
            if touched[node]:
                for column in range(width):
                    target[column] += weight * source[column]
            else:
                touched[node] = True
                for column in range(width):
                    target[column] = weight * source[column]
    for node in range(first, stop):
        if not touched[node]:
            for column in range(width):
                out[node, column] = 0


@kernel
def gather_dot(left: np.ndarray, table: np.ndarray, offsets: np.ndarray, indices: np.ndarray, out: np.ndarray) -> None:
    """out[e] = left[r] . table[indices[e]] for each edge e of row r."""
    for row in range(len(left)):
        own = left[row]
        for edge in range(offsets[row], offsets[row + 1]):
            prefetch_row(table, np.int64(indices[min(edge + _AHEAD, len(indices) - 1)]))
            other, total = table[indices[edge]], np.float32(0)
            for column in range(len(own)):
                total += own[column] * other[column]
            out[edge] = total


@kernel
def gather_max(
    table: np.ndarray, offsets: np.ndarray, indices: np.ndarray, out: np.ndarray, winners: np.ndarray
) -> None:
    """Column maxima of each row's neighbours, and who holds them. No neighbours give 0 and -1."""
    for row in range(len(out)):
        best, winner = out[row], winners[row]
        floor = np.float32(-np.inf if offsets[row + 1] > offsets[row] else 0)
        for column in range(len(best)):
            best[column], winner[column] = floor, -1
        for edge in range(offsets[row], offsets[row + 1]):
            prefetch_row(table, np.int64(indices[min(edge + _AHEAD, len(indices) - 1)]))
            node = indices[edge]
            source = table[node]
            for column in range(len(best)):
                wins = source[column] > best[column]
                winner[column] = node if wins else winner[column]
                best[column] = source[column] if wins else best[column]


@kernel
def scatter_max(gradient: np.ndarray, winners: np.ndarray, first: int, stop: int, out: np.ndarray) -> None:
    """The gradient of `gather_max`, added to the columns from `first` to `stop`."""
    for row in range(len(gradient)):
        for column in range(first, stop):
            if winners[row, column] >= 0:
                out[winners[row, column], column] += gradient[row, column]


@kernel
def add_bias(values: np.ndarray, bias: np.ndarray, floor: float, out: np.ndarray) -> None:
    """A floor of 0 is a ReLU, and one of -inf is none."""
    least = np.float32(floor)
    for row in range(len(values)):
        for column in range(len(bias)):
            value = values[row, column] + bias[column]
            out[row, column] = least if value < least else value


@kernel
def through_floor(
    gradient: np.ndarray, outputs: np.ndarray, floor: float, out: np.ndarray, bias_gradient: np.ndarray
) -> None:
    """The gradient of `add_bias`."""
    least = np.float32(floor)
    for row in range(len(gradient)):
        for column in range(len(bias_gradient)):
            value = gradient[row, column] * np.float32(outputs[row, column] > least)
            out[row, column] = value
            bias_gradient[column] += value


@kernel
def unit_rows(values: np.ndarray, out: np.ndarray, scales: np.ndarray) -> None:
    """Scale each row to length 1. A zero row stays zero."""
    for row in range(len(out)):
        source, square = values[row], np.float32(0)
        for column in range(len(source)):
            square += source[column] * source[column]
        scales[row] = scale = np.float32(0 if square == 0 else 1 / np.sqrt(square))
        for column in range(len(source)):
            out[row, column] = scale * source[column]


@kernel
def through_unit(gradient: np.ndarray, units: np.ndarray, scales: np.ndarray, out: np.ndarray) -> None:
    """The gradient of `unit_rows`."""
    for row in range(len(out)):
        along, scale = np.float32(0), scales[row]
        for column in range(out.shape[1]):
            along += gradient[row, column] * units[row, column]
        for column in range(out.shape[1]):
            out[row, column] = scale * (gradient[row, column] - along * units[row, column])


@kernel
def adagrad_rows(table: np.ndarray, squares: np.ndarray, rows: np.ndarray, gradient: np.ndarray, rate: float) -> None:
    """Adagrad with one accumulator a row. `rows` has no repeats."""
    for row in range(len(rows)):
        prefetch_row(table, np.int64(rows[min(row + _AHEAD, len(rows) - 1)]))
        prefetch(squares, rows[min(row + _AHEAD, len(rows) - 1)])
        source, target, square = gradient[row], table[rows[row]], np.float32(0)
        for column in range(len(source)):
            square += source[column] * source[column]
        squares[rows[row]] += square
        step = np.float32(rate / np.sqrt(squares[rows[row]] + 1e-20))
        for column in range(len(source)):
            target[column] -= step * source[column]
