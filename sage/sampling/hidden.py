"""Pairs of nodes that samplers must not connect."""

import numpy as np

from sage.kernels.neighbours import hide_pairs


class Hidden:
    """Every edge between first[i] and second[i] is hidden: both directions, all copies, all relations."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self.first, self.second = first, second
        nodes = np.concatenate([first, second]).astype(np.int64)
        self.table = np.full((1 << (3 * len(nodes)).bit_length() if len(nodes) else 0, 2), -1, np.int64)
        if len(nodes):
            hide_pairs(nodes, np.roll(nodes, len(first)), self.table)

    def __reduce__(self) -> tuple[type, tuple[np.ndarray, np.ndarray]]:
        return Hidden, (self.first, self.second)


NOTHING_HIDDEN = Hidden(np.empty(0, np.int64), np.empty(0, np.int64))
