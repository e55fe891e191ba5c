"""Task `entail`: a label for a premise and a hypothesis, from a text model and a knowledge graph."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from sage.core.errors import JobError
from sage.core.job import Job
from sage.core.ragged import offsets_of
from sage.core.texts import SUPERNODE_CODES, Pairs, Words
from sage.evaluation.metrics import classification_metrics
from sage.evaluation.terms import Terms
from sage.nn.rgcn import RelationalLayer
from sage.nn.text.kes import PairScores, SubgraphEncoder
from sage.nn.text.matching import MATCHERS, Matcher
from sage.nn.text.sequences import padded
from sage.sampling.concepts import Extractor
from sage.sampling.texts import Examples, padding
from sage.store.corpus import Corpus
from sage.store.knowledge import Knowledge
from sage.tasks.text.base import Guess, Part, Slices, TextTask

_USUAL_ENCODER = "distilbert/distilbert-base-uncased"


class Entail(TextTask):
    defaults: ClassVar[dict[str, dict[str, Any]]] = {
        "model": {"hidden": 192, "dim": 64, "dropout": 0.2, "weights": "basis", "bases": 16, "edge_dropout": 0.0},
        "train": {"batch_size": 64, "learning_rate": 0.001, "patience": 5, "warmup": 0.02},
    }
    models, model_base, usual_epochs, metric = MATCHERS, Matcher, 5, "accuracy"
    terms = Terms(
        "pairs",
        "commonest class",
        "The baseline always guesses the commonest class of the training pairs.",
        "Pairs are divided by their true label, so each figure is that label's recall.",
    )

    @classmethod
    def settled(cls, job: Job) -> Job:
        assert job.text
        if job.model.name == "bert":
            if job.text.encoder_layers == 0:
                raise JobError("model.name: bert needs text.encoder_layers above 0. Raise it, or use match-lstm.")
            job = job.model_copy(update={"text": job.text.with_defaults({"encoder": _USUAL_ENCODER})})
        return super().settled(job)

    @classmethod
    def modules(cls, corpus: Corpus, model: Any, outputs: int) -> tuple[nn.Module, nn.Module]:
        sizes, options, graph = corpus.job.model, corpus.job.text, None
        assert options and sizes.hidden and sizes.dim and sizes.weights and sizes.dropout is not None
        matcher = model(sizes.hidden, sizes.dropout)
        if about := corpus.segment.manifest.get("knowledge"):
            form = SUPERNODE_CODES + 2 * len(about["relations"]), sizes.weights, sizes.bases, sizes.edge_dropout or 0.0
            layers = [RelationalLayer(sizes.dim, sizes.dim, *form) for _ in range(options.layers)]
            graph = SubgraphEncoder(about["width"], sizes.dim, sizes.hidden, layers, sizes.dropout)
        return matcher, PairScores(matcher.outputs, graph, sizes.hidden, outputs, sizes.dropout)

    @cached_property
    def extractor(self) -> Extractor | None:
        return (
            Extractor(Knowledge.open(self.graph.segment), self.options.stop_words) if self.options.knowledge else None
        )

    def texts(self, examples: Examples) -> list[list[list[str]]]:
        return examples.pairs

    def inputs(self, part: Part, rows: np.ndarray, words: Words) -> Pairs:
        examples, subgraphs = part.examples, None
        lengths, cuts = examples.lengths[rows], examples.spans.values[4 * rows + 1]
        if self.extractor:
            selected = self.extractor.select([examples.pairs[row] for row in rows], self.options.threshold)
            subgraphs = self.extractor.joined(selected)
        starts = offsets_of(lengths)[:-1]
        return Pairs(words, padding(starts, cuts), padding(starts + cuts, lengths - cuts), subgraphs)

    def scores(self, inputs: Pairs, targets: Tensor | None = None) -> Tensor:
        network, sides = self.network, (inputs.premises, inputs.hypotheses)
        x, subgraphs = network.inputs(inputs.words), None
        if inputs.subgraphs:
            subgraphs, words = network.head.graph(inputs.subgraphs)
            x = x + words
        scores: Tensor = network.head(network.encoder(*(padded(x, it) for it in sides), *sides), subgraphs)
        return scores

    def decode(self, examples: Examples, rows: np.ndarray, inputs: Pairs) -> list[Guess]:
        """The scores are every class's probability."""
        return [(chances.argmax(), chances) for chances in self.scores(inputs).softmax(1).cpu().numpy()]

    def judge(self, part: Part, guesses: list[Guess]) -> np.ndarray:
        return np.asarray(np.array([label for label, _ in guesses]) == part.labels.values, float)

    def slices(self, part: Part, guesses: list[Guess]) -> Slices:
        actual, classes = part.labels.values, len(self.label_names)
        commonest = np.full(len(actual), np.bincount(self.trained.labels.values).argmax())
        methods = {"model": np.array([label for label, _ in guesses]), self.terms.baseline: commonest}
        chosen = {f"label {name}": actual == number for number, name in enumerate(self.label_names)}
        return {
            name: (
                int(at.sum()),
                {key: classification_metrics(it[at], actual[at], classes) for key, it in methods.items()},
            )
            for name, at in {"all": actual >= 0, **chosen}.items()
            if at.any()
        }
