"""Published versions. Each is a manifest that names the segments it is made of."""

import fcntl
import os
import re
import uuid
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

from sage.core.errors import LostRace, StoreError
from sage.core.files import Folder
from sage.store.segments import Segment, manifest_text, read_manifest

Version = dict[str, Any]
INGESTED = "graphs/latest.json"
LOCK = ".lock"


def _file(number: int) -> str:
    return f"versions/{number:08d}.json"


def version_numbers(output: Folder) -> list[int]:
    return [int(name[:-5]) for name in (output / "versions").names() if re.fullmatch(r"\d{8}\.json", name)]


def completed(version: Version) -> Version:
    """What a manifest leaves out is as it would be for a run.

    `previous` is where a rollback goes, and `origin` the run that trained the weights. A version is the one that it
    `follows` with its `own_changes`. `changes` are all those since the export, and `deltas` what they came to.
    """
    number = version["version"]
    run = {"kind": "run", "previous": number - 1, "origin": number, "follows": None, "own_changes": [], "erased": None}
    return run | {"changes": [], "deltas": [], "since_export": {}, "since_training": {}} | version


def read_version(output: Folder, number: int) -> Version:
    return completed(read_manifest(output, _file(number)))


def has_version(output: Folder, number: int) -> bool:
    return output.exists(_file(number))


def all_versions(output: Folder) -> list[Version]:
    return [read_version(output, number) for number in version_numbers(output)]


def live_version(output: Folder) -> Version | None:
    numbers = version_numbers(output)
    return read_version(output, numbers[-1]) if numbers else None


def segments_of(version: Version) -> list[str]:
    """Those that answering queries needs."""
    return [version["graph"], version["weights"], version["model"], *version["deltas"]]


def is_whole(output: Folder, version: Version) -> bool:
    return all(Segment(output, name).complete for name in segments_of(version))


def whole_version(output: Folder, number: int) -> Version:
    if number not in (numbers := version_numbers(output)):
        raise StoreError(f"{output} has no version {number}. Its versions go from 1 to {len(numbers)}.")
    if not is_whole(output, version := read_version(output, number)):
        raise StoreError(f"Version {number} of {output} was pruned. `sage info` lists the versions that are kept.")
    return version


def new_segment(output: Folder, folder: str, number: int) -> Segment:
    """For version `number`. Once that exists, such a segment is garbage unless a version names it."""
    return Segment(output, f"{folder}/{number:08d}-{uuid.uuid4().hex[:12]}")


def publish(output: Folder, after: Version | None, content: Version) -> Version:
    """Create the version that follows `after`. Of two writers that both try, one is told that it lost."""
    number = after["version"] + 1 if after else 1
    version = content | {"version": number, "published": datetime.now(UTC).isoformat(timespec="seconds")}
    version.pop("format", None)
    try:
        (output / "versions").create_text(f"{number:08d}.json", manifest_text(version))
    except FileExistsError:
        raise LostRace(
            f"{output}: another run published version {number} first. This run's work is kept: "
            "run the job again to publish it on top."
        ) from None
    return completed(version)


def rewrite(output: Folder, version: Version) -> None:
    """Only erasure changes a version that is published."""
    output.write_text(_file(version["version"]), manifest_text({k: it for k, it in version.items() if k != "format"}))


def show_report(output: Folder, version: Version) -> None:
    """Copy a version's report to the top of the output."""
    for name in ("report.json", "report.html"):
        output.write_text(name, Segment(output, version["model"]).fetch(name).read_text("utf-8"))


@contextmanager
def taking_turns(output: Folder) -> Iterator[None]:
    """Writers on one machine wait for each other, which spares them a lost race."""
    from filelock import FileLock

    output.path().mkdir(parents=True, exist_ok=True)
    with FileLock(output.path(LOCK)):
        yield


def hold(output: Folder, number: int, reader: object) -> None:
    """On a disk, keep a version from being pruned while its reader lives."""
    if not output.remote:
        with suppress(OSError):  # not every file system has locks
            weakref.finalize(reader, os.close, file := os.open(output.path(_file(number)), os.O_RDONLY))
            fcntl.flock(file, fcntl.LOCK_SH)


def is_held(output: Folder, number: int) -> bool:
    with output.path(_file(number)).open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError:
            return True
    return False


def note_ingested(output: Folder, content: dict[str, Any]) -> None:
    output.write_text(INGESTED, manifest_text(content))


def last_ingested(output: Folder) -> dict[str, Any] | None:
    return read_manifest(output, INGESTED) if output.exists(INGESTED) else None
