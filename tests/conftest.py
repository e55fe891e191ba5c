"""Small synthetic data, and models trained on it once for the whole session."""

import numpy as np
import pyarrow as pa
import pytest

import sage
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
