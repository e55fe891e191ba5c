"""From a file, a dict or a Job, with overrides, to a checked Job with absolute paths."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

import yaml
from pydantic import ValidationError

from sage.core.errors import JobError
from sage.core.files import Folder, absolute, redact
from sage.core.job import Job

JobSource = str | os.PathLike[str] | Mapping[str, Any] | Job


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.tag != "tag:yaml.org,2002:merge":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(None, None, f"{key.value!r} is given twice", key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"  # a column may be called `on` or `2024`
        return super().construct_mapping(node, deep)


def _parse(text: str, place: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}" if mark else ""
        raise JobError(f"{place}{line}: {getattr(error, 'problem', error)}. Fix the YAML.") from None


def parse_overrides(assignments: list[str]) -> dict[str, Any]:
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise JobError(f"--set {assignment}: expected KEY=VALUE, such as train.epochs=5.")
        try:
            overrides[key] = _parse(value, f"--set {key}")
        except JobError:
            if value.lstrip().startswith(("[", "{")):
                raise
            overrides[key] = value  # such as %d/%m/%Y or *.csv
    return overrides


def _copy(value: Any) -> Any:
    return {key: _copy(inner) for key, inner in value.items()} if isinstance(value, Mapping) else value


def path_slots(settings: dict[str, Any]) -> Iterator[tuple[dict[str, Any], str]]:
    """Each (section, key) that holds a path."""
    slots: list[tuple[Any, str]] = [(settings, "output")]
    slots += [(settings.get("split"), part) for part in ("valid", "test", "context")]
    slots += [(settings.get("text"), key) for key in ("path", "syntax", "knowledge")]
    for group in (settings.get("nodes"), settings.get("edges")):
        slots += [(table, "path") for table in group.values()] if isinstance(group, dict) else []
    for section, key in slots:
        if isinstance(section, dict) and isinstance(section.get(key), str | os.PathLike):
            yield section, key


def anchor(settings: dict[str, Any], base: str) -> None:
    text = settings.get("text")
    if isinstance(text, dict) and isinstance(it := text.get("encoder"), str) and os.path.isdir(absolute(it, base)):
        text["encoder"] = absolute(it, base)  # any other is a name on the hub
    for section, key in path_slots(settings):
        section[key] = absolute(section[key], base)


def override(settings: dict[str, Any], overrides: Mapping[str, Any]) -> None:
    for dotted, value in overrides.items():
        *parents, key = dotted.split(".")
        section = settings
        for parent in parents:
            if section.get(parent) is None:
                section[parent] = {}
            if parent == "model" and isinstance(section[parent], str):
                section[parent] = {"name": section[parent]}
            section = section[parent]
            if not isinstance(section, dict):
                raise JobError(f"--set {dotted}: {parent!r} is a value, not a section.")
        section[key] = _copy(value)


def job_folder(source: JobSource) -> str:
    """Where a job's relative paths and its own modules start."""
    return os.path.dirname(absolute(source)) if isinstance(source, str | os.PathLike) else os.getcwd()


def load_job(source: JobSource, overrides: Mapping[str, Any] | None = None) -> Job:
    """Paths in a file start at its folder; all others start at the current one."""
    place = "job"
    if isinstance(source, Job):
        settings = source.model_dump(exclude_unset=True)
    elif isinstance(source, Mapping):
        settings = _copy(source)
    elif not isinstance(source, str | os.PathLike):
        raise JobError(f"A {type(source).__name__} is not a job. Give a job file's path, a dict or a sage.Job.")
    else:
        place = redact(os.fspath(source))
        try:
            settings = _parse(Folder(job_folder(source)).read_text(os.path.basename(source)), place)
        except (OSError, UnicodeError) as error:
            reason = getattr(error, "strerror", None) or error
            raise JobError(f"{place}: cannot read the job file ({reason}). Name a UTF-8 YAML file.") from None
        if not isinstance(settings, dict):
            raise JobError(f"{place}: not a job file, which has keys such as `edges`. For a table use --edges.")
    anchor(settings, job_folder(source))
    override(settings, overrides or {})
    anchor(settings, ".")
    try:
        return Job.model_validate(settings)
    except ValidationError as error:
        raise JobError(f"{place}: {_explain(error)}") from None


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    keys = [str(part) for part in first["loc"] if "[" not in str(part)]
    place = f"{'.'.join(keys)}: " if keys else ""
    message = first["msg"].removeprefix("Value error, ").rstrip(".")
    if first["type"] == "missing":
        return f"{place}this key is required. Add it."
    found = f" (found {first['input']!r})" if isinstance(first["input"], str | int | float | None) else ""
    quotes = " Put quotes around it." * (first["type"] == "string_type" and isinstance(first["input"], int | float))
    return f"{place}{message}{found}.{quotes}"
