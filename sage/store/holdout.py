"""Which edges a split holds out. It is worked out from the edges, so the store does not depend on it."""

from dataclasses import dataclass

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.seeds import derive, pair_keys, uniform

TRAIN, VALID, TEST = range(3)
# The last part that each view of the graph includes.
VIEWS = {"train": TRAIN, "valid": VALID, "all": TEST}


def random_parts(keys: np.ndarray, valid: float, test: float, seed: int) -> np.ndarray:
    draws = uniform(keys, derive(seed, "split"))
    return (draws >= 1 - valid - test).astype(np.int8) + (draws >= 1 - test)


@dataclass(frozen=True)
class RandomHoldout:
    """A pair is held out whole: both directions, its copies, and the same pair in every relation."""

    valid: float
    test: float
    seed: int
    ends: tuple[range, range]

    def parts(self, lists: Adjacency, owners: np.ndarray, keys: np.ndarray) -> np.ndarray:
        first, second = self.ends
        joins = _within(owners, first) & _within(lists.indices, second)
        joins |= _within(owners, second) & _within(lists.indices, first)
        return joins * random_parts(pair_keys(keys[owners], keys[lists.indices]), self.valid, self.test, self.seed)


@dataclass(frozen=True)
class TimeHoldout:
    """One pair of cutoffs for all relations. An untimed edge goes with the predicted pair that it repeats."""

    cutoffs: np.ndarray
    held_pairs: tuple[np.ndarray, ...] = ()  # sorted

    def parts(self, lists: Adjacency, owners: np.ndarray, keys: np.ndarray) -> np.ndarray:
        assert lists.times is not None
        parts = (lists.times > self.cutoffs[0]).astype(np.int8) + (lists.times > self.cutoffs[1])
        if self.held_pairs:
            untimed = np.flatnonzero(np.isneginf(lists.times))
            pairs = pair_keys(keys[owners[untimed]], keys[lists.indices[untimed]])
            for part, held in enumerate(self.held_pairs, VALID):
                if len(held):
                    parts[untimed[held[np.searchsorted(held[:-1], pairs)] == pairs]] = part
        return parts


Holdout = RandomHoldout | TimeHoldout


def _within(positions: np.ndarray, nodes: range) -> np.ndarray:
    return (positions >= nodes.start) & (positions < nodes.stop)
