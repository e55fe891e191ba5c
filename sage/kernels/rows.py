"""Gathers, scatters and updates on the rows of float32 tables."""

import numpy as np

from sage.kernels.jit import kernel, prefetch, prefetch_row
from sage.kernels.simd import SUM_COLUMNS, sum_rows

_AHEAD = 8


@kernel
def gather_sum(
    table: np.ndarray,
    own: np.ndarray,
    selves: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """out[r] = [own[selves[r]] | sum of weights[e] * table[indices[e]] over r's edges].

    With no selves the first part is left out. With no weights the sum is a mean.
    """
    width, own_width, one = table.shape[1], out.shape[1] - table.shape[1], np.float32(1)
    # Reshaping refuses to compile for arrays that are not contiguous.
    source, own_source = np.int64(table.reshape(-1).ctypes.data), np.int64(own.reshape(-1).ctypes.data)
    first = np.int64(out.reshape(-1).ctypes.data)
    for row in range(len(out)):
        edges, target = (offsets[row], offsets[row + 1]), first + 4 * row * out.shape[1]
        share = np.float32(1 / max(edges[1] - edges[0], 1))
        for column in range(0, own_width, SUM_COLUMNS):
            place = (target + 4 * column, min(own_width - column, SUM_COLUMNS))
            sum_rows((own_source + 4 * column, own_width), selves, weights[:0], (row, row + 1), one, place)
        for column in range(0, width, SUM_COLUMNS):
            place = (target + 4 * (own_width + column), min(width - column, SUM_COLUMNS))
            sum_rows((source + 4 * column, width), indices, weights, edges, share, place)


@kernel
def reverse_lists(
    selves: np.ndarray,
    offsets: np.ndarray,
    indices: np.ndarray,
    weights: np.ndarray,
    bounds: np.ndarray,
    readers: np.ndarray,
    shares: np.ndarray,
) -> None:
    """For each table row, the outputs of `gather_sum` that read it, and by how much: a counting sort.

    With selves, output r's halves count as 2r and 2r + 1. `bounds` starts as zeros, two more than the table's rows.
    """
    for node in selves:
        bounds[node + 2] += 1
    for edge in range(offsets[0], offsets[-1]):
        bounds[indices[edge] + 2] += 1
    for node in range(2, len(bounds)):
        bounds[node] += bounds[node - 1]
    for row in range(len(offsets) - 1):
        share = np.float32(1 / max(offsets[row + 1] - offsets[row], 1))
        if len(selves):
            at = bounds[selves[row] + 1]
            readers[at], shares[at], bounds[selves[row] + 1] = 2 * row, 1, at + 1
        for edge in range(offsets[row], offsets[row + 1]):
            at = bounds[indices[edge] + 1]
            readers[at], bounds[indices[edge] + 1] = 2 * row + 1 if len(selves) else row, at + 1
            shares[at] = weights[edge] if len(weights) else share


@kernel
def shares_of(offsets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Weights scaled to sum to 1 in each list."""
    out = np.empty(len(weights), np.float32)
    for row in range(len(offsets) - 1):
        total = np.float32(0)
        for edge in range(offsets[row], offsets[row + 1]):
            total += weights[edge]
        for edge in range(offsets[row], offsets[row + 1]):
            out[edge] = weights[edge] / max(total, np.float32(1e-30))
    return out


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
def totals(values: np.ndarray) -> np.ndarray:
    """The sum of the rows, followed by how many are not zero."""
    out = np.zeros(values.shape[1] + 1, np.float32)
    for row in range(len(values)):
        filled = False
        for column in range(values.shape[1]):
            out[column] += values[row, column]
            filled |= values[row, column] != 0
        out[-1] += filled
    return out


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
def adagrad_rows(
    table: np.ndarray, squares: np.ndarray, rows: np.ndarray, gradient: np.ndarray, rate: float, decay: np.float32
) -> None:
    """Adagrad with one accumulator a row. `rows` has no repeats."""
    for row in range(len(rows)):
        prefetch_row(table, np.int64(rows[min(row + _AHEAD, len(rows) - 1)]))
        prefetch(squares, rows[min(row + _AHEAD, len(rows) - 1)])
        source, target, square = gradient[row], table[rows[row]], np.float32(0)
        for column in range(len(source)):
            slope = source[column] + decay * target[column]
            square += slope * slope
        squares[rows[row]] += square
        step = np.float32(rate / np.sqrt(squares[rows[row]] + 1e-20))
        for column in range(len(source)):
            target[column] -= step * (source[column] + decay * target[column])
