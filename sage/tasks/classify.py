"""Task `classify-nodes`: one label for each node of a type."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import torch
from torch import Tensor

from sage.core.blocks import Array, to_device
from sage.core.errors import DataError
from sage.core.progress import Reporter
from sage.core.seeds import derive
from sage.evaluation.metrics import classification_metrics
from sage.evaluation.terms import Terms
from sage.inference.export import export_states
from sage.inference.indexing import index_spaces
from sage.inference.learned import Layers, edge_gates
from sage.inference.states import States
from sage.inference.sweep import sweep
from sage.sampling.traverse import epoch_slice
from sage.store.graph import StoredGraph
from sage.store.holdout import TEST, TRAIN, VALID, VIEWS, random_parts
from sage.store.segments import Segment
from sage.tasks.base import Task
from sage.training.network import Sampled
from sage.training.workers import Workers

_SPLITS = {
    "train": TRAIN,
    "training": TRAIN,
    "valid": VALID,
    "val": VALID,
    "validation": VALID,
    "dev": VALID,
    "test": TEST,
}
_MOST_VALIDATED = 10_000
_NONE = -1


@dataclass(frozen=True)
class _Batch:
    sampled: Sampled
    labels: Array
    total: int


def _column(graph: StoredGraph, name: str) -> pa.Array:
    return graph.columns(graph.job.candidate_type, [name]).column(0).combine_chunks()


def _classes(graph: StoredGraph) -> tuple[pa.Array, np.ndarray]:
    """The labels in order, and each node's."""
    name = str(graph.job.nodes[graph.job.candidate_type].label)
    values = _column(graph, name)
    if pa.types.is_nested(values.type):
        raise DataError(f"The label column {name!r} holds {values.type}. Give each node one label.")
    classes = values.filter(values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False) == 0).unique()
    if len(classes) < 2:
        raise DataError(f"The label column {name!r} has {len(classes)} distinct labels. It needs two or more.")
    classes = classes.sort()
    return classes, np.asarray(pc.index_in(values, classes).fill_null(_NONE)).astype(np.int64)


def usual_steps(per_epoch: int) -> int:
    return max(10 * per_epoch, 200)


class ClassifyNodes(Task):
    defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "model": {"fanouts": [25, 10]},
        "train": {"batch_size": 1024, "learning_rate": 0.003, "patience": 5},
    }
    metric = "accuracy"

    @classmethod
    def outputs(cls, graph: StoredGraph) -> int:
        return len(_classes(graph)[0])

    @cached_property
    def _labels(self) -> np.ndarray:
        return _classes(self.graph)[1]

    @cached_property
    def _parts(self) -> np.ndarray:
        name, nodes = self.job.nodes[self.job.candidate_type].split, self.graph.candidates
        if name is None:
            parts = random_parts(self.graph.keys[nodes.start : nodes.stop], *self.graph.fractions, self.job.seed)
        else:
            text = pc.utf8_lower(
                pc.utf8_trim_whitespace(_column(self.graph, name).cast(pa.string()))
            ).dictionary_encode()
            names = text.dictionary.to_pylist()
            if odd := set(names) - {*_SPLITS, "", "none", "unused"}:
                raise DataError(
                    f"The split column {name!r} holds {min(odd)!r}. Use train, valid or test, or leave it empty."
                )
            parts = np.array([*(_SPLITS.get(it, _NONE) for it in names), _NONE])[np.asarray(text.indices.fill_null(-1))]
        return np.where(self._labels == _NONE, _NONE, parts)

    @cached_property
    def _trained(self) -> np.ndarray:
        fractions = self.job.nodes[self.job.candidate_type].split is None
        rows = np.flatnonzero((self._parts != _NONE) & (self._parts <= (VIEWS[self.view] if fractions else TRAIN)))
        if not len(rows):
            raise DataError("No labelled node is left to train on. Check the label and split columns.")
        return rows

    def length(self) -> tuple[int, int]:
        steps = math.ceil(len(self._trained) / (self.job.train.batch_size or 1))
        return steps, usual_steps(steps)

    @property
    def can_validate(self) -> bool:
        return bool((self._parts == VALID).any())

    def _sample(self, rows: np.ndarray, seed: int, training: bool = True) -> Sampled:
        return self.feed.sample(
            rows + self.graph.candidates.start, self.job.model.fanouts or [], seed, training=training
        )

    def batch(self, step: int, workers: Workers) -> _Batch:
        rows = self._trained[epoch_slice(len(self._trained), self.job.train.batch_size or 1, step, self.job.seed)]
        mine = rows[workers.rank :: workers.count]
        return _Batch(self._sample(mine, derive(self.job.seed, "step", step)), self._labels[mine], len(rows))

    def loss(self, batch: _Batch) -> Tensor:
        return (
            torch.nn.functional.cross_entropy(self.network(batch.sampled), batch.labels, reduction="sum") / batch.total
        )

    def validate(self) -> np.ndarray:
        rows, right = np.flatnonzero(self._parts == VALID)[:_MOST_VALIDATED], []
        for part in np.array_split(rows, math.ceil(len(rows) / 1024)):
            sampled = self._sample(part, 0, training=False)
            with torch.no_grad():
                right.append(
                    self.network(to_device(sampled, self.network.device)).argmax(1).cpu().numpy() == self._labels[part]
                )
        return np.concatenate(right).astype(float)

    def _layers(self) -> Layers:
        network = self.network.on_cpu() if self.graph.sharded else self.network
        return Layers(self.graph, self.view, network, edge_gates(network, self.graph.edge_features()))

    def measure(self, part: str, tuning: dict[str, Any], model: Segment | None = None) -> dict[str, Any] | None:
        rows, name = (
            np.flatnonzero(self._parts == (VALID if part == "valid" else TEST)),
            f"logits/{self.job.candidate_type}",
        )
        if not len(rows):
            return None
        if model:
            logits = model.array(f"states/{name}")
        else:
            layers = self._layers()
            logits = (
                sweep(self.graph, layers.lists, layers.passes(True), States(layers.given_states())).stored[name].values
            )
        commonest = np.full(len(rows), np.bincount(self._labels[self._trained]).argmax())
        guesses = {"model": logits[rows].argmax(axis=1), "commonest class": commonest}
        methods = {
            name: classification_metrics(it, self._labels[rows], logits.shape[1]) for name, it in guesses.items()
        }
        method = "The baseline always guesses the commonest class of the training nodes."
        return Terms("nodes", "commonest class", method).figures({"all": (len(rows), methods)})

    def export(self, tuning: dict[str, Any], model: Segment, reporter: Reporter) -> None:
        export_states(self._layers(), model, reporter)
        with (
            model.writing("classes.arrow") as path,
            pa.ipc.new_file(str(path), (table := pa.table({"label": _classes(self.graph)[0]})).schema) as file,
        ):
            file.write_table(table)
        index_spaces(self.graph, model, reporter)
