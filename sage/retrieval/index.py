"""A FAISS index over vectors: its kind follows from their number, and its effort from measured recall."""

import math
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from sage.core.errors import JobError
from sage.core.ragged import Ragged, is_in
from sage.core.threads import thread_count
from sage.retrieval.exact import NOTHING, exact_search, in_rank_order
from sage.retrieval.inverted import fill_lists

FLAT_UP_TO, UNCOMPRESSED_UP_TO = 100_000, 2_000_000
TARGET_RECALL, RECALL_AT, TUNING_QUERIES = 0.99, 20, 600
_BULK = 64
_RESCORED = 4


def _create(factory: str, width: int) -> Any:
    import faiss

    try:
        return faiss.index_factory(width, factory, faiss.METRIC_INNER_PRODUCT)
    except RuntimeError as error:
        raise _refusal(factory, error) from None


def _refusal(factory: str, error: RuntimeError) -> JobError:
    reason = str(error).rpartition("failed: ")[2].strip()
    return JobError(f"index: FAISS cannot build {factory!r} ({reason}). Use `auto`, or a string such as 'HNSW32'.")


def check_factory(factory: str, width: int) -> None:
    if factory not in ("auto", "none"):
        _create(factory, _padded_width(width, factory))


def _padded_width(width: int, factory: str) -> int:
    """Product quantisers need a width that divides evenly, which a bias coordinate spoils."""
    parts = math.lcm(*map(int, re.findall(r"PQ(\d+)", factory)), 1)
    return -(-width // parts) * parts


def _widened(vectors: np.ndarray, width: int) -> np.ndarray:
    return vectors if vectors.shape[1] == width else np.pad(vectors, ((0, 0), (0, width - vectors.shape[1])))


def choose_factory(count: int, total: int) -> str:
    """For a shard of `count` vectors, out of `total`."""
    if count <= FLAT_UP_TO and total <= UNCOMPRESSED_UP_TO:
        return "Flat"
    return inverted_factory(count, total)


def inverted_factory(count: int, total: int) -> str:
    return f"IVF{1 << round(math.log2(count) / 2 + 0.5)},{'Flat' if total <= UNCOMPRESSED_UP_TO else 'SQ8'}"


class Index:
    """`about` holds the kind and settings; with none, every search is exact."""

    def __init__(
        self, vectors: np.ndarray, about: dict[str, Any] | None = None, load: Callable[[], Any] | None = None
    ) -> None:
        self.vectors, self.about, self._load = vectors, about, load

    @classmethod
    def open(cls, vectors: np.ndarray, about: dict[str, Any] | None, path: Callable[[], Path]) -> Index:
        def load() -> Any:
            import faiss

            return faiss.read_index(str(path()), faiss.IO_FLAG_MMAP_IFC)

        return cls(vectors, about, load)

    @classmethod
    def flat(cls, vectors: np.ndarray) -> Index:
        """Held in memory. For a few queries it is faster than `exact_search`, and loads no compiler."""

        def load() -> Any:
            (index := _create("Flat", vectors.shape[1])).add(vectors)
            return index

        return cls(vectors, {"kind": "Flat", "exact_scores": True, "effort": None}, load)

    @classmethod
    def build(cls, vectors: np.ndarray, queries: np.ndarray, factory: str, seed: int, biased: bool = False) -> Index:
        """`queries` are typical ones, on which search effort is set and recall measured.

        The last coordinate of `biased` vectors is a bias.
        """
        import faiss

        faiss.omp_set_num_threads(thread_count())
        built = _create(factory, _padded_width(vectors.shape[1], factory))
        random = np.random.default_rng(seed)
        inverted = faiss.try_extract_index_ivf(built)
        try:
            wanted = min(len(vectors), max(40 * inverted.nlist if inverted else 0, 20_000) * (not built.is_trained))
            sample = _widened(vectors[np.sort(random.choice(len(vectors), wanted, replace=False))], built.d)
            if re.fullmatch(r"IVF\d+,(Flat|SQ8)", factory):
                fill_lists(built, vectors, sample, biased)
            else:
                if not built.is_trained:
                    built.train(sample)
                for start in range(0, len(vectors), 1 << 17):
                    built.add(_widened(vectors[start : start + (1 << 17)], built.d))
        except RuntimeError as error:
            raise _refusal(factory, error) from None
        index = cls(
            vectors,
            {"kind": factory, "exact_scores": factory.endswith("Flat"), "effort": None},
            lambda: built,
        )
        knob, most = ("nprobe", inverted.nlist) if inverted else ("efSearch", 4096) if "HNSW" in factory else (None, 1)
        index._tune(queries, knob, most)
        return index

    def _tune(self, queries: np.ndarray, knob: str | None, most: int) -> None:
        assert self.about
        k = min(RECALL_AT, len(self.vectors))
        needed = exact_search(self.vectors, queries, k, Ragged.empty(len(queries)))[1][:, -1:]
        needed -= 1e-5 * (1 + np.abs(needed))  # a tie is as good as the row it ties with

        def recall(part: slice) -> float:
            return float(np.mean(self._fetch(queries[part], k)[1] >= needed[part]))

        effort = 4 if knob == "nprobe" else 16
        while knob:
            self.about["effort"] = f"{knob}={min(effort, most)}"
            self.__dict__.pop("_faiss", None)
            if effort >= most or recall(slice(1, None, 2) if len(queries) > 1 else slice(None)) >= TARGET_RECALL:
                break
            effort += effort // 2
        self.about |= {"recall": recall(slice(0, None, 2)), "recall_at": k}

    @cached_property
    def _faiss(self) -> Any:
        import faiss

        assert self._load and self.about
        index = self._load()
        if self.about["effort"]:
            faiss.ParameterSpace().set_index_parameters(index, self.about["effort"])
        return index

    def save(self, path: Path) -> None:
        import faiss

        faiss.write_index(self._faiss, str(path))

    def _wider(self, effort: float) -> Any:
        """Search settings that read so many times the tuned number of lists, where the index has lists."""
        import faiss

        index = self._faiss
        if effort <= 1 or not isinstance(index, faiss.IndexIVF):
            return None
        return faiss.SearchParametersIVF(nprobe=min(index.nlist, round(effort * index.nprobe)))

    def _fetch(self, queries: np.ndarray, count: int, effort: float = 1) -> tuple[np.ndarray, np.ndarray]:
        import faiss

        assert self.about
        faiss.omp_set_num_threads(min(thread_count(), len(queries)))  # the setting is each thread's own
        widened, settings = _widened(queries, self._faiss.d), self._wider(effort)
        if self.about["exact_scores"]:
            scores, rows = self._faiss.search(widened, count, params=settings)
            return rows, scores
        from sage.kernels.host import gather_dot

        rows = self._faiss.search(widened, _RESCORED * count, params=settings)[1]
        offsets = np.arange(len(rows) + 1) * rows.shape[1]
        scores = gather_dot(queries, self.vectors, offsets, np.maximum(rows, 0).ravel()).reshape(rows.shape)
        rows, scores = in_rank_order(rows, np.where(rows < 0, np.float32(-np.inf), scores))
        return rows[:, :count], scores[:, :count]

    def search(
        self,
        queries: np.ndarray,
        k: int,
        barred: Ragged,
        allowed: np.ndarray | None = None,
        exact: bool = False,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows and scores, (queries, k): k of them wherever k qualify, and then NOTHING.

        `barred` has a sorted list of rows for each query, and `allowed` is a mask over all rows.
        """
        share = 1.0 if allowed is None else np.count_nonzero(allowed) / len(self.vectors)
        flat = self.about is not None and self.about["kind"] == "Flat"
        if exact or not self.about or share < 0.1 or (flat and (len(queries) >= _BULK or share < 0.5)):
            return exact_search(self.vectors, queries, k, barred, None if allowed is None else np.flatnonzero(allowed))
        rows, scores = self._filtered(queries, k, barred, allowed, share**-1.5)
        for wider in (8, None):  # a filter may pass little near these queries, though much elsewhere
            if not len(short := (rows[:, -1] == NOTHING).nonzero()[0]):
                break
            call = (queries[short], k, barred.take(short), allowed)
            found = self._filtered(*call, wider * share**-1.5) if wider else self.search(*call, exact=True)
            rows[short], scores[short] = found
        return rows, scores

    def _filtered(
        self, queries: np.ndarray, k: int, barred: Ragged, allowed: np.ndarray | None, surplus: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fetch `surplus` times what is wanted, with more effort for the more distant results, and keep k."""
        spare = len(barred.values) if len(queries) < 2 else int(np.sort(barred.lengths)[9 * len(queries) // 10])
        count = min(len(self.vectors), math.ceil((k + spare) * surplus) + 2 * (allowed is not None))
        rows, scores = self._fetch(queries, max(count, k), (count / RECALL_AT) ** 0.4 * surplus**0.2)
        usable = rows >= 0 if allowed is None else (rows >= 0) & allowed[rows]
        if len(queries) == 1:  # the common query, kept to a few array operations
            usable &= rows != barred.values if spare == 1 else ~is_in(rows, barred.values)
            if len(found := usable[0].nonzero()[0]) >= k:
                return rows[:, found[:k]], scores[:, found[:k]]
        usable &= ~barred.contains(np.arange(len(rows))[:, None], rows)
        order = np.argsort(~usable, axis=1, kind="stable")[:, :k]
        return np.take_along_axis(np.where(usable, rows, NOTHING), order, 1), np.take_along_axis(scores, order, 1)
