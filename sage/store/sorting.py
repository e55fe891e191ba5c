"""Canonical order for edges, built on NumPy's vectorised sort of packed 64-bit words."""

from collections.abc import Iterator

import numpy as np

from sage.core.buffers import scratch
from sage.core.memory import large

MOST_SORTED = 1 << 21


def _unsigned(key: np.ndarray) -> np.ndarray:
    """Small unsigned integers in the key's order."""
    if key.dtype.kind == "f":
        if np.abs(key).max() < 2**62 and np.array_equal(key, whole := key.astype(np.int64)):
            key = whole
        else:
            bits = (key + 0.0).view(f"i{key.itemsize}").astype(np.int64)
            key = bits ^ ((bits >> 63) & np.iinfo(f"i{key.itemsize}").max)
    return key.astype(np.uint64) - np.int64(key.min()).astype(np.uint64)


def lexical_order(keys: list[np.ndarray]) -> np.ndarray:
    """The stable order by the first key, then the second, and so on: np.lexsort, several times as fast."""
    count = len(keys[0])
    rows = np.arange(count, dtype=np.uint64)
    if not count:
        return rows.view(np.int64)
    row_bits = max(count - 1, 1).bit_length()
    words, used = [np.zeros(count, np.uint64)], row_bits
    for key in map(_unsigned, reversed(keys)):
        bits = int(key.max()).bit_length()
        while bits:
            if used == 64:
                words.append(np.zeros(count, np.uint64))
                used = row_bits
            taken = min(bits, 64 - used)
            words[-1] |= key << np.uint64(used)
            bits, used = bits - taken, used + taken
            key = key >> np.uint64(taken) if bits else key
    order = None
    for word in words:
        word = word if order is None else word[order]
        word |= rows
        word.sort()
        word &= np.uint64((1 << row_bits) - 1)
        order = word.view(np.int64) if order is None else order[word.view(np.int64)]
    assert order is not None
    return order


def edge_order(owners: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
    """By owner, time and neighbour. The other columns break ties, so input order leaves no trace."""
    names = sorted(columns, key=["times", "indices", "relations", "weights", "feature_rows"].index)
    return lexical_order([owners, *(columns[name] for name in names)])


def repeats_in(owners: np.ndarray, columns: dict[str, np.ndarray]) -> np.ndarray:
    """The sorted edges that have the ends, time and relation of the one before."""
    at = np.flatnonzero(columns["indices"][1:] == columns["indices"][:-1])
    for values in (owners, *(columns[name] for name in ("times", "relations") if name in columns)):
        at = at[values[at] == values[at + 1]]
    return at + 1


def sort_edges(owners: np.ndarray, columns: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    if list(columns) == ["indices"] and owners.dtype == columns["indices"].dtype == np.int32:
        words = np.left_shift(owners, 32, out=scratch(owners.shape, np.int64), dtype=np.int64)
        words |= columns["indices"]
        words.sort()
        indices = words.astype(np.int32)
        words >>= 32
        return words.astype(np.int32), {"indices": indices}
    order = edge_order(owners, columns)
    return owners[order], {name: values[order] for name, values in columns.items()}


def grouped(groups: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows in the order of their groups, which are below `count`, and where each group starts."""
    from sage.kernels.ids import group_bounds, in_groups

    order, bounds = large(len(groups), np.int64), group_bounds(groups, count)
    in_groups(None, groups, bounds.copy(), order)
    return order, bounds


def sorted_pieces(
    owners: np.ndarray, columns: dict[str, np.ndarray]
) -> Iterator[tuple[np.ndarray, dict[str, np.ndarray]]]:
    """As `sort_edges`, but many edges, such as a hub's, are first divided into ranges that are sorted in turn."""
    from sage.kernels.ids import find_buckets

    if len(owners) <= MOST_SORTED:
        yield sort_edges(owners, columns)
        return
    count, times = 2 * len(owners) // MOST_SORTED, columns.get("times", np.empty(0))
    sample = np.linspace(0, len(owners) - 1, 256 * count).astype(np.int64)
    sample = sample[lexical_order([key[sample] for key in (owners, times, columns["indices"]) if len(key)])]
    buckets = large(len(owners), np.uint16)
    find_buckets(owners, times, columns["indices"], sample[256::256].copy(), buckets)
    order, bounds = grouped(buckets, count)
    for rows in np.split(order, bounds[1:-1]):
        yield sort_edges(owners[rows], {name: values[rows] for name, values in columns.items()})
