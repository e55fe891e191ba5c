"""The metrics, against values worked out by hand."""

from math import log2

import numpy as np
import pytest

from sage.core.ragged import Ragged
from sage.evaluation.metrics import classification_metrics, ranking_metrics, summary


def truth_of(*lists):
    owners = np.repeat(np.arange(len(lists)), [len(it) for it in lists])
    return Ragged.from_pairs(owners, np.concatenate(lists), len(lists))


@pytest.mark.parametrize(
    ("top", "truth", "recall", "ndcg", "hit_rate", "mrr"),
    [
        pytest.param([4, 2, 9], [2, 4], 1, 1, 1, 1, id="perfect"),
        pytest.param([1, 2, 3], [7], 0, 0, 0, 0, id="no hit"),
        pytest.param([1, 2, 3], [3], 1, 1 / 2, 1, 1 / 3, id="last place"),
        pytest.param([1, 2, 3], [2, 8], 1 / 2, (1 / log2(3)) / (1 + 1 / log2(3)), 1, 1 / 2, id="half found"),
        pytest.param([1, 2, 3], [1, 2, 3, 4, 5], 3 / 5, 1, 1, 1, id="more truth than places"),
        pytest.param([1, 2, 3, 4], [4], 0, 0, 0, 0, id="past the cutoff"),
        pytest.param([5, -1, -1], [0, 5], 1 / 2, 1 / (1 + 1 / log2(3)), 1, 1, id="padded"),
        pytest.param([0, 1], [1], 1, 1 / log2(3), 1, 1 / 2, id="catalogue smaller than k"),
    ],
)
def test_ranking_metrics_at_three(top, truth, recall, ndcg, hit_rate, mrr):
    found = ranking_metrics(np.array([top]), truth_of(truth), k=3)
    expected = {"recall": recall, "ndcg": ndcg, "hit_rate": hit_rate, "mrr": mrr}
    assert {name: values[0] for name, values in found.items()} == pytest.approx(expected)


def test_no_user_is_credited_with_anothers_truth():
    # Padding and rows past the largest truth are where packed (user, item) keys could collide.
    top = np.array([[3, 4, 5], [-1, -1, -1], [2, 0, 1]])
    assert ranking_metrics(top, truth_of([2], [0, 1, 2], [0]), k=3)["mrr"].tolist() == [0, 0, 0.5]


def test_interval_is_that_of_the_mean():
    # The sample variance of 0, 0, 1, 1 is 1/3.
    assert summary(np.array([0.0, 0, 1, 1])) == pytest.approx({"mean": 0.5, "interval": 1.96 * (1 / 12) ** 0.5})
    assert summary(np.array([0.25])) == {"mean": 0.25, "interval": 0}


def test_classification_metrics_skip_classes_that_are_absent():
    # Class 0 has precision 1 and recall 2/3; class 1, 1/2 and 1/2; class 2 is only guessed, and 3 never occurs.
    found = classification_metrics(np.array([0, 0, 1, 1, 2]), np.array([0, 0, 0, 1, 1]), classes=4)
    assert found["accuracy"]["mean"] == pytest.approx(3 / 5)
    assert found["macro_f1"]["mean"] == pytest.approx((4 / 5 + 1 / 2) / 2)
