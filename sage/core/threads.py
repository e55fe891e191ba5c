"""One setting shares the cores between Sage's kernels, BLAS, torch and FAISS."""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from itertools import count
from typing import Any

_limit: int | None = None
_local = threading.local()


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count() -> int:
    """Threads this caller may use: one inside a parallel region."""
    return 1 if getattr(_local, "nested", False) else _limit or available_cores()


@contextmanager
def using_threads(threads: int | None) -> Iterator[None]:
    global _limit
    previous, _limit = _limit, threads or _limit
    torch = sys.modules.get("torch")
    torch_threads = torch.get_num_threads() if torch else 0
    if torch:
        torch.set_num_threads(thread_count())
    try:
        with serial_blas():
            yield
    finally:
        _limit = previous
        if torch:
            torch.set_num_threads(torch_threads)


@cache
def _blas() -> Any:
    import numpy  # noqa: F401  # the controller sees only libraries that are loaded
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


def serial_blas() -> AbstractContextManager[Any]:
    """Sage splits matrix products over its own threads, so that no second pool spins beside them."""
    return _blas().limit(limits=1)


def enter_worker() -> None:
    _local.nested = True
    # OpenMP's thread count belongs to each thread, and a worker that kept the default would start a team of its own.
    if getattr(torch := sys.modules.get("torch"), "get_num_threads", lambda: 1)() > 1:
        torch.set_num_threads(1)  # type: ignore[union-attr]


@cache
def _pool(process: int) -> ThreadPoolExecutor:  # keyed by process: threads do not survive a fork
    return ThreadPoolExecutor(max(available_cores(), 8), "sage")


def parallel_map[Item, Result](function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Results in order. The caller works too, and threads take items as they come free."""
    work = list(items)
    helpers = min(thread_count(), len(work)) - 1
    if helpers <= 0:
        return [function(item) for item in work]
    results: list[Any] = [None] * len(work)
    tickets = count()
    failures: dict[int, BaseException] = {}

    def drain() -> None:
        while not failures and (ticket := next(tickets)) < len(work):
            try:
                results[ticket] = function(work[ticket])
            except BaseException as error:
                failures[ticket] = error

    def help_out() -> None:
        enter_worker()  # each time, since torch may have been loaded after the thread started
        drain()

    futures = [_pool(os.getpid()).submit(help_out) for _ in range(helpers)]
    _local.nested = True
    drain()
    _local.nested = False
    for future in futures:
        if not future.cancel():
            future.result()
    if failures:
        raise failures[min(failures)]
    return results


def ranges(total: int, size: int) -> list[tuple[int, int]]:
    return [(start, min(start + size, total)) for start in range(0, total, size)]


def parallel_ranges[Result](function: Callable[[int, int], Result], total: int, size: int) -> list[Result]:
    """Call function(start, stop) on pieces whose bounds do not depend on the thread count."""
    return parallel_map(lambda bounds: function(*bounds), ranges(total, size))


def prefetched[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], ahead: int = 1
) -> Iterator[Result]:
    """Map in order, with `ahead` results being made in the background."""
    with ThreadPoolExecutor(ahead, "sage-prefetch", initializer=enter_worker) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
