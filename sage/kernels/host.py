"""The row kernels, spread over this machine's threads."""

from dataclasses import dataclass

import numpy as np

from sage.core.buffers import scratch
from sage.core.threads import parallel_ranges
from sage.kernels import rows as kernels

NO_WEIGHTS = np.empty(0, np.float32)
_VALUES_A_PIECE = 1 << 19


def piece_rows(rows: int, reads: int, width: int) -> int:
    """How many rows make a piece that is worth a thread."""
    return max(1, _VALUES_A_PIECE * rows // max(1, reads * width))


@dataclass(frozen=True)
class Gather:
    """Lists of table rows to sum by weight or, with no weights, to average. `selves` go before each sum."""

    offsets: np.ndarray
    indices: np.ndarray
    weights: np.ndarray | None = None
    selves: np.ndarray | None = None

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def arrays(self) -> tuple[np.ndarray, ...]:
        """As the kernels take them."""
        selves = self.indices[:0] if self.selves is None else self.selves
        return selves, self.offsets, self.indices, NO_WEIGHTS if self.weights is None else self.weights

    def into(self, out: np.ndarray, table: np.ndarray, start: int) -> np.ndarray:
        """Fill `out` with the results of the lists from `start` on."""
        assert table.dtype == out.dtype == np.float32
        assert out.shape[1] == table.shape[1] * (1 if self.selves is None else 2)
        selves, offsets, indices, weights = self.arrays()
        kernels.gather_sum(table, table, selves[start:], offsets[start : start + len(out) + 1], indices, weights, out)
        return out

    def reversed(self, table_rows: int) -> Gather:
        """The gather that takes this one's gradient back to its table."""
        count = len(self.indices) + (0 if self.selves is None else len(self))
        bounds = np.zeros(table_rows + 2, np.int64)
        readers, shares = np.empty(count, np.int32), np.empty(count, np.float32)
        kernels.reverse_lists(*self.arrays(), bounds, readers, shares)
        return Gather(bounds[:-1], readers, shares)


def gather(table: np.ndarray, lists: Gather) -> np.ndarray:
    table, out = table.astype(np.float32, copy=False), scratch((len(lists), table.shape[1]))
    rows = piece_rows(len(out), len(out) + len(lists.indices), table.shape[1])
    parallel_ranges(lambda start, stop: lists.into(out[start:stop], table, start), len(out), rows)
    return out


def gather_sum(
    table: np.ndarray, offsets: np.ndarray, indices: np.ndarray, weights: np.ndarray | None = None
) -> np.ndarray:
    return gather(table, Gather(offsets, indices, None if weights is None else weights.astype(np.float32, copy=False)))


def take_rows(table: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return gather(table, Gather(np.arange(len(rows) + 1), rows))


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
