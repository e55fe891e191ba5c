"""The ids that must never be stored again. Only their digests are kept."""

import hashlib
import uuid
from functools import cached_property

import numpy as np
import pyarrow as pa

from sage.core.files import Folder, fingerprint
from sage.core.ragged import is_in
from sage.store.segments import manifest_text, read_manifest
from sage.tables.ids import TEXT, as_integer, stable_keys

ERASED = "name an erased id"


def _digest(node_type: str, value: int | str) -> str:
    return hashlib.sha256(f"{node_type}\0{value}".encode()).hexdigest()


def _hints(node_type: str, ids: pa.Array) -> np.ndarray:
    """A fast, short hash, which picks the few ids that are worth a digest."""
    return (stable_keys(ids, node_type) >> np.uint64(32)).astype(np.int64)


class Erased:
    """Each erasure has a file of its own, so two at once lose nothing."""

    def __init__(self, output: Folder) -> None:
        self._output, self._folder = output, output / "erased"
        self._names = [name for name in self._folder.names() if not name.startswith(".")]

    @property
    def stamp(self) -> str | None:
        return fingerprint(self._names) if self._names else None

    @cached_property
    def _records(self) -> dict[str, tuple[np.ndarray, set[str]]]:
        found: dict[str, tuple[list[int], set[str]]] = {}
        for name in self._names:
            for node_type, record in read_manifest(self._folder, name)["node_types"].items():
                hints, digests = found.setdefault(node_type, ([], set()))
                hints += record["hints"]
                digests.update(record["digests"])
        return {name: (np.sort(hints), digests) for name, (hints, digests) in found.items()}

    def among(self, node_type: str, ids: pa.Array) -> np.ndarray:
        """Which of these ids are erased. 7 and '7' are one id."""
        found = np.zeros(len(ids), bool)
        if node_type in self._records and len(ids):
            hints, digests = self._records[node_type]
            likely = np.flatnonzero(is_in(_hints(node_type, ids), hints))
            coded = ids.take(likely).dictionary_encode()
            erased = np.array([_digest(node_type, it) in digests for it in coded.dictionary.to_pylist()], bool)
            found[likely] = erased[np.asarray(coded.indices)]
        return found

    def adding(self, ids: dict[str, pa.Array]) -> Erased:
        records = {}
        for name, given in ids.items():
            if len(texts := given.filter(~self.among(name, given)).unique().cast(TEXT)):
                # The type's ids may be integers in one run and text in the next.
                numbers = pa.array([it for it in map(as_integer, texts.to_pylist()) if it is not None], pa.int64())
                hints = sorted([*_hints(name, texts).tolist(), *_hints(name, numbers).tolist()])
                records[name] = {"hints": hints, "digests": sorted(_digest(name, it) for it in texts.to_pylist())}
        if records:
            self._folder.write_text(f"{uuid.uuid4().hex}.json", manifest_text({"node_types": records}))
        return Erased(self._output)

    def withdraw_to(self, earlier: Erased) -> None:
        for name in set(self._names) - set(earlier._names):
            self._folder.remove(name)
