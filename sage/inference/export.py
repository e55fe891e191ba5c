"""Writing a model's states and vectors into its segment."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np

from sage.core.adjacency import Adjacency
from sage.core.errors import TrainingError
from sage.core.memory import require_space
from sage.core.progress import Reporter
from sage.inference.states import Pass, Rows, States
from sage.inference.sweep import Sink, Write, sweep
from sage.kernels.rows import totals
from sage.store.graph import StoredGraph
from sage.store.segments import Segment, array_part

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


def _check_vectors(name: str, summary: np.ndarray, must_differ: bool) -> None:
    """Refuse vectors that are not finite or, where they `must_differ`, all point one way.

    `summary` is their sum, followed by how many are not zero.
    """
    summed, count = summary[:-1], summary[-1]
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


class _Files(Sink):
    """States as the model's files. `totals` has what `_check_vectors` needs of each space."""

    def __init__(self, model: Segment) -> None:
        self._model, self.totals = model, dict[str, np.ndarray]()
        self._sums: list[tuple[str, np.ndarray]] = []

    @contextmanager
    def rows(self, name: str, rows: range, width: int, whole: bool) -> Iterator[tuple[np.ndarray, Write]]:
        def write(part: np.ndarray) -> None:
            part = np.ascontiguousarray(part, np.float32)
            if "/" in name:
                self._sums.append((name, totals(part)))
            append(part)

        require_space(self._model.folder.path(), 4 * len(rows) * width, "Export")
        file = f"states/{name}.npy" if whole else array_part(f"states/{name}", rows)
        with self._model.appending(file, (len(rows), width)) as (mapped, append):
            yield mapped, write

    def noted(self) -> Any:
        sums, self._sums = self._sums, []
        return self._model.written, sums

    def merge(self, noted: Any) -> None:
        self._model.written |= noted[0]
        for name, sums in noted[1]:
            self.totals[name] = self.totals.get(name, 0) + sums.astype(float)


def export_states(embedder: Embedder, model: Segment, reporter: Reporter) -> None:
    graph, given, files = embedder.graph, embedder.given_states(), _Files(model)
    with reporter.stage("export") as stage:
        states = sweep(graph, embedder.lists, embedder.passes(True), States(dict(given)), files)
        for name, summed in files.totals.items():
            _check_vectors(name, summed, name == f"similar/{graph.job.candidate_type}")
        made = {name: rows for name, rows in states.stored.items() if name not in given}
        model.about["states"] = {name: rows.first for name, rows in made.items()}
        model.spread = {f"states/{name}": rows.values for name, rows in made.items() if graph.sharded}
        model.put_array("gates", embedder.gates)
        stage.count, stage.unit = graph.num_nodes, "nodes"
