"""A segment: an immutable folder of files, complete once its manifest exists."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sage.core.errors import StoreError
from sage.core.files import Folder, checksum, fingerprint
from sage.store.cache import Cache

FORMAT = 1
MANIFEST = "manifest.json"
_MOST_BYTES_VERIFIED = 64 << 20


def read_manifest(folder: Folder, name: str) -> dict[str, Any]:
    damaged = StoreError(f"{folder}/{name} is missing or damaged. Restore it, or run the job into a new output.")
    try:
        manifest: dict[str, Any] = json.loads(folder.read_text(name))
        found = int(manifest["format"])
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise damaged from None
    if found > FORMAT:
        raise StoreError(f"{folder}/{name} has format {found}, but this Sage reads up to {FORMAT}. Upgrade Sage.")
    if manifest.pop("checksum", None) not in (None, fingerprint(manifest)):
        raise damaged
    return manifest


def manifest_text(content: dict[str, Any]) -> str:
    stored = json.loads(json.dumps({"format": FORMAT, **content}))  # as a reader will see it
    return json.dumps(stored | {"checksum": fingerprint(stored)}, ensure_ascii=False)


class Segment:
    def __init__(self, output: Folder, name: str) -> None:
        self.output, self.name = output, name
        self.folder = output / name
        self.written: dict[str, str] = {}
        self.about: dict[str, Any] = {}  # what the manifest will say, while the segment is being written
        roots = [] if output.remote else [output.path("cache")]
        self.cache = Cache([root / name for root in (*roots, output.mirror / "cache")])

    def __reduce__(self) -> tuple[type, tuple[Folder, str]]:
        return Segment, (self.output, self.name)

    @property
    def complete(self) -> bool:
        return self.folder.exists(MANIFEST)

    @cached_property
    def manifest(self) -> dict[str, Any]:
        return read_manifest(self.folder, MANIFEST)

    @property
    def content_id(self) -> str:
        return fingerprint(self.manifest["files"])

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        with self.folder.writing(name) as path:
            yield path
            self.written[name] = checksum(path)

    def put_array(self, name: str, values: np.ndarray) -> None:
        with self.writing(f"{name}.npy") as path:
            np.save(path, values, allow_pickle=False)

    def finish(self, content: dict[str, Any]) -> None:
        self.folder.write_text(MANIFEST, manifest_text({**content, "files": dict(sorted(self.written.items()))}))

    def described(self, key: str) -> Any:
        return (self.about or self.manifest)[key]

    def fetch(self, name: str, verify: bool = True) -> Path:
        return self.folder.fetch(name, self.written.get(name) or self.manifest["files"][name], verify)

    def array(self, name: str) -> np.ndarray:
        """Mapped, so a large local file's checksum is read only if it does not open."""
        path = self.fetch(f"{name}.npy", verify=False)
        if not self.folder.remote and path.stat().st_size <= _MOST_BYTES_VERIFIED:
            self.fetch(f"{name}.npy")
        try:
            return np.asarray(np.load(path, mmap_mode="c"))
        except (ValueError, EOFError):
            self.fetch(f"{name}.npy")
            raise
