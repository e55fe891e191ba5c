"""Deleting the segments that only old updates need."""

import re
import shutil
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from sage.core.files import Folder
from sage.store import versions
from sage.store.versions import Version

_FOLDERS = ("graphs", "weights", "models", "deltas", "changes")
_EXPORTS_KEPT = 2
_GRACE = timedelta(days=1)  # for readers of object storage, who cannot say what they have open


def stored_segments(output: Folder) -> list[str]:
    return [f"{folder}/{name}" for folder in _FOLDERS for name in (output / folder).names() if "." not in name]


def named_by(kept: list[Version], every: list[Version]) -> set[str]:
    names = {name for it in kept for name in (*versions.segments_of(it), it.get("first") or "")}
    return names | {name for it in every for name in it["own_changes"]}


def remove_segment(output: Folder, name: str) -> None:
    (output / name).remove("manifest.json")  # first, so that no half of one looks whole
    output.remove(name)
    for cache in (output.scratch, output.mirror / "cache"):
        shutil.rmtree(cache / name, ignore_errors=True)


def prune(output: Folder) -> None:
    """Keep every run, the versions of the last two exports, and what readers have open."""
    every = versions.all_versions(output)
    recent = list(dict.fromkeys(it["model"] for it in reversed(every)))[:_EXPORTS_KEPT]

    def in_use(version: Version, successor: Version) -> bool:
        if output.remote:
            return datetime.now(UTC) - datetime.fromisoformat(successor["published"]) < _GRACE
        return versions.is_held(output, version["version"])

    kept = [it for it, after in pairwise(every) if it["kind"] == "run" or it["model"] in recent or in_use(it, after)]
    for name in set(stored_segments(output)) - named_by([*kept, every[-1]], every):
        if (match := re.fullmatch(r"\w+/(\d{8})-\w+", name)) and int(match[1]) <= every[-1]["version"]:
            remove_segment(output, name)
