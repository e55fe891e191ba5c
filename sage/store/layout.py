"""Where nodes lie.

A node's stored *index* is `row * PARTITIONS + partition`: its partition is the top bits of its stable
key, and its row there never changes. Its *position* is dense, runs through all types, and exists only
in the cache.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sage.core.ragged import offsets_of

PARTITION_BITS = 10
PARTITIONS = 1 << PARTITION_BITS


def partition_sizes(keys: np.ndarray) -> list[int]:
    partitions = (keys >> np.uint64(64 - PARTITION_BITS)).astype(np.intp)
    return list(map(int, np.bincount(partitions, minlength=PARTITIONS)))


@dataclass(frozen=True)
class Layout:
    """`sizes` gives the nodes in each partition, by node type."""

    sizes: dict[str, list[int]]

    @cached_property
    def starts(self) -> np.ndarray:
        """The first position of partition p of the t-th type is starts[t * PARTITIONS + p]."""
        return offsets_of(np.concatenate(list(self.sizes.values())))

    @cached_property
    def ranges(self) -> dict[str, range]:
        bounds = self.starts[::PARTITIONS].tolist()
        return {name: range(bounds[number], bounds[number + 1]) for number, name in enumerate(self.sizes)}

    def __len__(self) -> int:
        return int(self.starts[-1])

    def type_number(self, node_type: str) -> int:
        return list(self.sizes).index(node_type)

    def span(self, node_type: str, first: int, stop: int) -> range:
        """The positions of a run of partitions."""
        base = self.type_number(node_type) * PARTITIONS
        return range(int(self.starts[base + first]), int(self.starts[base + stop]))

    def indices(self) -> np.ndarray:
        """The stored index at each position."""
        counts = np.diff(self.starts)
        rows = np.arange(len(self)) - np.repeat(self.starts[:-1], counts)
        indices = rows * PARTITIONS + np.repeat(np.arange(len(counts)) % PARTITIONS, counts)
        return indices.astype(np.int32 if counts.max() * PARTITIONS < 2**31 else np.int64)

    def positions(self, indices: np.ndarray, type_numbers: np.ndarray | int) -> np.ndarray:
        return self.starts[type_numbers * PARTITIONS + (indices & (PARTITIONS - 1))] + (indices >> PARTITION_BITS)


def partition_runs(files: int) -> list[tuple[int, int]]:
    """Divide the partitions among so many files."""
    files = max(1, min(files, PARTITIONS))
    return [(PARTITIONS * number // files, PARTITIONS * (number + 1) // files) for number in range(files)]
