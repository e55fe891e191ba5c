"""Running a `sage` command on a cluster, through Ray Jobs."""

import importlib.util
import logging
import shlex
import shutil
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import yaml

from sage.cluster.session import environment, load_ray
from sage.core.errors import JobError
from sage.core.files import redact
from sage.core.job import Job

_UPLOAD_LIMIT = 100 << 20
_POLL_SECONDS = 0.5


def _copy_own_code(job: Job, folder: Path) -> None:
    """The packages of the user's classes and, for a lone module, the modules beside it."""
    for name in job.own_classes:
        spec = importlib.util.find_spec(name.partition(":")[0].partition(".")[0])
        if spec is None:
            raise JobError(f"Cannot find {name!r}. Put its module beside the job file or in the current folder.")
        if spec.name == "sage":
            continue
        for package in spec.submodule_search_locations or []:
            ignored = shutil.ignore_patterns("__pycache__", ".*")
            shutil.copytree(package, folder / spec.name, ignore=ignored, dirs_exist_ok=True)
        if not spec.submodule_search_locations and spec.origin:
            home = Path(spec.origin).parent
            for module in [Path(spec.origin)] if home.name == "site-packages" else home.glob("*.py"):
                shutil.copy(module, folder)
    if sum(path.stat().st_size for path in folder.rglob("*")) > _UPLOAD_LIMIT:
        raise JobError("Your own code is over Ray's 100 MiB limit. Move data out of its package.")


def _follow(client: Any, job_id: str) -> int:
    shown = 0
    while True:
        details = client.get_job_info(job_id)
        logs = client.get_job_logs(job_id)
        sys.stderr.write(logs[shown:])
        sys.stderr.flush()
        shown = max(shown, len(logs))
        if details.status.is_terminal():
            break
        time.sleep(_POLL_SECONDS)
    if details.status == "SUCCEEDED":
        return 0
    code = details.driver_exit_code
    if not code or code < 0:
        print(f"Job {job_id} {details.status.lower()}: {details.message}", file=sys.stderr)
    return code if code and code > 0 else 1


def submit_command(arguments: list[str], job: Job, address: str, files: dict[str, str] | None = None) -> int:
    """Returns the command's exit status. `files` are put in its working folder, with the job's own code."""
    if not address.startswith(("http://", "https://")):
        raise JobError(f"--address {address}: give the dashboard's URL, such as http://127.0.0.1:8265.")
    load_ray()
    from ray.job_submission import JobSubmissionClient

    logging.getLogger("ray.dashboard").setLevel(logging.ERROR)
    logging.getLogger("ray").setLevel(logging.ERROR)
    # Ray lets these variables override the address that it is given.
    with (
        tempfile.TemporaryDirectory() as folder,
        environment({"RAY_ADDRESS": address, "RAY_API_SERVER_ADDRESS": address}),
    ):
        _copy_own_code(job, Path(folder))
        for name, text in {"command.txt": arguments[0], **(files or {})}.items():
            Path(folder, name).write_text(text, "utf-8")
        try:
            client = JobSubmissionClient(address)
            entrypoint = shlex.join(["python", "-m", "sage", *arguments])
            job_id = client.submit_job(entrypoint=entrypoint, runtime_env={"working_dir": folder})
        except Exception as error:  # Ray's client raises many kinds
            reason = " ".join(redact(str(error)).split())[:300]
            raise JobError(f"--address {redact(address)}: {reason} Check the address, and RAY_AUTH_TOKEN.") from None
    print(f"Submitted job {job_id}. Ctrl-C leaves it running; `ray job stop {job_id}` ends it.", file=sys.stderr)
    return _follow(client, job_id)


def submit_job(job: Job, flags: list[str], address: str) -> int:
    if job.output is None:
        raise JobError("The job has no output. Add `output: URL`, or give --output.")
    text = yaml.safe_dump(job.model_dump(mode="json", exclude_unset=True), sort_keys=False)
    return submit_command(["run", "job.yaml", *flags], job, address, {"job.yaml": text})
