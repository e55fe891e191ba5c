"""Reused memory for large temporaries, whose page faults would otherwise dominate a step."""

import math
import sys
import threading
from bisect import bisect_right, insort
from operator import itemgetter
from typing import Any

import numpy as np

_SMALL_BYTES = 1 << 14
_LINE = 64
_lock = threading.Lock()
_blocks: list[tuple[int, int, np.ndarray]] = []  # in order: a size, where its first cache line starts, and the memory
_size = itemgetter(0)


def _reused(size: int) -> tuple[int, int, np.ndarray]:
    outgrown = None
    for position in range(bisect_right(_blocks, size // 2, key=_size), bisect_right(_blocks, 2 * size, key=_size)):
        # Every view and tensor holds its block, so a block that only the pool names is free.
        if sys.getrefcount(_blocks[position][2]) == 2:
            if _blocks[position][0] >= size:
                return _blocks[position]
            outgrown = position
    if outgrown is not None:
        del _blocks[outgrown]
    memory = np.empty((size := size + size // 4) + _LINE, np.uint8)
    insort(_blocks, block := (size, -memory.ctypes.data % _LINE, memory), key=_size)
    return block


def scratch(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Like np.empty. The memory is reused once nothing refers to the array."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _SMALL_BYTES:
        return np.empty(shape, dtype)
    with _lock:
        _, start, memory = _reused(size)
    return np.ndarray(shape, dtype, memory, start)


def release_scratch() -> None:
    with _lock:
        _blocks.clear()
