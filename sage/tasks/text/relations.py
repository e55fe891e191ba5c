"""Task `extract-relations`: the relation between two marked spans."""

import numpy as np
from torch import nn

from sage.evaluation.terms import Terms
from sage.nn.text.syntactic import SpanScores
from sage.sampling.texts import Examples
from sage.tasks.text.base import Part
from sage.tasks.text.sentences import F1_WORDS, LabellingTask


class ExtractRelations(LabellingTask):
    asks = True
    terms = Terms(
        "sentences",
        "commonest class",
        "F1 is micro-averaged over the relations other than text.negative. The baseline always guesses the commonest "
        "label of the training data.",
        metrics=F1_WORDS,
    )

    @classmethod
    def head(cls, width: int, hidden: int, labels: int, dropout: float) -> nn.Module:
        return SpanScores(width, hidden, labels)

    def places(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return np.asarray(examples.spans.lengths[rows] // 4)

    def cues(self, part: Part) -> np.ndarray:
        return np.zeros_like(part.labels.values)
