"""Lists of lists, held as offsets and values."""

from dataclasses import dataclass

import numpy as np


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    offsets = np.zeros(len(lengths) + 1, np.int64)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def owners_of(offsets: np.ndarray) -> np.ndarray:
    """For each value, the list that it belongs to."""
    return np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))


def spans(starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Offsets and values of the lists range(start, stop)."""
    lengths = stops - starts
    offsets = offsets_of(lengths)
    return offsets, np.repeat(starts - offsets[:-1], lengths) + np.arange(offsets[-1])


def kept_offsets(offsets: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """Offsets after dropping the values where `keep` is false."""
    return offsets_of(keep)[offsets]


def distinct(values: np.ndarray) -> np.ndarray:
    """np.unique by sorting, which for integers is several times as fast as its hash table."""
    ordered = np.sort(values)
    return ordered[np.diff(ordered, prepend=ordered[:1] - 1) != 0]


def is_in(values: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """np.isin, for a set that is sorted."""
    if not len(ordered):
        return np.zeros(values.shape, bool)
    return ordered[ordered[:-1].searchsorted(values)] == values


@dataclass(frozen=True)
class Ragged:
    offsets: np.ndarray
    values: np.ndarray

    @classmethod
    def empty(cls, lists: int) -> Ragged:
        return cls(np.zeros(lists + 1, np.int64), np.empty(0, np.int64))

    @classmethod
    def from_pairs(cls, owners: np.ndarray, values: np.ndarray, lists: int) -> Ragged:
        """Sorted lists without repeats. Values must not be negative."""
        width = int(values.max(initial=0)) + 1
        owners, values = np.divmod(distinct(owners.astype(np.int64) * width + values), width)
        return cls(offsets_of(np.bincount(owners, minlength=lists)), values)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        return self.values[self.offsets[row] : self.offsets[row + 1]]

    @property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @property
    def owners(self) -> np.ndarray:
        return owners_of(self.offsets)

    def take(self, rows: np.ndarray) -> Ragged:
        offsets, positions = spans(self.offsets[rows], self.offsets[rows + 1])
        return Ragged(offsets, self.values[positions])

    def filter(self, keep: np.ndarray) -> Ragged:
        return Ragged(kept_offsets(self.offsets, keep), self.values[keep])

    def contains(self, owners: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Whether each value is in its owner's list. Negative values are in none."""
        if not len(self.values):
            return np.zeros(np.broadcast(owners, values).shape, bool)
        width = int(max(self.values.max(), values.max(initial=0))) + 1
        held = np.sort(self.owners * width + self.values)
        return is_in(owners.astype(np.int64) * width + values, held) & (values >= 0)
