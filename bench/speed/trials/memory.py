"""Training's memory, with the part that the system cannot take back shown apart."""

import threading
import time
from dataclasses import replace
from importlib import import_module

import psutil

from bench.speed.measure import Turns
from bench.speed.workspace import Workspace


def step(work: Workspace, graph: str, side: str) -> Turns:
    process, most = psutil.Process(), 0

    def watch() -> None:
        nonlocal most
        while True:
            memory = process.memory_info()
            most = max(most, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.005)

    threading.Thread(target=watch, daemon=True).start()
    for sample in import_module(f"bench.speed.trials.{side}").step(work, graph, "large"):
        yield replace(sample, work=sample.work | {"peak MiB not mapped from files": most / 2**20})
