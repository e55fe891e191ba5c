"""`sage serve` under load, for uniformly drawn ids."""

import re
import shutil
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import sage
from bench.live.client import offer
from bench.live.model import linked_copy
from bench.live.updates import new_edges
from bench.scale.one_machine import SAGE

SWITCHES = 10


@contextmanager
def _served(output: Path) -> Iterator[int]:
    with subprocess.Popen([*SAGE, "serve", output, "--port=0"], stderr=subprocess.PIPE, text=True) as process:
        try:
            yield int(re.search(r":(\d+)/", process.stderr.readline())[1])
        finally:
            process.terminate()


def _paths(output: Path, kind: str, count: int) -> list[str]:
    graph, random = sage.load(output).published.graph, np.random.default_rng()
    users, items = (np.asarray(graph.ids(name)) for name in ("user", "item"))
    if kind == "history":
        return ["/recommend?" + "&".join(f"history={it}" for it in own) for own in random.choice(items, (count, 5))]
    return (
        [f"/similar?id={it}" for it in random.choice(items, count)]
        if kind == "similar"
        else [f"/recommend?for={it}" for it in random.choice(users, count)]
    )


def _held(output: Path, port: int, kind: str, rate: int, seconds: int) -> dict[str, Any]:
    offer(port, _paths(output, kind, rate), rate / 2)  # pages of the index that were never read
    return offer(port, _paths(output, kind, rate * seconds), rate)


def server(trained: Path, folder: Path, scale: float) -> dict[str, Any]:
    rows = {
        "similar": ("similar", 1000, 15),
        "similar, faster": ("similar", 1500, 5),
        "re-ranked": ("for", 100, 10),
        "history": ("history", 100, 10),
    }
    with _served(trained) as port:
        figures = {name: _held(trained, port, *rule) for name, rule in rows.items()}
    with _served(folder / "updated") as port:
        return figures | {"similar, after 100 updates": _held(trained, port, "similar", 1000, 8)}


def switches(trained: Path, folder: Path, scale: float) -> dict[str, Any]:
    """The updates run on the same cores."""
    output = linked_copy(trained, folder / "switching")

    def publish() -> None:
        for number in range(SWITCHES):
            pq.write_table(new_edges(number, scale), file := folder / "edges.parquet")
            subprocess.run([*SAGE, "update", output, "--edges", file], check=True, capture_output=True)

    with _served(output) as port, ThreadPoolExecutor(1) as thread:
        offer(port, (paths := _paths(output, "similar", 25_000))[:1000], 500)
        publishing = thread.submit(publish)
        figures = offer(port, paths, 1000)
        publishing.result()
    shutil.rmtree(output)
    return figures
