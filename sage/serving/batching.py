"""Requests that differ only in their ids are answered together. None waits for company: a batch is whatever
arrived while the last one of its kind was being answered."""

import asyncio
from collections.abc import Callable, Hashable
from concurrent.futures import Executor
from typing import Any

from fastapi.responses import JSONResponse

Answer = Callable[[list[Any]], list[Any]]  # for each question its result, or its exception
MOST_WAITING, _MOST_TOGETHER = 4096, 128


class Batcher:
    def __init__(self, threads: Executor, observe: Callable[[int], None]) -> None:
        self._threads, self._observe, self._waiting = threads, observe, 0
        self._queues: dict[Hashable, list[tuple[Any, asyncio.Future[Any]]]] = {}

    async def ask(self, kind: Hashable, question: Any, answer: Answer) -> Any:
        """Questions of one `kind` must have the same `answer`."""
        if self._waiting >= MOST_WAITING:
            return JSONResponse(
                {"detail": "Too many requests are waiting. Try again shortly."}, 503, {"Retry-After": "1"}
            )
        future = asyncio.get_running_loop().create_future()
        idle = kind not in self._queues
        self._queues.setdefault(kind, []).append((question, future))
        self._waiting += 1
        if idle:
            self._next(kind, answer)
        return await future

    def _next(self, kind: Hashable, answer: Answer) -> None:
        queue, loop = self._queues[kind], asyncio.get_running_loop()
        batch, queue[:] = queue[:_MOST_TOGETHER], queue[_MOST_TOGETHER:]
        if not batch:
            del self._queues[kind]
            return

        def deliver(results: list[Any]) -> None:
            self._waiting -= len(batch)
            self._next(kind, answer)
            for (_, future), result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_exception(result) if isinstance(result, Exception) else future.set_result(result)

        def work() -> None:
            try:
                results = answer([question for question, _ in batch])
            except Exception as error:
                results = [error] * len(batch)
            loop.call_soon_threadsafe(deliver, results)

        self._observe(len(batch))
        self._threads.submit(work)
