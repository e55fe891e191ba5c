"""Task `translate`: the GCN encoder with an attention decoder (Bastings et al. 2017)."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor, nn

from sage.core.ragged import offsets_of
from sage.core.texts import Padding, Sentences, Words
from sage.evaluation.metrics import summary
from sage.evaluation.terms import Terms
from sage.evaluation.texts import bleu_scores
from sage.nn.text.decoder import END, AttentionDecoder
from sage.nn.text.sequences import padded
from sage.sampling.texts import Examples, padding
from sage.store.corpus import UNKNOWN
from sage.tables.text.labels import target_text
from sage.tasks.text.base import Guess, Part, Slices
from sage.tasks.text.sentences import SentenceTask


@dataclass(frozen=True)
class _Sources(Sentences):
    """The decoder attends to all `nodes`, tokens or not."""

    nodes: Padding


def spelled(names: list[str], words: np.ndarray) -> str:
    return target_text([f" {UNKNOWN}" if names[word] == UNKNOWN else names[word] for word in words])


class Translate(SentenceTask):
    metric = "BLEU"
    terms = Terms(
        "sentences",
        "copying the source",
        "BLEU is sacreBLEU's, with its default settings. The baseline writes the source's words as they come.",
        metrics={"bleu": ("BLEU", "from 0 to 100: overlap with the reference's n-grams")},
    )

    @classmethod
    def head(cls, width: int, hidden: int, labels: int, dropout: float) -> nn.Module:
        return AttentionDecoder(width, labels, dropout)

    def inputs(self, part: Part, rows: np.ndarray, words: Words) -> _Sources:
        sizes = part.examples.sizes[rows]
        return _Sources(**vars(super().inputs(part, rows, words)), nodes=padding(offsets_of(sizes)[:-1], sizes))

    def targets(self, examples: Examples, rows: np.ndarray) -> np.ndarray:
        """(sentences, longest + 1): the words, the end, and then -1."""
        words = examples.labels.take(rows)
        places, lengths = np.arange(words.lengths.max() + 1), words.lengths[:, None]
        targets, known = np.where(places == lengths, END, -1), words.values < len(self.label_names)
        targets[places < lengths] = np.where(known, words.values, self.label_names.index(UNKNOWN))
        return targets

    def scores(self, inputs: _Sources, targets: Tensor | None = None) -> Tensor:
        scores: Tensor = self.network.head(padded(self.states(inputs), inputs.nodes), inputs.nodes.real, targets)
        return scores

    def decode(self, examples: Examples, rows: np.ndarray, inputs: _Sources) -> list[Guess]:
        states, real, decoder = padded(self.states(inputs), inputs.nodes), inputs.nodes.real, self.network.head
        assert isinstance(decoder, AttentionDecoder)
        found, scores = decoder.search(states, real, self.options.beam, 3 * real.sum(1) + 10)
        return [(np.array(words, np.int64), score) for words, score in zip(found, scores.cpu().numpy(), strict=True)]

    def _bleu(self, part: Part, guessed: list[str]) -> np.ndarray:
        actual = [spelled(part.examples.label_names, part.labels[row]) for row in range(len(part.rows))]
        return bleu_scores(guessed, actual)

    def judge(self, part: Part, guesses: list[Guess]) -> np.ndarray:
        return self._bleu(part, [spelled(self.label_names, words) for words, _ in guesses])

    def slices(self, part: Part, guesses: list[Guess]) -> Slices:
        copies = [" ".join(part.examples.texts[row][0][: part.examples.lengths[row]]) for row in part.rows]
        scores = {"model": self.judge(part, guesses), self.terms.baseline: self._bleu(part, copies)}
        return {"all": (len(part.rows), {name: {"bleu": summary(it)} for name, it in scores.items()})}
