"""Exact search and the re-ranker's kernels, against their formulas in plain NumPy."""

import numpy as np
import pytest
from scipy import sparse

from sage.core.adjacency import Adjacency
from sage.core.ragged import Ragged
from sage.kernels import rerank
from sage.retrieval import exact
from sage.retrieval.covisits import build_covisits


@pytest.mark.parametrize("seed", range(12))
def test_exact_search_is_a_stable_sort(seed, monkeypatch):
    random = np.random.default_rng(seed)
    count, k = random.choice([1, 63, 64, 700, 3000]), random.choice([1, 7, 200, 900])
    monkeypatch.setattr(exact, "_CELLS", random.choice([16 * 37, 1 << 19]))
    spread = random.choice([1, 3, 1000])  # whole numbers, so that there are ties and no rounding
    vectors, queries = (random.integers(-spread, spread + 1, (it, 2)).astype(np.float32) for it in (count, 20))
    banned, allowed = random.random((20, count)) < random.random((20, 1)) ** 3, random.random(count) < 0.5 + seed % 2
    barred = Ragged.from_pairs(*np.nonzero(banned), 20)
    rows, scores = exact.exact_search(vectors, queries, k, barred, None if seed % 2 else np.flatnonzero(allowed))
    products = np.pad(
        np.where(banned | ~allowed, -np.inf, queries @ vectors.T), [(0, 0), (0, k)], constant_values=-np.inf
    )
    order = np.argsort(-products, axis=1, kind="stable")[:, :k]
    assert (scores == np.take_along_axis(products, order, 1)).all()
    assert (rows == np.where(scores > -np.inf, order, exact.NOTHING)).all()


@pytest.fixture(scope="module")
def visits():
    """Who has what, and its tables. Some items have all 64 neighbours, and some have few."""
    has = np.random.default_rng(0).random((150, 90)) < np.linspace(0.005, 0.2, 90)
    lists = sparse.block_array([[None, sparse.csr_array(has)], [sparse.csr_array(has.T), None]], format="csr")
    both = Adjacency(lists.indptr.astype(np.int64), lists.indices.astype(np.int32))
    return has.astype(float), build_covisits(both, both, range(150), range(150, 240), 1 << 20)


def test_ridge_weights_solve_each_items_regression(visits):
    has, tables = visits
    assert 0 < (tables.neighbours[:, -1] >= 0).sum() < 90
    for item, listed in enumerate(tables.neighbours):
        others = has[:, listed[listed >= 0]]
        expected = np.linalg.solve(others.T @ others + np.diag(10 + others.sum(0) / 2), others.T @ has[:, item])
        assert tables.ridge[item, : len(expected)] == pytest.approx(expected, abs=1e-5)


def test_history_features_follow_their_formulas(visits):
    has, it = visits
    history, candidates = np.array([80, 41, 89, 60], np.int32), np.arange(-1, 90, dtype=np.int32)[None]
    found, overlap = np.zeros((rerank.CHANNELS, 1, 91), np.float32), np.zeros((150, 2), np.float32)
    tables = (it.neighbours, it.similarity, it.ridge, it.item_indptr, it.item_users, it.user_scale)
    rerank.history_features(
        np.array([0, 4]), history, np.empty(0, np.float32), candidates, *tables, 512, 256, overlap, found
    )
    seen, recency = np.zeros((2, 91))
    seen[history], recency[history] = 1, rerank.HALF_RECENT / (rerank.HALF_RECENT + np.arange(4)[::-1])

    def peers(weights):
        shared = has[:, history] @ (weights[history] / np.sqrt(has[:, history].sum(0))) * it.user_scale
        return shared**2 @ has * (1 - seen[:90])

    ridge, recent = ((it.ridge * weights[it.neighbours]).sum(1) for weights in (seen, recency))
    nearest = (it.similarity * seen[it.neighbours]).max(1)
    expected = [ridge, recent, ridge, nearest, peers(seen), peers(recency), seen[:90], recency[:90]]
    assert found[:, 0, 1:] == pytest.approx(np.array(expected), abs=1e-5)
    assert not found[:, 0, 0].any() and not overlap.any()
