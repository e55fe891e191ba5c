"""What the tasks on the syntactic GCN share."""

from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from sage.core.ragged import offsets_of
from sage.core.texts import Sentences, Words
from sage.evaluation.texts import f1_metrics, f1_scores, label_counts
from sage.nn.text.sequences import SEQUENCES, Sequence
from sage.nn.text.syntactic import GatedLayer, SentenceEncoder
from sage.sampling.texts import Examples, padding
from sage.store.corpus import Corpus
from sage.tasks.text.base import Guess, Part, Slices, TextTask

F1_WORDS = {
    "f1": ("F1", "the harmonic mean of precision and recall"),
    "precision": ("Precision", "share of the guesses that are right"),
    "found": ("Recall", "share of the right answers that were guessed"),
}


class SentenceTask(TextTask):
    """A task that `asks` marks spans, and answers each of a sentence's questions apart."""

    defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "model": {"hidden": 256, "dim": 128, "dropout": 0.2, "edge_dropout": 0.1},
        "train": {"batch_size": 32, "learning_rate": 0.002, "patience": 5, "warmup": 0.02},
    }
    models, model_base, usual_epochs = SEQUENCES, Sequence, 10
    asks: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def head(cls, width: int, hidden: int, labels: int, dropout: float) -> nn.Module: ...

    @classmethod
    def modules(cls, corpus: Corpus, model: Any, outputs: int) -> tuple[nn.Module, nn.Module]:
        sizes, options = corpus.job.model, corpus.job.text
        assert options and sizes.hidden and sizes.dim and sizes.dropout is not None
        kinds = 1 + 2 * len(options.graphs), 1 + 2 * len(corpus.vocabularies["arcs"])
        sequence = model(sizes.hidden, options.sequence_layers, sizes.dropout)
        head = cls.head(sizes.dim, sizes.hidden, outputs, sizes.dropout)
        depth = options.layers if options.graphs else 0
        layers = [GatedLayer(sizes.dim, *kinds, sizes.edge_dropout or 0.0) for _ in range(depth)]
        return SentenceEncoder(sequence, sizes.hidden, sizes.dim, layers, sizes.dropout), head

    def inputs(self, part: Part, rows: np.ndarray, words: Words) -> Sentences:
        examples = part.examples
        copied, questions = examples.questions_of(rows) if self.asks else (rows, None)
        arcs = examples.arcs_of(copied) if self.options.graphs else None
        return Sentences(words, padding(offsets_of(examples.sizes[rows])[:-1], examples.lengths[rows]), arcs, questions)

    def states(self, inputs: Sentences) -> Tensor:
        states: Tensor = self.network.encoder(self.network.inputs(inputs.words), inputs)
        return states


class LabellingTask(SentenceTask):
    """One label for each of some places in a sentence, scored by F1. The label 0 stands for none."""

    metric = "F1"

    @abstractmethod
    def places(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        """How many labels each example takes."""

    @abstractmethod
    def cues(self, part: Part) -> np.ndarray:
        """For each place, the one thing that the baseline knows of it, as a number."""

    def scores(self, inputs: Sentences, targets: Tensor | None = None) -> Tensor:
        scores: Tensor = self.network.head(self.states(inputs), inputs)
        return scores

    def choose(self, chances: np.ndarray) -> np.ndarray:
        """One example's labels, from their log probabilities."""
        return np.asarray(chances.argmax(1))

    def decode(self, examples: Examples, rows: np.ndarray, inputs: Sentences) -> list[Guess]:
        each = np.split(self.scores(inputs).log_softmax(1).cpu().numpy(), self.places(examples, rows).cumsum()[:-1])
        chosen = [self.choose(chances) for chances in each]
        return [(it, np.exp(chances[np.arange(len(it)), it])) for it, chances in zip(chosen, each, strict=True)]

    def counts(self, part: Part, guessed: np.ndarray) -> dict[str, np.ndarray]:
        """By slice, `all` first: each example's counts for F1."""
        return {"all": label_counts(guessed, part.labels.values, part.labels.owners, len(part.rows))}

    def _baseline(self, part: Part) -> np.ndarray:
        """The label that training had most often with each place's cue."""
        known, labels = self.cues(self.trained), len(self.label_names)
        seen, counts = np.unique(known * labels + self.trained.labels.values, return_counts=True)
        commonest = dict(zip(*np.divmod(seen[np.argsort(counts, kind="stable")], labels), strict=True))
        return np.array([commonest.get(cue, 0) for cue in self.cues(part)])

    def judge(self, part: Part, guesses: list[Guess]) -> np.ndarray:
        return f1_scores(self.counts(part, np.concatenate([labels for labels, _ in guesses]))["all"])

    def slices(self, part: Part, guesses: list[Guess]) -> Slices:
        own = self.counts(part, np.concatenate([labels for labels, _ in guesses]))
        plain = self.counts(part, self._baseline(part))
        return {
            name: (
                len(counts) if name == "all" else int(np.count_nonzero(counts[:, 2])),
                {"model": f1_metrics(counts), self.terms.baseline: f1_metrics(plain[name])},
            )
            for name, counts in own.items()
            if name == "all" or counts[:, 2].any()
        }
