"""Whole runs on large graphs, from Parquet to answered queries."""

import json
import shutil
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from bench.scale.data import CASES, Case
from bench.scale.watch import folder_bytes, watched

SAGE = [sys.executable, "-m", "sage"]


def quality(report: dict[str, Any]) -> dict[str, Any]:
    everyone = report["evaluation"]["slices"]["all"]
    return {"users": everyone["users"], **{name: it["recall"] for name, it in everyone["methods"].items()}}


def whole_run(case: Case, folder: Path, scale: float, limit: int | None = None) -> dict[str, Any]:
    data, output, job = folder / "data", folder / "out", case.write(folder, scale)
    run = watched([*SAGE, "run", job], folder, limit)
    user, item = pq.read_table(data / "test.parquet").to_pylist()[0].values()
    queries = {
        "recommend": watched([*SAGE, "recommend", output, "--for", user], folder, limit),
        "history": watched([*SAGE, "recommend", output, "--history", item], folder, limit),
        "similar": watched([*SAGE, "similar", output, item], folder, limit),
    }
    report = json.loads((output / "report.json").read_text("utf-8"))
    result = {
        "shop": asdict(case.shop.scaled(scale)),
        "input": folder_bytes(data),
        "stored": folder_bytes(output),
        **run,
    }
    result |= {key: report[key] for key in ("stages", "indexes", "nodes")}
    result |= {"steps": [it["steps"] for it in report["training"].values()], "recall": quality(report)}
    return result | {"queries": queries}


def plans(folder: Path, scale: float) -> dict[str, Any]:
    found = {}
    for name, case in CASES.items():
        flags = ["--hosts=3", "--cores=1", "--set=train.workers=2", "--set=output=s3://sage/out"] * (name == "hosts")
        found[name] = json.loads(subprocess.check_output([*SAGE, "plan", case.write(folder, scale), "--json", *flags]))
        shutil.rmtree(folder / "data")
    return found
