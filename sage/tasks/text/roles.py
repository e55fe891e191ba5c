"""Task `label-roles`: for each given predicate, the role of each token."""

import numpy as np
from torch import nn

from sage.core.ragged import spans
from sage.evaluation.terms import Terms
from sage.evaluation.texts import label_counts
from sage.nn.text.syntactic import TokenScores
from sage.sampling.texts import Examples
from sage.tasks.text.base import Part
from sage.tasks.text.sentences import F1_WORDS, LabellingTask

_DISTANCES = {"0 to 1": (0, 1), "2 to 3": (2, 3), "4 to 7": (4, 7), "8 or more": (8, np.inf)}


class LabelRoles(LabellingTask):
    asks = True
    terms = Terms(
        "sentences",
        "commonest role by word",
        "An argument is right if its token and its role are. The baseline gives each token the role that was "
        "commonest in training for its word, at that distance from a predicate.",
        "Arguments are divided by their distance in words from the predicate.",
        F1_WORDS,
    )

    @classmethod
    def head(cls, width: int, hidden: int, labels: int, dropout: float) -> nn.Module:
        return TokenScores(width, hidden, labels, asked=True)

    def places(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return np.asarray(examples.lengths[rows] * (examples.spans.lengths[rows] // 4))

    def cues(self, part: Part) -> np.ndarray:
        asked = np.repeat(part.rows, part.examples.spans.lengths[part.rows] // 4)
        return np.asarray(8 * part.examples.token_keys(asked) + self._offsets(part).clip(-3, 3))

    def _offsets(self, part: Part) -> np.ndarray:
        """Each token's place less its predicate's."""
        ends = part.examples.spans.take(part.rows)
        predicates, lengths = ends.values[::4], part.examples.lengths[part.rows][ends.owners[::4]]
        return spans(-predicates, lengths - predicates)[1]

    def counts(self, part: Part, guessed: np.ndarray) -> dict[str, np.ndarray]:
        counts, distances, actual = super().counts(part, guessed), np.abs(self._offsets(part)), part.labels
        for name, (least, most) in _DISTANCES.items():
            at = (distances >= least) & (distances <= most)
            counts[f"distance {name}"] = label_counts(guessed[at], actual.values[at], actual.owners[at], len(actual))
        return counts
