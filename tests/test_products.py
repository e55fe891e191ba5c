"""The vector kernels, at every edge of a tile and for each register size."""

import os
import platform
import subprocess
import sys
from itertools import pairwise

import numpy as np
import pytest

from sage.kernels.host import Gather
from sage.kernels.products import multiply, transposed

SIZES = [0, 1, 5, 6, 7, 15, 16, 17, 47, 64, 65, 100, 129, 257, 530]


def guarded(random, rows, columns):
    """A view in a larger array of NaNs, which a stray read would spread and a stray write replace."""
    whole = np.full((rows + 8, columns + 20), np.nan, np.float32)
    whole[1 : rows + 1, 2 : columns + 2] = random.standard_normal((rows, columns))
    return whole[1 : rows + 1, 2 : columns + 2]


def test_products_match_numpy_and_touch_nothing_else():
    random = np.random.default_rng(0)
    for turn in range(300):
        rows, depth, columns = map(int, random.choice(SIZES, 3))
        left = guarded(random, depth, rows).T if turn % 2 else guarded(random, rows, depth)
        right, out = guarded(random, depth, columns), guarded(random, rows, columns)
        start, floor = [None, guarded(random, 1, columns)[0], out][turn % 3], 0.0 if turn % 5 < 2 else -np.inf
        expected = np.maximum(left.astype(float) @ right + (0 if start is None else start), floor)
        np.testing.assert_allclose(multiply(left, right, out, start, floor), expected, atol=1e-3)
        assert np.count_nonzero(~np.isnan(out.base)) == out.size
        assert np.array_equal(transposed(out.copy()), out.T)


def test_a_relu_keeps_nan_so_that_a_diverged_run_is_noticed():
    ones = np.ones((1, 1), np.float32)
    assert np.isnan(multiply(ones * np.nan, ones, ones.copy(), floor=0.0)).all()


@pytest.mark.parametrize("weighted", [False, True])
def test_gathers_match_numpy_at_any_width(weighted):
    random = np.random.default_rng(1)
    for width in SIZES:
        table, degrees = random.standard_normal((30, width), np.float32), np.array([0, 1, 40, 0, 3])
        offsets, indices, selves = np.append(0, degrees.cumsum()), random.integers(30, size=44), np.arange(5)
        weights = random.random(44, np.float32) if weighted else 1 / degrees.repeat(degrees)
        sums = [weights[a:b] @ table[indices[a:b]] for a, b in pairwise(offsets)]
        out = np.full((6, 2 * width), np.nan, np.float32)
        Gather(offsets, indices, weights if weighted else None, selves).into(out[:5], table, 0)
        np.testing.assert_allclose(out[:5], np.hstack([table[selves], sums]), atol=1e-4)
        assert np.isnan(out[5]).all()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the features are x86's")
@pytest.mark.parametrize(("features", "lanes"), [("+avx,+avx2,+fma", 8), ("+sse2", 4)])
def test_narrower_registers_give_the_same(features, lanes, tmp_path):
    code = f"""
from sage.kernels.simd import LANES
from tests import test_products as it
assert LANES == {lanes}
it.test_products_match_numpy_and_touch_nothing_else()
it.test_gathers_match_numpy_at_any_width(True)
"""
    settings = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": features, "NUMBA_CACHE_DIR": str(tmp_path)}
    root = os.path.dirname(os.path.dirname(__file__))
    subprocess.run([sys.executable, "-c", code], env=os.environ | settings, cwd=root, check=True)
