"""`sage plan`."""

import json
from typing import Annotated, Any

from typer import Option

from sage.cli.display import print_table
from sage.cli.jobs import JobFile, Settings, job_and_overrides
from sage.core.errors import JobError

_PLANNED_TASKS = ("recommend", "embed", "classify-nodes")
_PLANNED_MODELS = ("sage", "graphsage", "pinsage")


def _stated(words: list[str] | None, flag: str) -> dict[str, int]:
    counts = {}
    for word in words or []:
        name, _, text = word.partition("=")
        try:
            counts[name] = int(float(text))
        except ValueError, OverflowError:
            counts[name] = 0
        if counts[name] < 1:
            raise JobError(f"{flag} {word}: expected a name and a number above 0, such as {name or 'item'}=2e6.")
    return counts


def _print(found: dict[str, Any]) -> None:
    from sage.core.memory import readable_size

    def duration(seconds: float) -> str:
        unit, size = ("h", 3600) if seconds > 5400 else ("min", 60) if seconds > 90 else ("s", 1)
        return f"{seconds / size:,.{int(seconds < 10 * size)}f} {unit}"

    counts = [f"{count:,} {name} {kind}" for kind in ("nodes", "edges") for name, count in found[kind].items()]
    print(f"About {', '.join(counts)}.")
    print(f"Estimates for {found['hosts']} × {found['cores']} cores like these; memory and disk are one host's.")
    stages: list[Any] = [*found["stages"], found | {"name": "whole run"}]
    sizes = {key: [readable_size(it[key]) if it[key] else "" for it in stages] for key in ("memory", "disk", "traffic")}
    print_table({"stage": [it["name"] for it in stages], "time": [duration(it["seconds"]) for it in stages], **sizes})
    print(
        f"Proposed: --set train.workers={found['workers']} graph.placement={found['placement']}",
        *found["notes"],
        sep="\n",
    )


def plan(
    job: JobFile = None,
    settings: Settings = None,
    nodes: Annotated[
        list[str] | None, Option(metavar="TYPE=COUNT", help="State a size, in place of the files'.")
    ] = None,
    edges: Annotated[list[str] | None, Option(metavar="RELATION=COUNT", help="The same, for edges.")] = None,
    features: Annotated[list[str] | None, Option(metavar="TYPE=WIDTH", help="The same, for features.")] = None,
    hosts: Annotated[int | None, Option(min=1, metavar="N", help="Default: as few as hold the graph.")] = None,
    cores: Annotated[int | None, Option(min=1, metavar="N", help="Of each host. Default: this machine's.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    """Estimate each stage's time, memory, disk and traffic, and propose workers and placement."""
    from sage.api import find_own_modules
    from sage.core.jobfile import job_folder, load_job

    path, overrides = job_and_overrides(job, settings, None)
    if path is None:
        raise JobError("Name the job file to plan.")
    checked = load_job(path, overrides)
    known = checked.model.name in _PLANNED_MODELS or ":" in checked.model.name
    if not known or checked.task not in _PLANNED_TASKS or checked.folds:
        raise JobError(
            f"Plans cover the tasks {', '.join(_PLANNED_TASKS)} with the models {', '.join(_PLANNED_MODELS)}, and no "
            "folds. To time this job, run it with --set train.steps=50."
        )
    stated = map(_stated, (nodes, edges, features), ("--nodes", "--edges", "--features"), strict=True)
    find_own_modules(job_folder(path))
    from sage.planning.proposal import propose
    from sage.planning.survey import survey

    found = propose(checked, survey(checked, *stated), hosts, cores)
    print(json.dumps(found, indent=1)) if as_json else _print(found)
