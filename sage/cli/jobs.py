"""`sage run` and `sage submit`."""

import sys
from typing import Annotated, Any

import typer
from typer import Argument, Option

from sage.cli.startup import spare_pandas
from sage.core.errors import JobError

Output = Annotated[str | None, Option(metavar="URL", help="Where the run's files go.")]
Settings = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Override a key of the job.")]
Until = Annotated[str | None, Option(metavar="STAGE", help="Stop after `ingest` or `train`.")]
Force = Annotated[bool, Option("--force", help="Publish even a model that loses to popularity.")]
JobFile = Annotated[list[str] | None, Argument(metavar="[JOB]", help="A job file.", show_default=False)]


def job_and_overrides(
    words: list[str] | None, settings: list[str] | None, output: str | None
) -> tuple[str | None, dict[str, Any]]:
    """One --set may be followed by several assignments."""
    from sage.core.jobfile import parse_overrides

    more = [word for word in words or [] if settings and "=" in word and not word.endswith((".yaml", ".yml"))]
    files = [word for word in words or [] if word not in more]
    if len(files) > 1:
        raise JobError(f"Give one job file, not {len(files)}: {', '.join(files)}. Put quotes around a glob.")
    overrides = parse_overrides([*(settings or []), *more]) | ({"output": output} if output else {})
    return (files[0] if files else None), overrides


def _draft(flags: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    import yaml

    from sage.core.files import Folder, fingerprint, redact
    from sage.core.jobfile import anchor, load_job, override
    from sage.tables.drafting import draft_job

    if missing := [name for name in ("edges", "source", "target", "output") if not {**flags, **overrides}.get(name)]:
        raise JobError(f"Give a job file, or --edges, --source, --target and --output. --{missing[0]} is missing.")
    settings, notes = draft_job(**flags, item_id=overrides.get("nodes.item.id"))
    override(settings, overrides)
    anchor(settings, ".")
    load_job(settings)
    folder = Folder(settings["output"])
    text = redact(yaml.safe_dump(settings, sort_keys=False, allow_unicode=True))
    if folder.exists("job.yaml") and (earlier := folder.read_text("job.yaml")) != text:
        folder.write_text(kept := f"job-{fingerprint(earlier)[:6]}.yaml", earlier)
        notes.append(f"the job file that was there is kept as {kept}")
    folder.write_text("job.yaml", text)
    print(f"Drafted {folder}/job.yaml:", *(f"  {note}" for note in notes), sep="\n", file=sys.stderr)
    return settings


def run(
    job: JobFile = None,
    edges: Annotated[str | None, Option(metavar="PATH", help="Interactions: a file, folder or glob.")] = None,
    source: Annotated[str | None, Option(metavar="COLUMN", help="Their column of users.")] = None,
    target: Annotated[str | None, Option(metavar="COLUMN", help="Their column of items.")] = None,
    time: Annotated[str | None, Option(metavar="COLUMN", help="Their column of times.")] = None,
    weight: Annotated[str | None, Option(metavar="COLUMN", help="Their column of weights.")] = None,
    items: Annotated[str | None, Option(metavar="PATH", help="A table of items and their features.")] = None,
    output: Output = None,
    settings: Settings = None,
    until: Until = None,
    force: Force = False,
    warm_start: Annotated[bool, Option("--warm-start", help="Start from the live model's weights.")] = False,
) -> None:
    """Ingest, train and publish, from a job file or from --edges."""
    from sage import api

    spare_pandas()
    path, overrides = job_and_overrides(job, settings, output)
    overrides |= {"train.warm_start": True} if warm_start else {}
    flags = {
        "edges": edges,
        "source": source,
        "target": target,
        "time": time,
        "weight": weight,
        "items": items,
    }
    if path and any(flags.values()):
        raise JobError("Give a job file or --edges and its flags, not both. To change a job file's keys, use --set.")
    chosen, overrides = (path, overrides) if path else (_draft(flags, overrides), {})
    api.run(chosen, overrides=overrides, until=until, force=force)  # type: ignore[arg-type]


def submit(
    address: Annotated[str, Option(metavar="URL", help="The cluster's dashboard, such as http://127.0.0.1:8265.")],
    job: JobFile = None,
    output: Output = None,
    settings: Settings = None,
    until: Until = None,
    force: Force = False,
    detach: Annotated[bool, Option("--detach", help="Print the job's id and return.")] = False,
    attach: Annotated[str | None, Option(metavar="ID", help="Follow a job that was submitted earlier.")] = None,
) -> None:
    """Run a job on a Ray cluster, follow its logs and exit with its status."""
    from sage.api import find_own_modules
    from sage.cluster.dashboard import Dashboard
    from sage.cluster.jobs import submit_job
    from sage.core.jobfile import job_folder, load_job

    path, overrides = job_and_overrides(job, settings, output)
    flags = [*(["--until", until] if until else []), *(["--force"] if force else [])]
    if attach is not None:
        if path or overrides or flags or detach or not attach:
            raise JobError(f"--attach {attach}: give it only a submitted job's id and --address.")
        raise typer.Exit(Dashboard(address).follow(attach))
    if path is None:
        raise JobError("Name the job file to submit, or a submitted job with --attach ID.")
    find_own_modules(job_folder(path))
    raise typer.Exit(submit_job(load_job(path, overrides), flags, address, detach))
