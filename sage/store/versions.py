"""Published versions. Each is a manifest that names the segments it is made of."""

import re
from datetime import UTC, datetime
from typing import Any

from sage.core.errors import StoreError
from sage.core.files import Folder
from sage.store.segments import manifest_text, read_manifest

_INGESTED = "graphs/latest.json"


def version_numbers(output: Folder) -> list[int]:
    return [int(name[:-5]) for name in (output / "versions").names() if re.fullmatch(r"\d{8}\.json", name)]


def read_version(output: Folder, number: int) -> dict[str, Any]:
    return read_manifest(output / "versions", f"{number:08d}.json")


def live_version(output: Folder) -> dict[str, Any] | None:
    numbers = version_numbers(output)
    return read_version(output, numbers[-1]) if numbers else None


def publish(output: Folder, after: dict[str, Any] | None, content: dict[str, Any]) -> dict[str, Any]:
    """Create the version that follows `after`. Of two writers that both try, one is told that it lost."""
    number = after["version"] + 1 if after else 1
    version = {"version": number, "published": datetime.now(UTC).isoformat(timespec="seconds"), **content}
    try:
        (output / "versions").create_text(f"{number:08d}.json", manifest_text(version))
    except FileExistsError:
        raise StoreError(
            f"{output}: another run published version {number} first. This run's work is kept: "
            "run the job again to publish it on top."
        ) from None
    return version


def note_ingested(output: Folder, content: dict[str, Any]) -> None:
    output.write_text(_INGESTED, manifest_text(content))


def last_ingested(output: Folder) -> dict[str, Any] | None:
    return read_manifest(output, _INGESTED) if output.exists(_INGESTED) else None
