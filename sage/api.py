"""The Python entry points."""

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

from sage.core.jobfile import JobSource, job_folder, load_job

if TYPE_CHECKING:
    from sage.query.model import Model


def find_own_modules(*folders: str) -> None:
    """Let a job's `module:Class` names be found in these folders and the current one."""
    sys.path += [folder for folder in (*folders, os.getcwd()) if folder not in sys.path and os.path.isdir(folder)]


def load(location: str | os.PathLike[str]) -> "Model":
    """The live version of a run's output, which may be any fsspec URL."""
    from sage.query.model import Model

    find_own_modules()
    return Model(location)


@overload
def run(job: JobSource, *, until: None = None, **options: Any) -> "Model": ...
@overload
def run(job: JobSource, *, until: Literal["ingest", "train"], **options: Any) -> None: ...
def run(  # type: ignore[misc]
    job: JobSource,
    *,
    until: str | None = None,
    output: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    force: bool = False,
    quiet: bool = False,
) -> "Model | None":
    """Run a job file, a dict or a Job, and return the model, or None if `until` stops the run early.

    `overrides` maps dotted keys, such as "train.epochs", to values.
    """
    from sage.core.progress import Reporter

    checked = load_job(job, {**(overrides or {}), **({} if output is None else {"output": output})})
    find_own_modules(job_folder(job))
    from sage.pipeline import run_job

    run_job(checked, Reporter(quiet), until, force)
    return None if until else load(str(checked.output))
