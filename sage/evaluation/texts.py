"""The metrics of text tasks."""

import numpy as np

from sage.core.errors import needing
from sage.evaluation.metrics import summary

_BLEU_GROUPS = 20


def ratio_scores(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    """A score for each example, whose mean is sum(above) / sum(below) and whose spread is that ratio's."""
    if not below.any():
        return np.zeros(len(below))
    ratio = above.sum() / below.sum()
    return np.asarray(ratio + (above - ratio * below) / below.mean())


def f1_scores(counts: np.ndarray) -> np.ndarray:
    """`counts` is (examples, 3): the items that were right, guessed and present."""
    return ratio_scores(2 * counts[:, 0], counts[:, 1] + counts[:, 2])


def f1_metrics(counts: np.ndarray) -> dict[str, dict[str, float]]:
    return {
        "f1": summary(f1_scores(counts)),
        "precision": summary(ratio_scores(counts[:, 0], counts[:, 1])),
        "found": summary(ratio_scores(counts[:, 0], counts[:, 2])),
    }


def label_counts(guessed: np.ndarray, actual: np.ndarray, owners: np.ndarray, examples: int) -> np.ndarray:
    """The counts for F1, where the label 0 stands for none."""
    kinds = ((guessed == actual) & (actual > 0), guessed > 0, actual > 0)
    return np.column_stack([np.bincount(owners[kind], minlength=examples) for kind in kinds])


def entities(tags: list[str]) -> list[tuple[int, int, str]]:
    """(start, stop, type). As in CoNLL's scorer, an I- tag that continues nothing starts an entity."""
    found: list[tuple[int, int, str]] = []
    for at, tag in enumerate(tags):
        if tag[0] == "I" and found and found[-1][1:] == (at, tag[2:]):
            found[-1] = (found[-1][0], at + 1, tag[2:])
        elif tag != "O":
            found.append((at, at + 1, tag[2:]))
    return found


def bleu_scores(guessed: list[str], actual: list[str]) -> np.ndarray:
    """Scores whose mean is sacreBLEU's for the corpus, and whose spread is that of its scores for twenty parts."""
    with needing("text", "The task translate"):
        from sacrebleu.metrics.bleu import BLEU
    bleu, groups = BLEU(force=True), min(_BLEU_GROUPS, len(actual))
    parts = np.array([bleu.corpus_score(guessed[at::groups], [actual[at::groups]]).score for at in range(groups)])
    return np.asarray(parts - parts.mean() + bleu.corpus_score(guessed, [actual]).score)
