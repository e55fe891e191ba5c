"""An open-loop HTTP client: requests fall due at Poisson times, and latency counts from when each was due."""

import asyncio
import gc
import re
import time
from typing import Any

import numpy as np
import uvloop


class _Connection(asyncio.Protocol):
    def __init__(self, load: "_Load") -> None:
        self.load, self.received, self.due = load, b"", 0.0

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def data_received(self, data: bytes) -> None:
        self.received += data
        head, ended, body = self.received.partition(b"\r\n\r\n")
        if ended and len(body) >= int(re.search(rb"content-length: (\d+)", head)[1]):
            self.load.latencies.append(time.perf_counter() - self.due)
            self.load.answered += head.startswith(b"HTTP/1.1 200") and body.count(b'"rank"') == 10
            self.load.versions.update(re.findall(rb"sage-version: (\d+)", head))
            self.received = b""
            self.load.idle.append(self)

    def connection_lost(self, error: Exception | None) -> None:
        if self in self.load.idle:
            self.load.idle.remove(self)


class _Load:
    def __init__(self, port: int) -> None:
        self.port, self.idle, self.latencies, self.answered, self.versions = port, [], [], 0, set()

    async def send(self, path: str, due: float) -> None:
        loop = asyncio.get_running_loop()
        free = (
            self.idle.pop()
            if self.idle
            else (await loop.create_connection(lambda: _Connection(self), "127.0.0.1", self.port))[1]
        )
        free.due = due
        free.transport.write(f"GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())

    async def run(self, paths: list[str], rate: float) -> None:
        dues = time.perf_counter() + np.random.default_rng(0).exponential(1 / rate, len(paths)).cumsum()
        sending = []
        for path, due in zip(paths, dues.tolist(), strict=True):
            while (early := due - time.perf_counter()) > 0:
                await asyncio.sleep(max(early, 0.001))
            sending.append(asyncio.create_task(self.send(path, due)))
        while len(self.latencies) < len(paths) and time.perf_counter() < dues[-1] + 30:
            await asyncio.sleep(0.01)


def offer(port: int, paths: list[str], rate: float) -> dict[str, Any]:
    """A request fails unless it gets status 200 and ten results."""
    load = _Load(port)
    gc.disable()
    uvloop.run(load.run(paths, rate))
    gc.enable()
    p50, p99 = (1000 * np.quantile(load.latencies, [0.5, 0.99])).tolist()
    return {
        "rate": rate,
        "requests": len(paths),
        "failed": len(paths) - load.answered,
        "p50": p50,
        "p99": p99,
        "versions": len(load.versions),
    }
