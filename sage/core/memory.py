"""The memory budget. An array that would take much of it is mapped from a temporary file instead."""

import math
import mmap
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import IO, Any

import numpy as np

from sage.core.errors import StoreError

_limit: int | None = None
_folder: Path | None = None


@cache
def machine_memory() -> int:
    """A container's limit, if there is one."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    for limit in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            total = min(total, int(Path("/sys/fs/cgroup", limit).read_text()))
    return total


def budget() -> int:
    return _limit or machine_memory() // 2


@contextmanager
def using_memory(limit: int | None, folder: Path) -> Iterator[None]:
    """`folder` takes the temporary files, since the system's own may be held in memory."""
    global _limit, _folder
    previous, _limit, _folder = (_limit, _folder), limit, folder
    try:
        yield
    finally:
        _limit, _folder = previous


def readable_size(size: float) -> str:
    power = min(5, int(math.log2(max(size, 1024)) // 10))
    return f"{size / 1024**power:,.1f} {' KMGTP'[power]}iB"


def require_space(folder: Path, size: float, purpose: str) -> None:
    folder = next(path for path in (folder, *folder.parents) if path.exists())
    if size > (free := shutil.disk_usage(folder).free):
        raise StoreError(
            f"{purpose} needs {readable_size(size)} of disk in {folder}, which has {readable_size(free)} free. "
            "Make room, or move the output or SAGE_CACHE, and run the job again. The published model is untouched."
        )


def reserve(file: IO[bytes], size: int) -> None:
    """Claim the blocks now: writing to a mapped hole on a full disk kills the process."""
    if hasattr(os, "posix_fallocate"):
        os.posix_fallocate(file.fileno(), 0, size)


def large(shape: int | tuple[int, ...], dtype: Any, share: float = 1 / 32) -> np.ndarray:
    """Zeros, which the system can page out if they are more than this share of the budget."""
    size = math.prod(np.atleast_1d(shape).tolist()) * np.dtype(dtype).itemsize
    if size <= share * budget():
        return np.zeros(shape, dtype)
    if _folder:
        _folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=_folder) as file:
        reserve(file, size)
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


def prefer_huge_pages(*arrays: np.ndarray) -> None:
    """For mapped files that fit in memory and are read all over: fewer, larger reads, and fewer TLB misses."""
    for values in arrays if sum(it.nbytes for it in arrays) < budget() // 2 else ():
        owner: Any = values
        while isinstance(owner, np.ndarray):
            owner = owner.base
        with suppress(AttributeError, OSError):  # not a mapping, or not Linux
            owner.madvise(mmap.MADV_HUGEPAGE)


class Growing:
    """An array that values are appended to."""

    def __init__(self, dtype: type) -> None:
        self._array: np.ndarray = np.empty(1024, dtype)
        self.size = 0

    @property
    def values(self) -> np.ndarray:
        return self._array[: self.size]

    def extend(self, values: np.ndarray) -> None:
        if self.size + len(values) > len(self._array):
            grown = large(2 * (self.size + len(values)), self._array.dtype)
            grown[: self.size] = self.values
            self._array = grown
        self._array[self.size : self.size + len(values)] = values
        self.size += len(values)
