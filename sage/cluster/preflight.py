"""Before a job is sent: can every node run it, read its inputs and write its output?"""

import json
import re
import secrets
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from sage.cluster import shipping
from sage.cluster.dashboard import Dashboard
from sage.cluster.probe import ANSWER, marking
from sage.core.errors import JobError
from sage.core.files import is_url, redact
from sage.core.job import Job

# A job is a shell command, and the `python` on the cluster's PATH need not be Ray's. The Ray process that starts the
# probe's shell imports this module first, as any Python would, and so names its interpreter.
_SITE_CUSTOMIZE = "import os, sys\nos.environ['SAGE_PYTHON'] = sys.executable\n"
_PASSWORD, _SIGNATURE = r"://[^/@:]+:(?!\d+/).*@", r"(?i)^https?://.*[?&][\w-]*(sig|token|key|secret|pass|cred)[\w-]*="
_SHARE_IT = "Use a URL such as s3://bucket/path, or a disk that every node mounts at that path."
_OWN_CREDENTIALS = "Check the URL and the cluster's own credentials: yours are not sent."

Node = dict[str, Any]


@dataclass(frozen=True)
class Paths:
    """What a command reads and writes, each under the key or flag that gave it."""

    output: tuple[str, str]
    tables: dict[str, str] = field(default_factory=dict)
    models: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for place, path in self.named.items():
            if re.search(_PASSWORD, path) or re.search(_SIGNATURE, path):
                raise JobError(
                    f"{place}: {redact(path)} has credentials in its URL, and Sage sends none to a cluster. "
                    "Take them out, and give the cluster's nodes their own."
                )

    @property
    def named(self) -> dict[str, str]:
        return {**self.tables, **self.models, self.output[0]: self.output[1]}


@dataclass(frozen=True)
class Clearance:
    """How to run the command: with this interpreter, these packages installed and this job's own classes."""

    python: str
    packages: list[str]
    job: Job | None


def _probe(dashboard: Dashboard, paths: Paths, needs: list[str], packages: list[str]) -> dict[str, Any]:
    name = f"sage-probe-{secrets.token_hex(6)}"
    with tempfile.TemporaryDirectory() as folder, marking(paths.output[1], name) as marker:
        request = {
            **{"name": name, "requirements": needs, "markers": {"client": marker}},
            **{"tables": paths.tables, "models": paths.models, "output": paths.output[1]},
        }
        files: dict[str, str | Path] = {"probe.json": json.dumps(request), "sitecustomize.py": _SITE_CUSTOMIZE}
        entrypoint = '"${SAGE_PYTHON:-python}" -m sage.cluster.probe'
        log = dashboard.output_of(name, entrypoint, shipping.runtime_env(Path(folder), files, packages))
    lines = [line.strip() for line in log.splitlines() if line.strip()]
    if answer := next((line for line in lines if line.startswith(ANSWER)), None):
        return dict(json.loads(answer.removeprefix(ANSWER)))
    reason = redact(next((line for line in reversed(lines) if line.startswith("ERROR: ")), lines[-1]))[:300]
    if packages:
        raise JobError(
            f"Ray could not install what the cluster lacks ({reason}). Let its nodes reach a package index, "
            "or install the libraries there, as deploy/Dockerfile does."
        )
    raise JobError(f"The cluster at {dashboard.address} could not run a small test job ({reason}). See Ray's logs.")


def _hosts(some: list[Node], nodes: list[Node]) -> str:
    names = ", ".join(node["host"] for node in some[:3]) + ", ..." * (len(some) > 3)
    return f"{len(some)} of the cluster's {len(nodes)} nodes ({names})" if nodes[1:] else f"the cluster ({names})"


def _check_versions(node: Node, needs: list[str]) -> None:
    ray = next(need for need in map(Requirement, needs) if need.name == "ray")
    if Version(node["python"]).release < (3, 14) or not ray.specifier.contains(node["ray"], prereleases=True):
        raise JobError(
            f"The cluster has Python {node['python']} and Ray {node['ray']}, and Sage needs Python>=3.14 and "
            f"Ray{ray.specifier}. Start it from a newer image, such as deploy/Dockerfile's."
        )


def _cause(outcome: dict[str, Any], path: str) -> str:
    """An error without the path and the advice that Sage's own messages carry."""
    text = redact(outcome["error"]).removeprefix(redact(path)).lstrip(": ")
    return " ".join(text.partition(". Check the")[0].split())[:300].rstrip(".")


def check_paths(paths: Paths, nodes: list[Node]) -> None:
    for place, path in (paths.tables | paths.models).items():
        way_out = _OWN_CREDENTIALS if is_url(path) else _SHARE_IT
        if failed := [node for node in nodes if "error" in node["paths"][place]]:
            cause = _cause(failed[0]["paths"][place], path)
            raise JobError(f"{place}: {path} is not visible from {_hosts(failed, nodes)}: {cause}. {way_out}")
        others = [node for node in nodes if node["paths"][place] != nodes[0]["paths"][place]]
        if others and not is_url(path):
            raise JobError(
                f"{place}: {path} holds other files on {_hosts(others, nodes)} than on {nodes[0]['host']}. {way_out}"
            )
    place, path = paths.output
    way_out = _OWN_CREDENTIALS if is_url(path) else _SHARE_IT
    if failed := [node for node in nodes if "error" in node["output"]]:
        cause = _cause(failed[0]["output"], path)
        raise JobError(f"{place}: {path} cannot be written from {_hosts(failed, nodes)}: {cause}. {way_out}")
    if is_url(path):
        return
    if apart := [node for node in nodes if not node["shares"]["driver"]]:
        raise JobError(
            f"{place}: {path} is a local path, and {_hosts(apart, nodes)} do not share that disk with "
            f"{nodes[0]['host']}. {way_out}"
        )
    if not nodes[0]["shares"]["client"]:
        print(f"Note: {path} will be on the cluster's disk, which this machine does not share.", file=sys.stderr)


def clear(dashboard: Dashboard, paths: Paths, job: Job | None, runs_model: bool) -> Clearance:
    """Raises if the command cannot work there. A model's job is learnt from the cluster: we may not see the model."""
    packages: list[str] = []
    installed: set[str] = set()
    while True:
        needs = shipping.requirements(job, paths.named.values())
        answer = _probe(dashboard, paths, needs, packages)
        nodes = answer["nodes"]
        _check_versions(nodes[0], needs)
        if short := [node for node in nodes if node["lacks"]]:
            lacking = {name for node in short for name in node["lacks"]}
            names = ", ".join(sorted("Ray's extras" if name == "ray" else name for name in lacking))
            if lacking <= installed:
                raise JobError(f"Even after pip ran, {names} is missing on {_hosts(short, nodes)}. Install it there.")
            print(f"Missing or too old on {_hosts(short, nodes)}: {names}. Ray is installing them.", file=sys.stderr)
            installed |= lacking
            packages = shipping.to_install(needs, installed, nodes[0]["ray"])
            continue
        check_paths(paths, nodes)
        if runs_model and job is None:
            job = Job.model_validate(nodes[0]["paths"][next(iter(paths.models))]["found"])
        if shipping.requirements(job, paths.named.values()) == needs:
            return Clearance("python" if packages else answer["executable"], packages, job)
