"""DeepWalk and node2vec on BlogCatalog, beside gensim and PecanPy. Each contender is a process of its own."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pyarrow.parquet as pq

import sage
from bench.classic.labels import ROOT, coordinates, probe
from bench.speed import environments

METHODS = {"deepwalk": {}, "node2vec": {"p": 0.25, "q": 0.25}}
CONTENDERS = ("sage", "gensim", "pecanpy")
# The default is 20, with which node2vec is a point above the peers.
SAGE_WALKS = {"deepwalk": 20, "node2vec": 12}
# The cheapest of seven settings tried for gensim that matched Sage on validation.
PEER = {"walks": 20, "length": 40, "window": 3, "negative": 2, "alpha": 0.05}


def _timed(line: list[Any]) -> tuple[str, dict[str, float]]:
    start = time.perf_counter()
    printed = subprocess.run(list(map(str, line)), check=True, capture_output=True, text=True).stdout
    return printed, {"process_seconds": time.perf_counter() - start, "cores": len(os.sched_getaffinity(0))}


def _sage(method: str, seed: int, folder: Path) -> dict[str, Any]:
    settings = ["--set", f"seed={seed}", f"train.epochs={SAGE_WALKS[method]}", "index=none"]
    job = ROOT / f"pipelines/blogcatalog-{method}.yaml"
    _, times = _timed([sys.executable, "-m", "sage", "run", job, "--output", folder / "out", *settings])
    model = sage.load(folder / "out")
    stages = {stage["name"]: stage["seconds"] for stage in model.report["stages"]}
    return {"seconds": stages["train"], **times, "vectors": [coordinates(model, folder / "vectors")]}


def _peer(name: str, method: str, seed: int, folder: Path) -> dict[str, Any]:
    if problem := environments.install("walks"):
        raise SystemExit(f"gensim and PecanPy {problem}")
    edges = pq.read_table(ROOT / "data/blogcatalog/edges.parquet")
    np.savetxt(folder / "edges.tsv", np.column_stack([edges["src"], edges["dst"]]), "%d", "\t")
    files, settings = [folder / "edges.tsv", folder / "vectors.npy"], PEER | METHODS[method] | {"seed": seed}
    script = Path(__file__).with_name("peer.py")
    printed, times = _timed([environments.python("walks"), script, name, *files, json.dumps(settings)])
    vectors, contexts = np.load(files[1])
    return json.loads(printed) | times | {"vectors": [vectors, vectors + contexts]}


def measure(method: str, contender: str, seed: int) -> dict[str, float]:
    """A peer is scored by its vectors or by their sum with its contexts, whichever is better."""
    with TemporaryDirectory(prefix="sage-classic-") as name:
        found = _sage(method, seed, Path(name)) if contender == "sage" else _peer(contender, method, seed, Path(name))
    return max((probe(it, "blogcatalog") for it in found.pop("vectors")), key=lambda it: it["score"]) | found
