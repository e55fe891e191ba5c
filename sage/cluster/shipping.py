"""What travels with a job: Sage, the user's classes, and the libraries that the cluster lacks."""

import importlib.util
import shutil
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from sage.core.errors import JobError, MissingLibrary
from sage.core.job import Job
from sage.core.sections import Edges, Nodes

_UPLOAD_LIMIT = 100 << 20
_SECONDS_TO_INSTALL = 1800


def own_code(job: Job | None) -> dict[str, Path]:
    """By their names in the upload: the packages of the user's classes and, for a lone module, those beside it."""
    files = {}
    for name in job.own_classes if job else []:
        spec = importlib.util.find_spec(name.partition(":")[0].partition(".")[0])
        if spec is None:
            raise JobError(f"Cannot find {name!r}. Put its module beside the job file or in the current folder.")
        if spec.name == "sage":
            continue
        for package in map(Path, spec.submodule_search_locations or []):
            for path in package.rglob("*"):
                parts = path.relative_to(package).parts
                if path.is_file() and not any(part == "__pycache__" or part.startswith(".") for part in parts):
                    files["/".join((spec.name, *parts))] = path
        if not spec.submodule_search_locations and spec.origin:
            home = Path(spec.origin).parent
            modules = [Path(spec.origin)] if home.name == "site-packages" else home.glob("*.py")
            files |= {module.name: module for module in modules}
    if sum(path.stat().st_size for path in files.values()) > _UPLOAD_LIMIT:
        raise JobError("Your own code is over Ray's 100 MiB limit. Move data out of its package.")
    return files


_ONLY_TO_SERVE = ("fastapi", "prometheus-client", "uvicorn")
_ONLY_FOR_TEXT_TASKS = {"conllu", "sacrebleu", "transformers"}


def requirements(job: Job | None, paths: Iterable[str]) -> list[str]:
    """What this job needs on a node."""
    try:
        listed = metadata.requires("sage-graph") or []
    except metadata.PackageNotFoundError:
        raise MissingLibrary(
            "Sage is not installed here, so its dependencies are unknown. Run `pip install .`."
        ) from None
    extras = {"s3"} if any(path.startswith(("s3://", "s3a://")) for path in paths) else set()
    tables: list[Nodes | Edges] = [*job.nodes.values(), *job.edges.values()] if job else []
    if (job and job.text) or any(feature.encoder for table in tables for feature in table.features.values()):
        extras.add("text")
    needs, unused = [], {*_ONLY_TO_SERVE, *(() if job and job.text else _ONLY_FOR_TEXT_TASKS)}
    for need in map(Requirement, listed):
        if need.marker and "extra" in str(need.marker):
            if not any(need.marker.evaluate({"extra": extra}) for extra in extras):
                continue
            need.marker = None
        need.extras -= {"serve"}
        if need.name not in unused:
            needs.append(str(need))
    return needs


def to_install(needs: list[str], lacking: set[str], ray_version: str) -> list[str]:
    """For pip, which leaves alone what a node has. What is lacking comes at our version, and Ray stays as it is."""
    packages = []
    for need in map(Requirement, needs):
        version = ray_version if need.name == "ray" else _version_here(need.name) if need.name in lacking else None
        if version:
            need.specifier = Requirement(f"{need.name}=={Version(version).public}").specifier
        packages.append(str(need))
    return packages


def _version_here(name: str) -> str | None:
    return next((it.version for it in metadata.distributions(name=name)), None)


def runtime_env(folder: Path, files: dict[str, str | Path], packages: list[str]) -> dict[str, Any]:
    """Fills `folder` with these texts and copies.

    Sage goes apart from them. Ray unpacks an upload into a folder named by its content, so on each node Numba's
    cache there serves every job of this version of Sage, and no other version.
    """
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copy(content, folder / name)
        else:
            (folder / name).write_text(content, "utf-8")
    shipped = {"working_dir": str(folder), "py_modules": [str(Path(__file__).parents[1])], "excludes": ["__pycache__"]}
    return shipped | ({"pip": packages, "config": {"setup_timeout_seconds": _SECONDS_TO_INSTALL}} if packages else {})
