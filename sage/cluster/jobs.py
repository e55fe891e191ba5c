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
_SECONDS_TO_RECONNECT = 60
# A job is a shell command, and the `python` on the cluster's PATH need not be the one that has Ray and Sage. So
# the Ray process that starts the shell first runs this hook, which names its own interpreter.
_HOOK_MODULE = "import os, sys\n\ndef note():\n    os.environ.setdefault('SAGE_PYTHON', sys.executable)\n"
_HOOK = {"__RAY_WORKER_PROCESS_SETUP_HOOK_ENV_VAR": "sage_interpreter.note"}


def _copy_own_code(classes: list[str], folder: Path) -> None:
    """The packages of the user's classes and, for a lone module, the modules beside it."""
    for name in classes:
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


def _reason(error: Exception) -> str:
    if isinstance(error, OSError):
        return "no Ray dashboard answers there"
    return " ".join(redact(str(error)).split())[:200].rstrip(".")


def _follow(client: Any, job_id: str) -> int:
    shown, heard = 0, time.monotonic()
    while True:
        try:
            details, logs = client.get_job_info(job_id), client.get_job_logs(job_id)
        except (OSError, RuntimeError) as error:
            if time.monotonic() - heard > _SECONDS_TO_RECONNECT:
                raise JobError(
                    f"Lost touch with job {job_id} ({_reason(error)}). It may still be running: "
                    f"see `ray job logs {job_id}`."
                ) from None
            time.sleep(_POLL_SECONDS)
            continue
        heard = time.monotonic()
        sys.stderr.write(redact(logs[shown:]))
        sys.stderr.flush()
        shown = max(shown, len(logs))
        if details.status.is_terminal():
            break
        time.sleep(_POLL_SECONDS)
    if details.status == "SUCCEEDED":
        return 0
    code = details.driver_exit_code
    if not code or not 0 < code < 128:  # it was stopped or killed, so its log does not say why
        print(f"Job {job_id} {details.status.lower()}: {str(details.message).splitlines()[0]}", file=sys.stderr)
    return code if code and code > 0 else 1


def submit_command(arguments: list[str], job: Job, address: str, files: dict[str, str] | None = None) -> int:
    """Returns the command's exit status. `files` are put in its working folder, with the job's own code."""
    if not address.startswith(("http://", "https://")):
        raise JobError(f"--address {redact(address)}: give the dashboard's URL, such as http://127.0.0.1:8265.")
    load_ray()
    from ray.job_submission import JobSubmissionClient

    logging.getLogger("ray.dashboard").setLevel(logging.ERROR)
    logging.getLogger("ray").setLevel(logging.ERROR)
    # Ray lets these variables override the address that it is given.
    with (
        tempfile.TemporaryDirectory() as folder,
        environment({"RAY_ADDRESS": address, "RAY_API_SERVER_ADDRESS": address}),
    ):
        _copy_own_code([] if arguments[0] == "export" else job.own_classes, Path(folder))  # export runs no model
        for name, text in {"sage_interpreter.py": _HOOK_MODULE, **(files or {})}.items():
            Path(folder, name).write_text(text, "utf-8")
        try:
            client = JobSubmissionClient(address)
            entrypoint = '"${SAGE_PYTHON:-python}" -m sage ' + shlex.join(arguments)
            job_id = client.submit_job(entrypoint=entrypoint, runtime_env={"working_dir": folder, "env_vars": _HOOK})
        except Exception as error:  # Ray's client raises many kinds
            raise JobError(
                f"--address {redact(address)}: {_reason(error)}. Check the address, and RAY_AUTH_TOKEN."
            ) from None
    print(f"Submitted job {job_id}. Ctrl-C leaves it running; `ray job stop {job_id}` ends it.", file=sys.stderr)
    return _follow(client, job_id)


def submit_job(job: Job, flags: list[str], address: str) -> int:
    if job.output is None:
        raise JobError("The job has no output. Add `output: URL`, or give --output.")
    text = yaml.safe_dump(job.model_dump(mode="json", exclude_unset=True), sort_keys=False)
    return submit_command(["run", "job.yaml", *flags], job, address, {"job.yaml": text})
