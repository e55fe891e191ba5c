"""Task `classify-nodes`: a label, or several, for each node of a type."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn import functional

from sage.core.blocks import Array, to_device
from sage.core.errors import DataError
from sage.core.progress import Reporter
from sage.core.seeds import derive
from sage.evaluation import classes
from sage.evaluation.terms import Terms
from sage.inference.export import export_states
from sage.inference.indexing import index_spaces
from sage.inference.learned import Layers, edge_gates
from sage.inference.states import States
from sage.inference.sweep import sweep
from sage.sampling.traverse import epoch_slice
from sage.store.graph import StoredGraph
from sage.store.holdout import TEST, TRAIN, VALID, VIEWS
from sage.store.segments import Segment
from sage.tasks.base import Task
from sage.tasks.labels import NONE, Labels
from sage.training.workers import Workers

_MOST_VALIDATED, _FEW_LABELS = 10_000, 150
_KNOWN_COUNT = ("Micro F1, count known", "each is told how many labels it has, as in most papers")


@dataclass(frozen=True)
class LabelledBatch:
    sampled: Any
    labels: Array
    total: int


def usual_steps(per_epoch: int) -> int:
    return max(10 * per_epoch, 200)


class ClassifyNodes(Task):
    defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "model": {"fanouts": [25, 10]},
        "train": {"batch_size": 1024, "learning_rate": 0.003, "patience": 5},
    }
    unit = "nodes"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.labels = Labels(self.graph)
        self.metric = "micro F1, count known" if self.labels.several else "accuracy"

    @classmethod
    def outputs(cls, graph: StoredGraph) -> int:
        return len(Labels(graph).classes)

    @cached_property
    def _parts(self) -> np.ndarray:
        parts = self.labels.parts()
        return parts if self.fold is None else np.where(self.labels.folds() == self.fold, TEST, parts)

    @cached_property
    def _trained(self) -> np.ndarray:
        last = VIEWS[self.view] if any(self.graph.fractions) else TRAIN
        rows = np.flatnonzero((self._parts != NONE) & (self._parts <= last))
        if not len(rows):
            raise DataError(f"No labelled {self.unit[:-1]} is left to train on. Check the label and split columns.")
        return rows

    def length(self) -> tuple[int, int]:
        steps = math.ceil(len(self._trained) / (self.job.train.batch_size or 1))
        return steps, usual_steps(steps)

    @property
    def weight_decay(self) -> float:
        """A fixed prior on the weights counts for less beside more labels."""
        if self.job.train.weight_decay != "auto":
            return super().weight_decay
        return self.network.encoder.decay * min(1, _FEW_LABELS / len(self._trained))

    @property
    def can_validate(self) -> bool:
        return bool((self._parts == VALID).any())

    @property
    def tunes(self) -> bool:
        return self.labels.several

    def sample(self, rows: np.ndarray, seed: int, training: bool = True) -> Any:
        """What the network reads to label these rows."""
        fanouts = self.job.model.fanouts or []
        return self.feed.sample(rows + self.graph.candidates.start, fanouts, seed, training=training)

    def step_rows(self, step: int) -> np.ndarray:
        return self._trained[epoch_slice(len(self._trained), self.job.train.batch_size or 1, step, self.job.seed)]

    def batch(self, step: int, workers: Workers) -> Any:
        mine = (rows := self.step_rows(step))[workers.rank :: workers.count]
        sampled = self.sample(mine, derive(self.job.seed, "step", step))
        return LabelledBatch(sampled, self.labels.targets(mine), len(rows))

    def loss(self, batch: Any) -> Tensor:
        logits: Tensor = self.network(batch.sampled)
        if self.labels.several:
            total = functional.binary_cross_entropy_with_logits(logits, batch.labels.float(), reduction="sum")
        else:
            total = functional.cross_entropy(logits, batch.labels, reduction="sum")
        return torch.as_tensor(total / batch.total)

    def validate(self) -> np.ndarray:
        rows, pieces = np.flatnonzero(self._parts == VALID)[:_MOST_VALIDATED], []
        for part in np.array_split(rows, math.ceil(len(rows) / 1024)):
            sampled = to_device(self.sample(part, 0, training=False), self.network.device)
            with torch.no_grad():
                pieces.append(self.network(sampled).cpu().numpy())
        logits, actual = np.concatenate(pieces), self.labels.targets(rows)
        if self.labels.several:
            return classes.micro_f1(classes.top_labels(logits, actual.sum(axis=1)), actual)
        return np.asarray(logits.argmax(axis=1) == actual, float)

    def _layers(self) -> Layers:
        network = self.network.on_cpu() if self.graph.sharded else self.network
        return Layers(self.graph, self.view, network, edge_gates(network, self.graph.edge_features()))

    def _logits(self, model: Segment | None = None) -> np.ndarray:
        name = f"logits/{self.job.candidate_type}"
        if model:
            return model.array(f"states/{name}")
        layers = self._layers()
        return sweep(self.graph, layers.lists, layers.passes(True), States(layers.given_states())).stored[name].values

    def _rule(self, tuning: dict[str, Any]) -> dict[str, Any] | None:
        """How scores become several labels."""
        if not self.labels.several:
            return None
        return {"threshold": 0.5, "at_least_one": bool(self.labels.lists.lengths[self._trained].all())} | tuning

    def tune(self) -> dict[str, Any]:
        rows, rule = np.flatnonzero(self._parts == VALID)[:_MOST_VALIDATED], self._rule({}) or {}
        return {
            "threshold": classes.best_threshold(self._logits()[rows], self.labels.targets(rows), rule["at_least_one"])
        }

    @property
    def _terms(self) -> Terms:
        method = f"The baseline always guesses the commonest class of the training {self.unit}."
        return Terms(self.unit, classes.BASELINE, method, metrics={"known_count_f1": _KNOWN_COUNT})

    def measure(self, part: str, tuning: dict[str, Any], model: Segment | None = None) -> dict[str, Any] | None:
        rows = np.flatnonzero(self._parts == (VALID if part == "valid" else TEST))
        if not len(rows):
            return None
        logits, actual = self._logits(model)[rows], self.labels.targets(rows)
        counts = np.bincount(self.labels.lists.take(self._trained).values, minlength=logits.shape[1])
        commonest = np.broadcast_to(classes.commonest_logits(counts, len(self._trained)), logits.shape)
        scores = {"model": logits, classes.BASELINE: commonest}
        methods = {name: classes.label_metrics(it, actual, self._rule(tuning)) for name, it in scores.items()}
        return self._terms.figures({"all": (len(rows), methods)})

    def export(self, tuning: dict[str, Any], model: Segment, reporter: Reporter) -> None:
        export_states(self._layers(), model, reporter)
        table = pa.table({"label": self.labels.classes})
        with model.writing("classes.arrow") as path, pa.ipc.new_file(str(path), table.schema) as file:
            file.write_table(table)
        if rule := self._rule(tuning):
            model.about |= {"several_labels": rule, "tuning": tuning}
        index_spaces(self.graph, model, reporter)
