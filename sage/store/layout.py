"""Where nodes lie.

A node's stored *index* is `row * PARTITIONS + partition`: its partition is the top bits of its stable
key, and its row there never changes. Its *position* is dense, runs through all types, and exists only
in the cache.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from sage.core.hosts import Host
from sage.core.memory import large
from sage.core.ragged import offsets_of

PARTITION_BITS = 10
PARTITIONS = 1 << PARTITION_BITS
Run = tuple[int, int]  # of partitions
WHOLE = (0, PARTITIONS)


def partitions_of(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(64 - PARTITION_BITS)).astype(np.uint16)


def stored_indices(sizes: np.ndarray, first: int = 0) -> np.ndarray:
    """Of every node in partitions of these sizes, from partition `first` on."""
    rows = np.arange(sizes.sum()) - np.repeat(offsets_of(sizes)[:-1], sizes)
    return rows * PARTITIONS + np.repeat((first + np.arange(len(sizes))) % PARTITIONS, sizes)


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
        indices = large(len(self), np.int32 if counts.max() * PARTITIONS < 2**31 else np.int64)
        for first in range(0, len(counts), 16):
            indices[self.starts[first] : self.starts[first + 16]] = stored_indices(counts[first : first + 16], first)
        return indices

    def positions(self, indices: np.ndarray, type_numbers: np.ndarray | int) -> np.ndarray:
        return self.starts[type_numbers * PARTITIONS + (indices & (PARTITIONS - 1))] + (indices >> PARTITION_BITS)


def partition_runs(files: int) -> list[Run]:
    """Divide the partitions among so many files, or hosts."""
    files = max(1, min(files, PARTITIONS))
    return [(PARTITIONS * number // files, PARTITIONS * (number + 1) // files) for number in range(files)]


def overlap(first: Run | list[int], second: Run) -> Run | None:
    start, stop = max(first[0], second[0]), min(first[1], second[1])
    return (start, stop) if start < stop else None


def file_runs(files: int, hosts: int) -> list[Run]:
    """At least so many files, none of which two hosts share."""
    return partition_runs(-(-max(files, 1) // hosts) * hosts)


def own_runs(runs: list[Run], host: Host) -> list[Run]:
    first, stop = partition_runs(host.count)[host.number]
    return [run for run in runs if first <= run[0] < stop]
