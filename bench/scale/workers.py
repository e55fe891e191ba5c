"""Steady-state training on one-core workers, replicated and sharded."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from bench.scale.one_machine import SAGE
from bench.speed.data import generate
from bench.speed.trials import jobs
from bench.speed.workspace import BATCH, Workspace

SETUPS: dict[str, dict[str, Any]] = {
    "one worker": {"workers": 1, "batch": 1, "placement": "replicated"},
    "two workers": {"workers": 2, "batch": 1, "placement": "replicated"},
    "two workers, two shards": {"workers": 2, "batch": 1, "placement": "sharded"},
    "two workers, twice the batch": {"workers": 2, "batch": 2, "placement": "replicated"},
}


def _examples_a_second(job: jobs.Job, steps: int, workers: int, batch: int, placement: str) -> float:
    """Over the second half of a run. The whole process tree, shards included, has one core for each worker."""
    train = {"steps": steps, "workers": workers, "threads": 1, "batch_size": batch * BATCH}
    job = jobs.changed(job, train=train, graph={"placement": placement})
    jobs.forget(job, "weights", "checkpoints")
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:workers]))
    subprocess.run(["taskset", "-c", cores, *SAGE, "run", jobs.job_file(job), "--until", "train"], check=True)
    (manifest,) = Path(job["output"]).glob("weights/*/manifest.json")
    return batch * BATCH / json.loads(manifest.read_text("utf-8"))["record"]["late_step_seconds"]


def throughput(folder: Path, scale: float) -> dict[str, Any]:
    work = Workspace(quick=scale < 1)
    for name in ("power-law", "shop-10m"):
        if not work.data(name).exists():
            generate(work, name)
    models = {
        "three-layer GraphSAGE": (
            jobs.classify_job(work, "power-law", "large") | {"split": {"valid": 0, "test": 0}},
            40,
        ),
        "default model": (jobs.recommend_job(work, "shop-10m", "workers"), 200),
    }
    return {
        model: {
            name: _examples_a_second(job | {"output": str(folder / model)}, steps, **it) for name, it in SETUPS.items()
        }
        for model, (job, steps) in models.items()
    }
