"""Sage as a user drives it: files in, the command line, files out."""

import json
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import yaml

from bench.quality.scoring import K
from bench.quality.sets import ROOT, Data


class RunError(Exception):
    """A command of Sage's failed."""


def recipe(name: str) -> dict[str, Any]:
    """The sections of a job in `pipelines/` that say how to learn, and not from what."""
    job = yaml.safe_load((ROOT / f"pipelines/{name}.yaml").read_text())
    return {key: job[key] for key in ("model", "samplers", "train") if key in job}


class Run:
    """A finished `sage run` that was given the train edges and the items, and never the test."""

    def __init__(self, folder: Path, data: Data, settings: dict[str, Any]) -> None:
        self.folder = folder
        edges = {
            "path": self.file("train", data.train),
            "source": {"type": "user", "column": "user"},
            "target": {"type": "item", "column": "item"},
            **{column: column for column in ("time", "weight") if data.has(column)},
        }
        job = {"output": "model", "edges": {"interacted": edges}, **settings}
        if data.items is not None:
            job["nodes"] = {"item": {"path": self.file("items", data.items), "id": "item", "features": data.features}}
        (folder / "job.yaml").write_text(yaml.safe_dump(job, sort_keys=False))
        start = time.perf_counter()
        self._sage("run", "job.yaml")
        self.seconds = time.perf_counter() - start
        self.report = json.loads((folder / "model/report.json").read_text("utf-8"))

    def _sage(self, *arguments: str) -> None:
        line = [sys.executable, "-m", "sage", *arguments]
        done = subprocess.run(line, cwd=self.folder, capture_output=True, text=True)
        if done.returncode:
            raise RunError(f"sage {' '.join(arguments)} exited with {done.returncode}:\n{done.stderr[-2000:]}")

    def file(self, name: str, table: pd.DataFrame) -> str:
        table.to_parquet(self.folder / f"{name}.parquet", index=False)
        return f"{name}.parquet"

    def recommend(self, *options: str, k: int = K) -> pd.DataFrame:
        self._sage("recommend", "model", *options, "-k", str(k), "--to", "results.parquet")
        return pd.read_parquet(self.folder / "results.parquet")


@contextmanager
def trained(data: Data, seed: int, **settings: Any) -> Iterator[Run]:
    """In a new folder, so that no stage is skipped. `settings` are sections of the job."""
    with TemporaryDirectory(prefix="sage-quality-") as folder:
        yield Run(Path(folder), data, {"seed": seed, **settings})
