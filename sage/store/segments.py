"""A segment: an immutable folder of files, complete once its manifest exists."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from sage.core.errors import StoreError
from sage.core.files import Folder, fingerprint, noted_checksum
from sage.core.memory import reserve
from sage.store.cache import Cache, EntryWriter

FORMAT = 2
MANIFEST = "manifest.json"


def read_manifest(folder: Folder, name: str) -> dict[str, Any]:
    damaged = StoreError(f"{folder}/{name} is missing or damaged. Restore it, or run the job into a new output.")
    try:
        manifest: dict[str, Any] = json.loads(folder.read_text(name))
        found = int(manifest["format"])
    except FileNotFoundError, ValueError, KeyError, TypeError:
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
        self.spread: dict[str, Any] = {}  # arrays that are still on the hosts that wrote them
        self.opened: dict[str, Any] = {}  # what readers have mapped, since first touching a page is slow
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
    def writing(self, name: str, mirrored: bool = True) -> Iterator[Path]:
        with self.folder.writing(name, mirrored) as path:
            yield path
            self.written[name] = noted_checksum(path)

    @contextmanager
    def appending(self, name: str, shape: tuple[int, int]) -> Iterator[tuple[np.ndarray, Callable[[np.ndarray], None]]]:
        """A float32 .npy file, mapped, and a function that adds its next rows. Read it once the block has ended."""

        def append(rows: np.ndarray) -> None:
            digest.update(rows.data)  # now, while they are in the cache
            file.write(rows.data)

        with self.folder.writing(name) as path:
            mapped = np.lib.format.open_memmap(path, "w+", np.float32, shape)
            with path.open("r+b") as file:
                reserve(file, mapped.offset + mapped.nbytes)  # writes are faster into blocks that exist
                digest = xxhash.xxh3_64(file.read(mapped.offset))
                yield np.asarray(mapped), append
                assert file.tell() == mapped.offset + mapped.nbytes
            self.written[name] = noted_checksum(path, digest.hexdigest())

    def put_array(self, name: str, values: np.ndarray) -> None:
        with self.writing(f"{name}.npy") as path:
            np.save(path, values, allow_pickle=False)

    def finish(self, content: dict[str, Any]) -> None:
        self.folder.write_text(MANIFEST, manifest_text({**content, "files": dict(sorted(self.written.items()))}))
        for name in set(self.folder.files()) - {MANIFEST, *self.written}:  # left by a run that died
            self.folder.remove(name)

    def described(self, key: str) -> Any:
        return (self.about or self.manifest)[key]

    @property
    def files(self) -> dict[str, str]:
        return self.written or self.manifest["files"]

    def fetch(self, name: str) -> Path:
        return self.folder.fetch(name, self.files[name])

    def _mapped(self, file: str) -> np.ndarray:
        mapped = self.opened.get(file)
        if mapped is None:
            mapped = np.asarray(np.load(self.fetch(file), mmap_mode="c"))
            if not self.written:  # a writer would hold every page that it ever read
                self.opened[file] = mapped
        return mapped

    def _array_parts(self, name: str) -> dict[str, range]:
        found = {file: re.fullmatch(rf"{re.escape(name)}\.rows-(\d+)-(\d+)\.npy", file) for file in self.files}
        return {file: range(int(match[1]), int(match[2])) for file, match in sorted(found.items()) if match}

    def array(self, name: str, rows: range | None = None) -> np.ndarray:
        """Mapped. One that several hosts wrote is joined in the cache, from only the parts that have these rows."""
        if name in self.spread:
            return self.spread[name]
        if f"{name}.npy" in self.files:
            return self._mapped(f"{name}.npy")[slice(None) if rows is None else slice(rows.start, rows.stop)]
        parts = self._array_parts(name)
        length = max(span.stop for span in parts.values())
        wanted = range(length) if rows is None else range(length)[rows.start : rows.stop]
        met = {file: span for file, span in parts.items() if span.start < wanted.stop and wanted.start < span.stop}
        if list(met.values()) == [wanted]:
            return self._mapped(next(iter(met)))

        def build(writer: EntryWriter) -> None:
            example = self._mapped(next(iter(met or parts)))
            writer.put("rows", np.zeros_like(example[: min(1, len(wanted))]), max(len(wanted) - 1, 0))
            for file, span in met.items():
                first, stop = max(span.start, wanted.start), min(span.stop, wanted.stop)
                writer.put("rows", self._mapped(file)[first - span.start : stop - span.start], first - wanted.start)

        key = fingerprint([self.files[file] for file in met], name, wanted.start, wanted.stop)
        return np.asarray(self.cache.entry(f"joined-{key}", build)["rows"])


def array_part(name: str, rows: range) -> str:
    return f"{name}.rows-{rows.start:012d}-{rows.stop:012d}.npy"
