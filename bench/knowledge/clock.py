"""What the timings share."""

import statistics
from collections.abc import Callable
from typing import Any

from bench.knowledge.rows import FOLDER
from bench.speed.measure import timed
from bench.speed.workspace import ROOT
from sage.core.jobfile import load_job
from sage.core.progress import Reporter
from sage.pipeline import Run


def in_turns(contenders: dict[str, Callable[[], Any]], turns: int = 3) -> dict[str, float]:
    """Each one's median seconds, after a turn that is thrown away."""
    seconds = [{name: timed(work)[0] for name, work in contenders.items()} for _ in range(turns + 1)][1:]
    return {name: statistics.median(it[name] for it in seconds) for name in contenders}


def task_of(settings: dict[str, Any]) -> Any:
    """FB15k-237's task, with fresh weights."""
    job = load_job(ROOT / "pipelines/fb15k237.yaml", {"output": FOLDER / "timed", **settings})
    run = Run(job, Reporter(quiet=True))
    return run._fitting(run.ingest()).task("train")
