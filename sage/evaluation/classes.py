"""From class scores to labels and their metrics: for one label a row or several, on a split or over folds."""

from typing import Any

import numpy as np

from sage.evaluation.metrics import classification_metrics, summary
from sage.evaluation.terms import Terms

BASELINE = "commonest class"
_THRESHOLDS = (0.5, 0.45, 0.55, 0.4, 0.6, 0.35, 0.7, 0.3, 0.25, 0.2, 0.15, 0.1, 0.05)  # of equals, the first is taken


def chosen_labels(logits: np.ndarray, threshold: float, at_least_one: bool) -> np.ndarray:
    """Flags for the classes whose probability reaches the threshold."""
    flags = logits >= np.log(threshold / (1 - threshold))
    flags[np.arange(len(logits)), logits.argmax(axis=1)] |= at_least_one
    return np.asarray(flags)


def top_labels(logits: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Flags for each row's best classes, so many of them."""
    return np.asarray(np.argsort(np.argsort(-logits, axis=1, kind="stable"), axis=1) < counts[:, None])


def micro_f1(guessed: np.ndarray, actual: np.ndarray) -> np.ndarray:
    """A value for each row whose mean is micro F1, and whose spread is that of its estimate (the delta method)."""
    hits, sizes = 2 * (guessed & actual).sum(axis=1), guessed.sum(axis=1) + actual.sum(axis=1)
    mean_size = max(sizes.mean(), 1e-9)
    score = hits.mean() / mean_size
    return np.asarray(score + (hits - score * sizes) / mean_size)


def macro_f1(guessed: np.ndarray, actual: np.ndarray) -> float:
    present = actual.any(axis=0)
    hits, sizes = 2 * (guessed & actual).sum(axis=0), guessed.sum(axis=0) + actual.sum(axis=0)
    return float((hits[present] / sizes[present]).sum() / max(present.sum(), 1))


def best_threshold(logits: np.ndarray, actual: np.ndarray, at_least_one: bool) -> float:
    return max(_THRESHOLDS, key=lambda it: micro_f1(chosen_labels(logits, it, at_least_one), actual).mean())


def label_metrics(logits: np.ndarray, actual: np.ndarray, rule: dict[str, Any] | None) -> dict[str, Any]:
    """`rule` has the arguments of `chosen_labels`, or is None where each row has one label."""
    if rule is None:
        return classification_metrics(logits.argmax(axis=1), actual, logits.shape[1])
    guessed = chosen_labels(logits, **rule)
    return {
        "micro_f1": summary(micro_f1(guessed, actual)),
        "macro_f1": {"mean": macro_f1(guessed, actual)},
        "known_count_f1": summary(micro_f1(top_labels(logits, actual.sum(axis=1)), actual)),
    }


def commonest_logits(counts: np.ndarray, trained: int) -> np.ndarray:
    """Scores in the order of the classes' counts, far above zero for as many as a training row has on average."""
    ranks = np.argsort(np.argsort(-counts, kind="stable"))
    return np.asarray(100.0 * (round(counts.sum() / trained) - 0.5 - ranks))


def cross_validated(measured: list[dict[str, Any]]) -> dict[str, Any]:
    """The report's figures, from each fold's: means over the folds, with their standard deviation as `spread`."""
    from scipy.special import stdtrit

    terms, folds = Terms(**measured[0]["terms"]), [fold["slices"]["all"] for fold in measured]

    def joined(method: str, key: str) -> dict[str, float]:
        values = np.array([fold["methods"][method][key]["mean"] for fold in folds])
        spread = float(values.std(ddof=1))
        interval = stdtrit(len(folds) - 1, 0.975) * spread / len(folds) ** 0.5  # Student's, since folds are few
        return {"mean": float(values.mean()), "interval": float(interval), "spread": spread}

    methods = {method: {key: joined(method, key) for key in keys} for method, keys in folds[0]["methods"].items()}
    figures = terms.figures({"all": (sum(map(terms.count, folds)), methods)})
    return {"part": "test", "model": "folds", "folds": folds, **figures}
