"""What the text tasks share: their examples, their batches and the way they are measured."""

import warnings
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor, nn

from sage.core.blocks import Array, to_device
from sage.core.errors import DataError
from sage.core.job import Job
from sage.core.plugins import load_class
from sage.core.progress import Reporter
from sage.core.ragged import Ragged, offsets_of
from sage.core.sections import Text
from sage.core.seeds import derive, uniform
from sage.core.texts import Words, similar_batches
from sage.core.threads import thread_count
from sage.evaluation.terms import Terms
from sage.nn.compute import torch_threads
from sage.nn.text.frozen import Lookup
from sage.sampling.texts import Epochs, Examples
from sage.store.corpus import Corpus
from sage.store.graph import StoredGraph
from sage.store.holdout import TEST, VALID, VIEWS
from sage.store.segments import Segment
from sage.tables.text.examples import Reader
from sage.tasks.base import Task
from sage.training.network import Network
from sage.training.text_network import TextNetwork, encoder_of
from sage.training.workers import Workers

Guess = tuple[np.ndarray, np.ndarray]  # an example's labels, and their scores
Slices = dict[str, tuple[int, dict[str, Any]]]
_FEATURE_DROPOUT = 0.75  # of model.dropout
_WORDS_A_BATCH = 2048


@dataclass(frozen=True)
class Part:
    """Some rows of a set of examples, with the pretrained vectors of that set's words."""

    examples: Examples
    rows: np.ndarray
    frozen: Lookup | None

    @cached_property
    def labels(self) -> Ragged:
        return self.examples.labels.take(self.rows)


@dataclass(frozen=True)
class _Batch:
    inputs: Any
    targets: Array
    scale: float


