"""Mapped arrays on a local disk, derived from the store and rebuilt when missing or changed."""

import json
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sage.core.files import write_at
from sage.core.memory import budget

CACHE_FORMAT = 1
_INDEX = "index.json"


class EntryWriter:
    """Fills one cache entry. Threads may write different rows of an array at once."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._arrays: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()

    def put(self, name: str, values: np.ndarray, at: int | None = None) -> None:
        """Write rows at a position, or else after the last."""
        with self._lock:
            shape = self._arrays.setdefault(name, {"dtype": values.dtype.str, "shape": [0, *values.shape[1:]]})
            assert shape["dtype"] == values.dtype.str, name
            at = shape["shape"][0] if at is None else at
            shape["shape"][0] = max(shape["shape"][0], at + len(values))
        write_at(self.folder / name, at * values[:1].nbytes, np.ascontiguousarray(values))

    def put_tables(self, name: str, tables: Iterator[pa.Table]) -> None:
        """Joined into as few chunks as the memory budget allows."""
        held = [next(tables)]
        with pa.ipc.new_file(str(self.folder / name), held[0].schema) as writer:
            for table in tables:
                if sum(it.nbytes for it in held) > budget() // 8:
                    writer.write_table(pa.concat_tables(held).combine_chunks())
                    held = []
                held.append(table)
            writer.write_table(pa.concat_tables(held).combine_chunks())

    def finish(self) -> None:
        files = {path.name: _state(path) for path in self.folder.iterdir()}
        (self.folder / _INDEX).write_text(json.dumps({"arrays": self._arrays, "files": files}))


def _state(path: Path) -> list[int]:
    state = path.stat()
    return [state.st_size, state.st_mtime_ns]


def _open_entry(folder: Path) -> dict[str, Any] | None:
    try:
        index = json.loads((folder / _INDEX).read_text())
        if any(_state(folder / name) != state for name, state in index["files"].items()):
            return None
    except OSError, ValueError, KeyError, TypeError:
        return None
    entry: dict[str, Any] = {}
    for name, (size, _) in index["files"].items():
        form = index["arrays"].get(name)
        if form is None:
            entry[name] = pa.ipc.open_file(pa.memory_map(str(folder / name))).read_all()
        elif size:
            # Copy-on-write: Numba would compile every kernel again for read-only arrays.
            entry[name] = np.asarray(np.memmap(folder / name, form["dtype"], "c", shape=tuple(form["shape"])))
        else:
            entry[name] = np.empty(form["shape"], form["dtype"])
    return entry


def _writable(folder: Path) -> bool:
    return os.access(folder, os.W_OK) if folder.exists() else _writable(folder.parent)


class Cache:
    """Entries are looked for in each root, and built in the first that can be written."""

    def __init__(self, roots: list[Path]) -> None:
        self._roots = [root / f"v{CACHE_FORMAT}" for root in roots]
        self._open: dict[str, dict[str, Any]] = {}

    def __reduce__(self) -> tuple[type, tuple[list[Path]]]:
        return Cache, ([root.parent for root in self._roots],)

    @property
    def root(self) -> Path:
        root = next((root for root in self._roots if _writable(root)), self._roots[-1])
        root.mkdir(parents=True, exist_ok=True)
        return root

    def _find(self, name: str) -> dict[str, Any] | None:
        return next((entry for root in self._roots if (entry := _open_entry(root / name)) is not None), None)

    @contextmanager
    def _locked(self, name: str) -> Iterator[None]:
        from filelock import FileLock

        with FileLock(self.root / f".{name}.lock", thread_local=False):  # an actor's calls change threads
            yield

    @contextmanager
    def scratch(self, name: str) -> Iterator[Path]:
        """An empty folder that only this caller uses, removed afterwards."""
        with self._locked(name):
            folder = self.root / f".{name}"
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            try:
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)

    def forget(self, prefix: str) -> None:
        """Free the disk that these entries take. Whoever has them mapped keeps them."""
        for folder in self.root.glob(f"{prefix}*"):
            self._open.pop(folder.name, None)
            with self._locked(folder.name):
                shutil.rmtree(folder, ignore_errors=True)

    def entry(self, name: str, build: Callable[[EntryWriter], None], again: bool = False) -> dict[str, Any]:
        """An entry's arrays and tables. `build` runs if it is not there, or if asked to run `again`."""
        entry = None if again else self._open.get(name) or self._find(name)
        if entry is None:
            with self.scratch(name) as folder:
                if again or self._find(name) is None:
                    writer = EntryWriter(folder)
                    build(writer)
                    writer.finish()
                    shutil.rmtree(self.root / name, ignore_errors=True)
                    folder.rename(self.root / name)
                entry = self._find(name)
        assert entry is not None
        self._open[name] = entry
        return entry
