"""Features as models read them."""

from dataclasses import dataclass

import numpy as np

from sage.core.ragged import spans


@dataclass(frozen=True)
class FeatureRows:
    """Each row has dense values and a weighted bag of tokens."""

    dense: np.ndarray
    offsets: np.ndarray
    tokens: np.ndarray
    weights: np.ndarray

    def __len__(self) -> int:
        return len(self.dense)

    def take(self, rows: np.ndarray) -> FeatureRows:
        offsets, at = spans(self.offsets[rows], self.offsets[rows + 1])
        return FeatureRows(self.dense.take(rows, axis=0), offsets, self.tokens[at], self.weights[at])

    @property
    def present(self) -> np.ndarray:
        """Which rows have any feature."""
        return (np.diff(self.offsets) > 0) | self.dense.any(axis=1)
