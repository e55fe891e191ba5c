"""Writing a model's states, vectors and indexes into its segment."""

from collections.abc import Callable
from contextlib import ExitStack
from importlib.util import find_spec
from typing import Protocol

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.errors import TrainingError
from sage.core.files import write_at
from sage.core.progress import Reporter
from sage.core.seeds import derive
from sage.inference.states import Pass, Rows, States
from sage.inference.sweep import sweep
from sage.retrieval.index import Index
from sage.store.graph import StoredGraph
from sage.store.segments import Segment

_FEWEST_TO_COLLAPSE = 20


class Embedder(Protocol):
    """A model as passes over the graph."""

    graph: StoredGraph
    gates: np.ndarray

    @property
    def lists(self) -> Adjacency: ...

    def given_states(self) -> dict[str, Rows]:
        """States that the graph already holds."""

    def passes(self, whole_graph: bool) -> list[Pass]: ...


def _check_vectors(name: str, totals: np.ndarray, must_differ: bool) -> None:
    """Refuse vectors that are not finite or, where they `must_differ`, all point one way.

    `totals` is their sum, followed by how many are not zero.
    """
    summed, count = totals[:-1], totals[-1]
    if not np.isfinite(summed).all():
        raise TrainingError(
            f"Some {name} vectors are not finite, so nothing was published. "
            "Lower train.learning_rate, or scale the vector features."
        )
    if must_differ and (not count or (count >= _FEWEST_TO_COLLAPSE and np.linalg.norm(summed) > 0.9999 * count)):
        raise TrainingError(
            f"The {name} vectors have collapsed to one point, so nothing was published. "
            "Lower train.learning_rate, or give the nodes ids or features that tell them apart."
        )


def export_states(embedder: Embedder, model: Segment, reporter: Reporter) -> None:
    graph, given = embedder.graph, embedder.given_states()
    with reporter.stage("export") as stage, ExitStack() as files:

        def allocate(name: str, shape: tuple[int, int]) -> tuple[np.ndarray, Callable[[int, np.ndarray], None]]:
            path = files.enter_context(model.writing(f"states/{name}.npy"))
            mapped = np.lib.format.open_memmap(path, "w+", np.float32, shape)

            def write(start: int, rows: np.ndarray) -> None:
                rows = np.ascontiguousarray(rows, np.float32)
                if "/" in name:
                    totals.setdefault(name, []).append(np.append(rows.sum(axis=0), rows.any(axis=1).sum()))
                write_at(path, mapped.offset + start * mapped.strides[0], rows)  # faster than faulting pages in

            return np.asarray(mapped), write

        totals: dict[str, list[np.ndarray]] = {}
        states = sweep(graph, embedder.lists, embedder.passes(True), States(dict(given)), allocate)
        for name, sums in totals.items():
            _check_vectors(name, np.sum(sums, axis=0, dtype=float), name == f"similar/{graph.job.candidate_type}")
        model.about["states"] = {name: rows.first for name, rows in states.stored.items() if name not in given}
        model.put_array("gates", embedder.gates)
        stage.count, stage.unit = graph.num_nodes, "nodes"


def index_spaces(graph: StoredGraph, model: Segment, reporter: Reporter) -> None:
    job = graph.job
    model.about["indexes"] = {}
    if job.index == "none":
        return
    if job.index == "auto" and find_spec("faiss") is None:
        reporter.say("FAISS is not installed, so there is no index and every search is exact.")
        return
    asked_by = {f"similar/{job.candidate_type}": f"similar/{job.candidate_type}"}
    if job.predicts_links:
        asked_by[f"candidate/{job.candidate_type}"] = f"query/{job.query_type}"
    with reporter.stage("index") as stage:
        for name, queries in asked_by.items():
            vectors = model.array(f"states/{name}")
            index = Index.build(vectors, model.array(f"states/{queries}"), job.index, derive(job.seed, "index"))
            with model.writing(f"indexes/{name}.faiss") as path:
                index.save(path)
            model.about["indexes"][name] = index.about
            stage.count, stage.unit = stage.count + len(vectors), "vectors"


def open_index(model: Segment, name: str) -> Index:
    about = model.described("indexes").get(name)
    return Index.open(model.array(f"states/{name}"), about, lambda: model.fetch(f"indexes/{name}.faiss"))
