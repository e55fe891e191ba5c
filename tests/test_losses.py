"""Losses against their formulas, written a target at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch.nn import functional

from sage.core.ragged import offsets_of, owners_of
from sage.core.sections import Train
from sage.nn.compute import precision
from sage.nn.losses import Contrast, ranking_loss
from tests.messy import as_tensors, assert_same_with_gradients

NEGATIVES, CANDIDATES = 20, 50


def problem(queries, most_targets):
    random = np.random.default_rng(0)
    offsets = offsets_of(random.integers(1, most_targets + 1, queries))
    count = offsets[-1]
    contrast = Contrast(
        offsets=offsets,
        targets=random.integers(CANDIDATES, size=count, dtype=np.int32),
        weights=random.dirichlet(np.ones(count)).astype(np.float32),
        target_bias=random.random(count, np.float32),
        negative_bias=random.random(NEGATIVES, np.float32),
        log_counts=random.random(NEGATIVES, np.float32),
        masked=[np.ascontiguousarray(it) for it in np.nonzero(random.random((queries, NEGATIVES)) < 0.2)],
    )
    torch.manual_seed(0)
    vectors = [functional.normalize(torch.randn(rows, 8)).requires_grad_() for rows in (queries, CANDIDATES)]
    return *vectors, as_tensors(contrast)


def by_formula(queries, candidates, contrast, options):
    total = 0
    for at, row in enumerate(owners_of(contrast.offsets.numpy())):
        cosines, kept = candidates @ queries[row], torch.ones(NEGATIVES, dtype=torch.bool)
        kept[contrast.masked[1][contrast.masked[0] == row]] = False
        positive, negative = cosines[contrast.targets[at]], cosines[:NEGATIVES][kept]
        if options.loss == "softmax":
            rivals = negative / options.temperature + (contrast.negative_bias + contrast.log_counts)[kept]
            own = positive / options.temperature + contrast.target_bias[at]
            loss = -torch.cat([own[None], rivals]).log_softmax(0)[0]
        elif options.loss == "margin":
            hinges = (negative - positive + options.margin).relu()
            loss = hinges.sum() / max(1, (hinges > 0).sum())
        else:
            loss = -functional.logsigmoid(positive / options.temperature)
            loss = loss - 5 * functional.logsigmoid(-negative / options.temperature).sum() / NEGATIVES
        for lists, margin in ((contrast.hard, options.margin), (contrast.weaker, options.weak_margin)):
            if lists and len(rows := lists[1][lists[0][at] : lists[0][at + 1]]):
                loss = loss + (cosines[rows] - positive + margin).relu().mean()
        total = total + contrast.weights[at] * loss
    return total


@pytest.mark.parametrize(("count", "most_targets"), [(10, 1), (10, 4), (300, 1)])
@pytest.mark.parametrize(
    ("loss", "temperature"), [("softmax", 0.1), ("softmax", 0.02), ("margin", 0.1), ("logistic", 0.1)]
)
def test_a_loss_matches_its_formula(loss, temperature, count, most_targets):
    *vectors, contrast = problem(count, most_targets)
    given = (*vectors, contrast, Train(loss=loss, temperature=temperature))
    assert_same_with_gradients(ranking_loss(*given), by_formula(*given), vectors)


def test_hard_negatives_and_lighter_edges_each_add_a_hinge():
    *vectors, contrast = problem(10, 3)
    random, lists = np.random.default_rng(1), {}
    for name in ("hard", "weaker"):
        offsets = offsets_of(random.integers(0, 3, len(contrast.targets)))
        lists[name] = as_tensors([offsets, random.integers(CANDIDATES, size=offsets[-1], dtype=np.int32)])
    given = (*vectors, replace(contrast, **lists), Train(loss="margin", weak_margin=0.05))
    assert_same_with_gradients(ranking_loss(*given), by_formula(*given), vectors)


def test_bf16_stays_close():
    *vectors, contrast = problem(300, 2)
    given = (*vectors, contrast, Train(loss="softmax", temperature=0.1))
    with precision("bf16", torch.device("cpu")):
        assert_same_with_gradients(ranking_loss(*given), by_formula(*given), vectors, 0.01)


@pytest.mark.parametrize("loss", ["softmax", "margin", "logistic"])
def test_a_worker_with_no_examples_adds_nothing(loss):
    *vectors, contrast = problem(0, 1)
    value = ranking_loss(*vectors, contrast, Train(loss=loss, temperature=0.1))
    value.backward()
    assert value == 0 and not vectors[1].grad.any()
