"""The CUDA path beside the CPU path of the same machine. Each contender does all of a row's parts in one process."""

from itertools import product
from typing import Any

import sage
from bench.speed.measure import PartTurns, Sample, Turns, timed
from bench.speed.trials import jobs, sage_graphs
from bench.speed.workspace import GPU_STEPS, GPU_WARM, GRAPHS, SHAPES, Workspace


def _steps(variants: dict[str, jobs.Job], train: dict[str, Any]) -> PartTurns:
    variants = {name: jobs.changed(job, train=train) for name, job in variants.items()}
    for job in variants.values():
        jobs.train(job, GPU_WARM)
    while True:
        records = {name: jobs.train(job, GPU_STEPS) for name, job in variants.items()}
        yield {name: Sample(it["late_step_seconds"], jobs.late_loss(it)) for name, it in records.items()}


def steps(work: Workspace, **train: Any) -> PartTurns:
    pairs = product(GRAPHS, SHAPES)
    return _steps(
        {f"{SHAPES[shape].title}, {GRAPHS[it]}": jobs.classify_job(work, it, shape) for it, shape in pairs}, train
    )


def recommenders(work: Workspace, **train: Any) -> PartTurns:
    job = jobs.recommend_job(work, "gowalla", "steps")
    return _steps({name: jobs.changed(job, model={"name": name}) for name in ("sage", "graphsage", "pinsage")}, train)


def export(work: Workspace, **train: Any) -> Turns:
    return sage_graphs.export(work, "power-law", **train)


def whole_run(work: Workspace, **train: Any) -> PartTurns:
    """With the validation split, early stopping and refit of a job that names only its files."""
    job = jobs.changed(jobs.recommend_job(work, "gowalla", "whole"), train=train)
    del job["split"]["valid"]
    while True:
        jobs.forget(job)
        seconds, _ = timed(sage.run, job, quiet=True)
        recall = jobs.report(job)["evaluation"]["slices"]["all"]["methods"]["model"]["recall"]["mean"]
        yield {"": Sample(seconds, {"Recall@20": recall})}
