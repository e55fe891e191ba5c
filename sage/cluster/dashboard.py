"""Starting and following jobs through a Ray cluster's dashboard."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from sage.cluster.session import environment, load_ray
from sage.core.errors import JobError
from sage.core.files import redact

_POLL_SECONDS = 0.25
_LOG_SECONDS = 2
_SECONDS_TO_RECONNECT = 60


def _reason(error: Exception) -> str:
    if type(error).__name__ == "AuthenticationError":
        return (
            "the token is missing or not the cluster's. Set RAY_AUTH_TOKEN to it or, for a cluster that has none, "
            "RAY_AUTH_MODE=disabled"
        )
    if isinstance(error, OSError):
        return "no Ray dashboard answers there. Check the address, and that the cluster is up"
    return " ".join(redact(str(error)).split())[:200].rstrip(".") + ". Check the address, and RAY_AUTH_TOKEN"


class Dashboard:
    def __init__(self, address: str) -> None:
        self.address = redact(address)
        if not address.startswith(("http://", "https://")):
            raise JobError(f"--address {self.address}: give the dashboard's URL, such as http://127.0.0.1:8265.")
        load_ray()
        from ray.job_submission import JobSubmissionClient

        for name in ("ray", "ray.dashboard", "ray.dashboard.modules.dashboard_sdk"):
            logging.getLogger(name).setLevel(logging.ERROR)
        # Ray lets these variables override the address that it is given.
        with self._explaining(), environment({"RAY_ADDRESS": address, "RAY_API_SERVER_ADDRESS": address}):
            self._client = JobSubmissionClient(address)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Ray's client raises many kinds
            raise JobError(f"--address {self.address}: {_reason(error)}.") from None

    def attach_command(self, job_id: str) -> str:
        return f"sage submit --attach {job_id} --address {self.address}"

    def start(self, job_id: str, entrypoint: str, runtime_env: dict[str, Any]) -> None:
        with self._explaining():
            self._client.submit_job(submission_id=job_id, entrypoint=entrypoint, runtime_env=runtime_env)

    def _patiently(self, ask: Callable[[str], Any], job_id: str) -> Any:
        deadline = time.monotonic() + _SECONDS_TO_RECONNECT
        while True:
            try:
                return ask(job_id)
            except (OSError, RuntimeError) as error:
                if "status code 404" in str(error):
                    raise JobError(
                        f"The cluster at {self.address} has no job {job_id!r}. `ray job list` shows its jobs. "
                        "A restarted cluster forgets them: submit the job again, and it resumes."
                    ) from None
                if time.monotonic() > deadline:
                    raise JobError(
                        f"Lost touch with job {job_id}: {_reason(error)}. It may still be running: "
                        f"`{self.attach_command(job_id)}` follows it again."
                    ) from None
            time.sleep(1)

    def _wait(self, job_id: str, seconds: float) -> Any:
        """The job's details if it ends in this time."""
        deadline = time.monotonic() + seconds
        while not (details := self._patiently(self._client.get_job_info, job_id)).status.is_terminal():
            if time.monotonic() > deadline:
                return None
            time.sleep(_POLL_SECONDS)
        return details

    def output_of(self, job_id: str, entrypoint: str, runtime_env: dict[str, Any]) -> str:
        """Run a short job and leave no trace of it. Returns its log and Ray's word on how it ended."""
        self.start(job_id, entrypoint, runtime_env)
        details = self._wait(job_id, float("inf"))
        log = self._patiently(self._client.get_job_logs, job_id)
        with suppress(OSError, RuntimeError):
            self._client.delete_job(job_id)
        return f"{log}\n{details.message}"

    def follow(self, job_id: str) -> int:
        """Copy the job's log to standard error until it ends, and return its exit status."""
        shown, details = 0, None
        while details is None:
            details = self._wait(job_id, _LOG_SECONDS)
            log = self._patiently(self._client.get_job_logs, job_id)
            end = len(log) if details else log.rfind("\n") + 1  # half a URL cannot be redacted
            print(redact(log[shown:end]), end="", file=sys.stderr, flush=True)
            shown = max(shown, end)
        if details.status == "SUCCEEDED":
            return 0
        code = details.driver_exit_code
        if not code or not 0 < code < 128:  # it was stopped or killed, so its log does not say why
            why = redact(str(details.message)).partition("\n")[0].partition(", last available logs")[0]
            print(f"Job {job_id} {details.status.lower()}: {why}", file=sys.stderr)
        return code if code and code > 0 else 1
