"""Small synthetic data, and models trained on it once for the whole session."""

import shutil

import numpy as np
import pyarrow as pa
import pytest

import sage
from sage.core.errors import MissingLibrary
from sage.interop.library import load_dgl
from tests.worlds import shop_job, shop_tables


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SAGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shop() -> dict[str, pa.Table]:
    return shop_tables(np.random.default_rng(0))


@pytest.fixture(scope="session")
def shop_model(shop, tmp_path_factory):
    """The default model on the shop. Tests must not change its output."""
    return sage.run(shop_job(shop, tmp_path_factory.mktemp("shop")), quiet=True)


@pytest.fixture
def own_model(shop_model, tmp_path):
    """A copy that a test may change."""
    return sage.load(shutil.copytree(shop_model.published.output.url, tmp_path / "own"))


@pytest.fixture(scope="session")
def dgl():
    try:
        return load_dgl()
    except MissingLibrary:
        pytest.skip("DGL is not installed")
