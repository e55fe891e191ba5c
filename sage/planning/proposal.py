"""What `sage plan` answers: where a job should run, and what it would take there."""

import math
import shutil
from dataclasses import asdict
from pathlib import Path
from typing import Any

from sage.core.files import Folder
from sage.core.job import Job
from sage.core.memory import machine_memory, readable_size
from sage.core.threads import available_cores
from sage.planning.calibration import calibrate
from sage.planning.costs import Costs, Setting
from sage.planning.placement import is_sharded, working_set
from sage.planning.sizes import Sizes
from sage.store.layout import PARTITIONS
from sage.tasks.registry import completed


def _free_disk(job: Job) -> int:
    folder = Folder(job.output or ".").path()
    return shutil.disk_usage(next(path for path in (folder, *Path(folder).parents) if path.exists())).free


def propose(job: Job, sizes: Sizes, hosts: int | None = None, cores: int | None = None) -> dict[str, Any]:
    """Settings that the job names are kept."""
    named, job, notes = job.train.model_fields_set, completed(job), []
    budget = job.graph.memory or machine_memory() // 2
    needed = working_set(job, sizes)
    # One machine maps what exceeds the budget, and is fast for as long as the system can cache it.
    fits = needed < max(budget, 0.75 * machine_memory())
    count = hosts or (1 if fits else min(PARTITIONS, math.ceil(needed / budget)))
    sharded = is_sharded(job, sizes, [2 * budget] * count)
    speeds, cores = calibrate(), cores or available_cores()

    def estimated(workers: int) -> list[dict[str, Any]]:
        setting = Setting(count, cores, budget, workers, sharded)
        return [asdict(stage) for stage in Costs(job, sizes, setting, speeds).stages()]

    # A worker uses all its host's cores. More of them divide a step, but exchange its gradients.
    choices = [job.train.workers] if "workers" in named else [1 << power for power in range(count.bit_length())]
    workers = min(choices, key=lambda workers: sum(stage["seconds"] for stage in estimated(workers)))
    stages = estimated(workers)
    totals = {
        key: join(it[key] for it in stages)
        for key, join in (("seconds", sum), ("traffic", sum), ("memory", max), ("disk", max))
    }
    if not fits and not hosts:
        notes.append(
            f"Training reads {readable_size(needed)} at random, so it wants {count} hosts of {readable_size(budget)}."
        )
    if count == 1 and totals["disk"] > (free := _free_disk(job)):
        notes.append(f"The output's disk has only {readable_size(free)} free.")
    where = {"hosts": count, "cores": cores, "workers": workers, "placement": "sharded" if sharded else "replicated"}
    return {"nodes": sizes.nodes, "edges": sizes.edges, **where, **totals, "stages": stages, "notes": notes}