class TextTask(Task):
    """`models` is what `model.name` can be, with the default first, and `model_base` their base class."""

    models: ClassVar[dict[str, str]]
    model_base: ClassVar[type]
    terms: ClassVar[Terms]
    usual_epochs: ClassVar[int]
    graph: Corpus
    network: TextNetwork

    def __init__(self, graph: StoredGraph, view: str, network: Network) -> None:
        super().__init__(graph, view, network)
        assert self.job.text
        self.options: Text = self.job.text
        self.label_names = self.graph.vocabularies["labels"]
        self.on_encoded: Callable[[int, int], None] | None = None
        self._held_out: dict[str, Part] = {}

    @classmethod
    def settled(cls, job: Job) -> Job:
        """The job with its model named, and known to load."""
        name = next(iter(cls.models)) if job.model.name == "sage" else job.model.name
        load_class(name, cls.models, "model.name", cls.model_base)
        return job.model_copy(update={"model": job.model.model_copy(update={"name": name})})

    @classmethod
    def outputs(cls, graph: StoredGraph) -> int:
        assert isinstance(graph, Corpus)
        if len(names := graph.vocabularies["labels"]) < 2:
            raise DataError(f"Every label in the training data is {names[0]!r}. Check text.path and text.label.")
        return len(names)

    @classmethod
    def network_for(cls, graph: StoredGraph, id_types: list[str], outputs: int) -> TextNetwork:
        assert isinstance(graph, Corpus)
        model = load_class(graph.job.model.name, cls.models, "model.name", cls.model_base)
        return TextNetwork(graph, outputs, lambda: cls.modules(graph, model, outputs))

    @classmethod
    @abstractmethod
    def modules(cls, corpus: Corpus, model: Any, outputs: int) -> tuple[nn.Module, nn.Module]:
        """The encoder and the head."""

    @abstractmethod
    def inputs(self, part: Part, rows: np.ndarray, words: Words) -> Any:
        """What the network reads of these examples."""

    @abstractmethod
    def scores(self, inputs: Any, targets: Tensor | None = None) -> Tensor:
        """A row for each label to be given, example after example."""

    @abstractmethod
    def decode(self, examples: Examples, rows: np.ndarray, inputs: Any) -> list[Guess]: ...

    @abstractmethod
    def judge(self, part: Part, guesses: list[Guess]) -> np.ndarray:
        """Scores whose mean is the task's metric."""

    @abstractmethod
    def slices(self, part: Part, guesses: list[Guess]) -> Slices: ...

    def start(self) -> None:
        """Every weight starts at random."""

    def targets(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return examples.labels.take(rows).values

    def texts(self, examples: Examples) -> list[list[list[str]]]:
        return examples.texts

    def part_of(self, table: pa.Table, keep: bool = False) -> Part:
        """All of a table. Its pretrained vectors stay in the cache if it is to `keep` them."""
        examples, frozen = Examples(table, self.graph.vocabularies, self.options.graphs), encoder_of(self.graph)
        if frozen and [frozen.identity] != self.graph.vocabularies["encoder"]:
            warnings.warn(f"The encoder {frozen.name} has changed since training. Run the job again.", stacklevel=2)
        lookup = frozen.lookup(self.texts(examples), self.network.device, keep, self.on_encoded) if frozen else None
        return Part(examples, np.arange(len(table)), lookup)

    @cached_property
    def _stored(self) -> Part:
        return self.part_of(self.graph.table, keep=True)

    @cached_property
    def trained(self) -> Part:
        rows = np.flatnonzero(self.graph.parts <= VIEWS[self.view])
        if not len(rows):
            raise DataError("No example is left to train on. Lower split.valid and split.test, or add examples.")
        return replace(self._stored, rows=rows)

    def held_out(self, name: str) -> Part:
        if name not in self._held_out:
            if isinstance(given := getattr(self.job.holdout, name), float):
                rows = np.flatnonzero(self.graph.parts == (VALID if name == "valid" else TEST))
                self._held_out[name] = replace(self._stored, rows=rows)
            else:
                self._held_out[name] = self.part_of(Reader(self.job).labelled(given, self.label_names), keep=True)
        return self._held_out[name]

    @cached_property
    def _epochs(self) -> Epochs:
        return Epochs(self.trained.examples.lengths[self.trained.rows], self.job.train.batch_size or 1, self.job.seed)

    def length(self) -> tuple[int, int]:
        return self._epochs.steps, max(self.usual_epochs * self._epochs.steps, 200)

    @property
    def can_validate(self) -> bool:
        return bool(len(self.held_out("valid").rows))

    def _words(self, part: Part, rows: np.ndarray, seed: int | None) -> Words:
        """With a seed, some features are dropped."""
        features, nodes = part.examples.features.take(rows), int(part.examples.sizes[rows].sum())
        kept = features.values >= 0
        if seed is not None:
            places = np.arange(len(kept)) + ((rows << 20) - features.offsets[:-1])[features.owners]
            kept &= uniform(places, seed) >= _FEATURE_DROPOUT * (self.job.model.dropout or 0.0)
        distinct, local = np.unique(features.values[kept], return_inverse=True)
        offsets = offsets_of(kept.reshape(nodes, len(self.options.features)).sum(1))
        return Words(distinct.astype(np.int32), offsets, local.astype(np.int32), part.frozen and part.frozen(rows))

    def batch(self, step: int, workers: Workers) -> _Batch:
        part, rows = self.trained, self.trained.rows[self._epochs.batch(step)]
        mine, scale = rows[workers.rank :: workers.count], self._epochs.steps / len(part.labels.values)
        if not len(mine):  # a worker without a share still takes the step
            mine, scale = rows[:1], 0.0
        words = self._words(part, mine, derive(self.job.seed, "step", step))
        return _Batch(self.inputs(part, mine, words), self.targets(part.examples, mine), scale)

    def loss(self, batch: _Batch) -> Tensor:
        """Every label counts the same, in a batch of short sentences too."""
        scores = self.scores(batch.inputs, batch.targets)
        return nn.functional.cross_entropy(scores, batch.targets[batch.targets >= 0], reduction="sum") * batch.scale

    def guesses(self, part: Part) -> list[Guess]:
        found: dict[int, Guess] = {}
        with torch.no_grad(), torch_threads(thread_count()):
            for chosen in similar_batches(part.examples.sizes[part.rows], _WORDS_A_BATCH):
                rows = part.rows[chosen]
                inputs = to_device(self.inputs(part, rows, self._words(part, rows, None)), self.network.device)
                found |= zip(chosen, self.decode(part.examples, rows, inputs), strict=True)
        return [found[number] for number in range(len(part.rows))]

    def validate(self) -> np.ndarray:
        return self.judge(self.held_out("valid"), self.guesses(self.held_out("valid")))

    def measure(self, part: str, tuning: dict[str, Any], model: Segment | None = None) -> dict[str, Any] | None:
        held = self.held_out(part)
        return self.terms.figures(self.slices(held, self.guesses(held))) if len(held.rows) else None

    def export(self, tuning: dict[str, Any], model: Segment, reporter: Reporter) -> None:
        """Predictions need only the weights and the corpus's vocabularies."""
        model.about["states"] = {}
