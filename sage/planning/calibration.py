"""How fast one of this machine's cores is at the things that a run spends its time on."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sage.core.threads import using_threads


@dataclass(frozen=True)
class Speeds:
    """In a second: operations of products, bytes of rows gathered at random, keys sorted and bytes written."""

    products: float
    gathers: float
    sorts: float
    writes: float


def _rate(amount: float, work: Callable[[], object]) -> float:
    seconds = []
    for _ in range(4):
        started = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - started)
    return amount / min(seconds)


def calibrate() -> Speeds:
    import torch

    from sage.kernels.host import gather_sum
    from sage.nn.compute import matmul

    random, square = np.random.default_rng(0), torch.ones(1024, 1024)
    table, rows = np.ones((1 << 20, 64), np.float32), random.integers(1 << 20, size=1 << 20, dtype=np.int32)
    lists, keys = np.arange(0, len(rows) + 1, 64), random.integers(1 << 62, size=1 << 20)
    with using_threads(1), tempfile.TemporaryDirectory() as folder:
        return Speeds(
            products=_rate(2 * 1024**3, lambda: matmul(square, square)),
            gathers=_rate(table.nbytes, lambda: gather_sum(table, lists, rows)),
            sorts=_rate(len(keys), lambda: np.sort(keys)),
            writes=_rate(
                table.nbytes / 4, lambda: Path(folder, str(random.random())).write_bytes(table[: 1 << 18].data)
            ),
        )
