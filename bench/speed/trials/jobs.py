"""Sage's jobs, and what their runs leave behind."""

import gc
import json
import shutil
import statistics
from pathlib import Path
from typing import Any

from bench.speed.measure import Sample, command
from bench.speed.workspace import BATCH, LEARNING_RATE, SHAPES, WALK_LENGTH, WALK_RESTART, Workspace

Job = dict[str, Any]


def walk_options(count: int) -> dict[str, Any]:
    return {"count": count, "length": WALK_LENGTH, "restart": WALK_RESTART}


def classify_job(work: Workspace, graph: str, shape: str = "small", features: str = "features") -> Job:
    folder, model = work.data(graph), SHAPES[shape]
    nodes = {"path": str(folder / "nodes.parquet"), "features": {features: "vector"}}
    ends = {end: {"type": "node", "column": end} for end in ("source", "target")}
    return {
        "task": "classify-nodes",
        "output": str(work.output(f"{graph}-{features}")),
        "nodes": {"node": {**nodes, "label": "label", "split": "split"}},
        "edges": {"links": {"path": str(folder / "edges.parquet"), **ends, "directed": True}},
        "model": {"name": "pinsage" if model.walks else "graphsage", "fanouts": model.fanouts, "hidden": model.hidden},
        "samplers": {"walks": walk_options(model.walks)} if model.walks else {},
        "train": {"batch_size": BATCH, "learning_rate": LEARNING_RATE, "precision": "fp32", "device": "cpu"},
        "index": "none",
    }


def recommend_job(work: Workspace, data: str, purpose: str, file: str = "train.parquet", **columns: str) -> Job:
    """Held-out edges come as files, so that nothing is trained twice."""
    folder = work.data(data)
    ends = {"source": {"type": "user", "column": "user"}, "target": {"type": "item", "column": "item"}}
    held = {part: folder / f"{part}.parquet" for part in ("valid", "test")}
    return {
        "output": str(work.output(f"{data}-{purpose}")),
        "edges": {"has": {"path": str(folder / file), **ends, **columns}},
        "split": {part: str(path) if path.exists() else 0 for part, path in held.items()},
        "train": {"device": "cpu"},
    }


def changed(job: Job, **sections: dict[str, Any]) -> Job:
    return job | {name: job.get(name, {}) | values for name, values in sections.items()}


def job_file(job: Job) -> Path:
    path = Path(job["output"] + ".yaml")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(job))
    return path


def forget(job: Job, *folders: str) -> None:
    """Remove these parts of a run's output, or all of it, so that Sage does not skip their stages."""
    gc.collect()  # unmaps the last run's files
    output = Path(job["output"])
    for path in [root / name for name in folders for root in (output, output / "cache")] or [output]:
        shutil.rmtree(path, ignore_errors=True)


def report(job: Job) -> dict[str, Any]:
    return dict(json.loads(Path(job["output"], "report.json").read_text("utf-8")))


def record(job: Job) -> dict[str, Any]:
    (manifest,) = Path(job["output"]).glob("weights/*/manifest.json")
    return dict(json.loads(manifest.read_text("utf-8"))["record"])


def train(job: Job, steps: int) -> dict[str, Any]:
    import sage

    forget(job, "versions", "models", "weights")
    sage.run(changed(job, train={"steps": steps}), until="train", quiet=True)
    return record(job)


def late_loss(trained: dict[str, Any]) -> dict[str, float]:
    return {"loss": statistics.fmean(it["loss"] for it in trained["curve"] if it["step"] > trained["steps"] // 2)}


def step(job: Job, warm: int, steps: int) -> Sample:
    """A step's time, from the difference between a long run and a short one, which pay the same to start."""
    short, long = train(job, warm), train(job, steps)
    return Sample((long["seconds"] - short["seconds"]) / (steps - warm), late_loss(long))


def served_job(work: Workspace, data: str) -> Job:
    """The default model, trained briefly and published for the trials that query it."""
    return changed(recommend_job(work, data, "served"), train={"steps": 200})


def publish(job: Job) -> None:
    """In a process of its own, so that its memory does not count against the queries."""
    if not Path(job["output"], "report.json").exists():
        command("run", job_file(job))


def served_model(work: Workspace, data: str) -> Any:
    import sage

    publish(job := served_job(work, data))
    return sage.load(job["output"])
