"""Reused memory for large temporaries, whose page faults would otherwise dominate a step."""

import math
import sys
import threading
from typing import Any

import numpy as np

_SMALL_BYTES = 1 << 17
_LINE = 64
_lock = threading.Lock()
_blocks: list[np.ndarray] = []


def _is_free(position: int) -> bool:
    # Every view and tensor holds its block, so a block that only the pool names is free.
    return sys.getrefcount(_blocks[position]) == 2


def scratch(shape: tuple[int, ...], dtype: Any = np.float32) -> np.ndarray:
    """Like np.empty. The memory is reused once nothing refers to the array."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < _SMALL_BYTES:
        return np.empty(shape, dtype)
    with _lock:
        free = [position for position in range(len(_blocks)) if _is_free(position)]
        fitting = [position for position in free if size + _LINE <= _blocks[position].size <= 2 * size]
        if fitting:
            block = _blocks[min(fitting, key=lambda position: _blocks[position].size)]
        else:
            outgrown = [position for position in free if size // 2 < _blocks[position].size < size + _LINE]
            if outgrown:
                del _blocks[outgrown[0]]
            block = np.empty(size + size // 4, np.uint8)
            _blocks.append(block)
    start = -block.ctypes.data % _LINE
    return block[start : start + size].view(dtype).reshape(shape)


def release_scratch() -> None:
    with _lock:
        _blocks.clear()
