"""Running a `sage` command on a cluster, through Ray Jobs."""

import secrets
import shlex
import sys
import tempfile
from pathlib import Path

import yaml

from sage.cluster import shipping
from sage.cluster.dashboard import Dashboard
from sage.cluster.preflight import Paths, clear
from sage.core.errors import JobError
from sage.core.job import Job


def submit_command(
    arguments: list[str], paths: Paths, address: str, *, job: Job | None = None, runs_model: bool, detach: bool = False
) -> int:
    """Returns the command's exit status. `job` becomes job.yaml in its working folder."""
    dashboard, job_id = Dashboard(address), f"sage-{secrets.token_hex(6)}"
    clearance = clear(dashboard, paths, job, runs_model)
    files: dict[str, str | Path] = {**shipping.own_code(clearance.job)}
    files["job.yaml"] = yaml.safe_dump(job and job.model_dump(mode="json", exclude_unset=True), sort_keys=False)
    with tempfile.TemporaryDirectory() as folder:
        entrypoint = shlex.join([clearance.python, "-m", "sage", *arguments])
        dashboard.start(job_id, entrypoint, shipping.runtime_env(Path(folder), files, clearance.packages))
    print(
        f"Submitted job {job_id}.{'' if detach else ' Ctrl-C leaves it running.'}",
        f"  To follow it: {dashboard.attach_command(job_id)}",
        f"  To end it:    ray job stop {job_id} --address {dashboard.address}",
        sep="\n",
        file=sys.stderr,
    )
    if detach:
        print(job_id)
        return 0
    return dashboard.follow(job_id)


def submit_job(job: Job, flags: list[str], address: str, detach: bool = False) -> int:
    if job.output is None:
        raise JobError("The job has no output. Add `output: URL`, or give --output.")
    tables = {f"nodes.{name}.path": nodes.path for name, nodes in job.nodes.items()}
    tables |= {f"edges.{name}.path": edges.path for name, edges in job.edges.items()}
    tables |= {f"split.{part}": it for part in ("valid", "test") if isinstance(it := getattr(job.holdout, part), str)}
    tables |= {f"text.{key}": it for key in ("path", "syntax", "knowledge") if (it := getattr(job.text, key, None))}
    paths = Paths(("output", job.output), tables)
    return submit_command(["run", "job.yaml", *flags], paths, address, job=job, runs_model=True, detach=detach)
