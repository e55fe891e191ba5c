"""Ranking and classification metrics."""

from typing import Any

import numpy as np

from sage.core.ragged import Ragged

K = 20


def ranking_metrics(top: np.ndarray, truth: Ragged, k: int = K) -> dict[str, np.ndarray]:
    """Each user's metrics at k. `top` has their ranked rows; every user has some truth."""
    hits = truth.contains(np.arange(len(top))[:, None], top[:, :k])
    gains = 1 / np.log2(np.arange(k) + 2)
    any_hit = hits.any(axis=1)
    return {
        "recall": hits.sum(axis=1) / truth.lengths,
        "ndcg": hits @ gains[: hits.shape[1]] / gains.cumsum()[np.minimum(truth.lengths, k) - 1],
        "hit_rate": any_hit.astype(float),
        "mrr": any_hit / (hits.argmax(axis=1) + 1),
    }


def summary(values: np.ndarray) -> dict[str, float]:
    """The mean, and half the width of its 95% confidence interval."""
    spread = values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 0.0
    return {"mean": float(values.mean()), "interval": float(1.96 * spread)}


def classification_metrics(predicted: np.ndarray, actual: np.ndarray, classes: int) -> dict[str, Any]:
    right = predicted == actual
    hits, guessed, present = (np.bincount(labels, minlength=classes) for labels in (actual[right], predicted, actual))
    f1 = 2 * hits[present > 0] / (guessed + present)[present > 0]
    return {"accuracy": summary(right.astype(float)), "macro_f1": {"mean": float(f1.mean())}}
