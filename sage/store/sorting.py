"""Canonical order for edges, built on NumPy's vectorised sort of packed 64-bit words."""

import numpy as np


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


def sort_edges(owners: np.ndarray, columns: dict[str, np.ndarray]) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Order by owner, time and neighbour. The other columns break ties, so input order leaves no trace."""
    if list(columns) == ["indices"] and owners.dtype == columns["indices"].dtype == np.int32:
        halves = np.stack([columns["indices"], owners], axis=1)  # little-endian: the owner is the high half
        halves.reshape(-1).view(np.uint64).sort()
        return halves[:, 1].copy(), {"indices": halves[:, 0].copy()}
    names = sorted(columns, key=["times", "indices", "relations", "weights", "feature_rows"].index)
    order = lexical_order([owners, *(columns[name] for name in names)])
    return owners[order], {name: values[order] for name, values in columns.items()}
