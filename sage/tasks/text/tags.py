"""Task `tag`: named entities, as an IOB2 tag for each token."""

from functools import cached_property

import numpy as np
from torch import nn

from sage.evaluation.terms import Terms
from sage.evaluation.texts import entities
from sage.nn.text.syntactic import TokenScores
from sage.sampling.texts import Examples
from sage.tasks.text.base import Part
from sage.tasks.text.sentences import F1_WORDS, LabellingTask


def best_path(chances: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """Viterbi. `chances` is (tokens, tags); moves[a, b] is added where b follows a. Tag 0 comes before the first."""
    totals, earlier = moves[0] + chances[0], []
    for row in chances[1:]:
        options = totals[:, None] + moves
        earlier.append(options.argmax(0))
        totals = options.max(0) + row
    path = [totals.argmax()]
    for best in reversed(earlier):
        path.append(best[path[-1]])
    return np.array(path[::-1])


class Tag(LabellingTask):
    terms = Terms(
        "sentences",
        "commonest tag by word",
        "An entity is right if its span and its type are. The baseline gives each word its commonest tag in training.",
        "Entities are divided by their type.",
        F1_WORDS,
    )

    @classmethod
    def head(cls, width: int, hidden: int, labels: int, dropout: float) -> nn.Module:
        return TokenScores(width, hidden, labels, asked=False)

    def places(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        return np.asarray(examples.lengths[rows])

    def cues(self, part: Part) -> np.ndarray:
        return part.examples.token_keys(part.rows)

    @cached_property
    def _moves(self) -> np.ndarray:
        names = self.label_names
        return np.where([[tag[0] != "I" or tag[1:] == before[1:] for tag in names] for before in names], 0, -np.inf)

    def choose(self, chances: np.ndarray) -> np.ndarray:
        """The likeliest tags in which I-X follows only B-X or I-X."""
        tags = chances.argmax(1)
        return best_path(chances, self._moves) if self._moves[np.append(0, tags[:-1]), tags].any() else tags

    def counts(self, part: Part, guessed: np.ndarray) -> dict[str, np.ndarray]:
        names, cuts = np.array(part.examples.label_names), part.labels.offsets[1:-1]
        kinds = sorted({name[2:] for name in names[1:]})
        counts = np.zeros((len(kinds), len(part.rows), 3), np.int64)
        sentences = zip(np.split(names[guessed], cuts), np.split(names[part.labels.values], cuts), strict=True)
        for row, tags in enumerate(sentences):
            own, actual = (set(entities(it.tolist())) for it in tags)
            for column, found in enumerate((own & actual, own, actual)):
                for _, _, kind in found:
                    counts[kinds.index(kind), row, column] += 1
        return {"all": counts.sum(0), **{f"type {kind}": it for kind, it in zip(kinds, counts, strict=True)}}
