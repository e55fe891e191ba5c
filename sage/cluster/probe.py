"""The small job that goes first, and asks every node what it lacks and which paths it can use.

It runs where Sage's dependencies may be missing or Python too old, so until it knows better it imports only Ray's.
"""

from __future__ import annotations

import json
import logging
import os
import platform
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement

ANSWER = "sage-probe: "
_SECONDS_FOR_A_PATH = 120


def _met(need: Requirement, extras: set[str]) -> bool:
    """`extras` are those of the distribution that has this need."""
    if need.marker and not any(need.marker.evaluate({"extra": extra}) for extra in extras | {""}):
        return True
    path = [it for it in sys.path if "thirdparty_files" not in it]  # Ray's own copies are gone until it is imported
    found = next(iter(metadata.distributions(name=need.name, path=path)), None)
    if not found or not need.specifier.contains(found.version, prereleases=True):
        return False
    return not need.extras or all(_met(Requirement(it), need.extras) for it in found.requires or [])


def _nearest_folder(path: str) -> Path:
    return next(it for it in (Path(path), *Path(path).parents) if os.path.isdir(it))


@contextmanager
def marking(output: str, name: str) -> Iterator[str | None]:
    """A short-lived file on a local output's disk: whoever sees it shares that disk. None if it cannot be made."""
    marker = None if "://" in output else _nearest_folder(output) / f".{name}"
    try:
        if marker:
            marker.touch()
    except OSError:
        marker = None
    try:
        yield str(marker) if marker else None
    finally:
        if marker:
            marker.unlink(missing_ok=True)


def _read_table(path: str) -> Any:
    """The files' names and sizes, which must be the same on every node."""
    from sage.core.files import file_system, fingerprint
    from sage.tables.sources import Source

    files = Source(path).files
    with file_system(path)[0].open(next(iter(files)), "rb", block_size=0 if path.startswith("http") else 1 << 16):
        return fingerprint({name: about.get("size") for name, about in files.items()})


def _read_model(path: str) -> Any:
    from sage.core.errors import StoreError
    from sage.core.files import Folder
    from sage.store.versions import live_version

    if not (version := live_version(Folder(path))):
        raise StoreError("no published model is there")
    return version["job"]


def _write_output(path: str, name: str) -> None:
    from sage.core.files import Folder

    folder = Folder(path if "://" in path else _nearest_folder(path))
    folder.create_text(name, "")
    folder.remove(name)


def _attempt(function: Any, *arguments: str) -> dict[str, Any]:
    """An unreachable store or a stale mount can block for ever."""
    outcome: dict[str, Any] = {}

    def call() -> None:
        try:
            outcome["found"] = function(*arguments)
        except Exception as error:  # each file system has its own exceptions
            outcome["error"] = str(error) or type(error).__name__

    thread = threading.Thread(target=call, daemon=True)
    thread.start()
    thread.join(_SECONDS_FOR_A_PATH)
    return dict(outcome) or {"error": f"no answer in {_SECONDS_FOR_A_PATH} seconds"}


def inspect_node(request: dict[str, Any], node: str) -> dict[str, Any]:
    needs = map(Requirement, request["requirements"])
    report: dict[str, Any] = {
        "host": socket.gethostname(),
        "python": platform.python_version(),
        "ray": metadata.version("ray"),
        "lacks": [it.name for it in needs if not _met(it, set())],
    }
    if report["lacks"] or sys.version_info < (3, 11):
        return report
    report["paths"] = {place: _attempt(_read_table, path) for place, path in request["tables"].items()}
    report["paths"] |= {place: _attempt(_read_model, path) for place, path in request["models"].items()}
    report["output"] = _attempt(_write_output, request["output"], f".{request['name']}-{node[:8]}")
    report["shares"] = {whose: bool(path and os.path.exists(path)) for whose, path in request["markers"].items()}
    return report


def _survey(request: dict[str, Any]) -> list[dict[str, Any]]:
    """The driver's node comes first."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    ray.init(logging_level=logging.ERROR, log_to_driver=False)
    here, task = ray.get_runtime_context().get_node_id(), ray.remote(num_cpus=0)(inspect_node)
    others = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    with marking(request["output"], f"{request['name']}-driver") as marker:
        request["markers"]["driver"] = marker
        asked = [
            task.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(request, node)
            for node in others
        ]
        reports, errors = [inspect_node(request, here)], ray.exceptions
        for answer in asked:
            # A node that has just died will run nothing, so it does not count.
            with suppress(errors.TaskUnschedulableError, errors.NodeDiedError):
                reports.append(ray.get(answer))
    return reports


if __name__ == "__main__":
    answer = {"executable": sys.executable, "nodes": _survey(json.loads(Path("probe.json").read_text("utf-8")))}
    print(f"\n{ANSWER}{json.dumps(answer)}")
