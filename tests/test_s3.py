"""Input, output and queries on an S3 server on loopback."""

import fsspec
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from moto.server import ThreadedMotoServer

import sage
from sage.core.errors import DataError, StoreError
from sage.core.files import Folder
from sage.store import versions
from tests.worlds import shop_job


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    settings = {
        "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        "key": "test",
        "secret": "test",
        "client_kwargs": {"region_name": "eu-west-1"},
    }
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("NO_PROXY", "127.0.0.1")
        patch.setenv("no_proxy", "127.0.0.1")
        patch.setitem(fsspec.config.conf, "s3", settings)
        system = fsspec.filesystem("s3")
        system.mkdir("shop")
        yield system
    server.stop()


def test_a_whole_job_on_s3(s3, shop, tmp_path, monkeypatch, capsys):
    pq.write_table(shop["edges"][:2000], "shop/edges/day=1/part-0.parquet", filesystem=s3)
    pq.write_table(shop["edges"][2000:], "shop/edges/day=2/part-0.parquet", filesystem=s3)
    s3.pipe("shop/edges/_SUCCESS", b"")
    with s3.open("shop/items.csv", "wb") as file:
        pyarrow.csv.write_csv(shop["items"], file)
    quick = {"train": {"steps": 5}, "split": {"valid": 0, "test": 0}}
    job = shop_job({"edges": "s3://shop/edges", "items": "s3://shop/items.csv"}, "s3://shop/run", **quick)
    sage.run(job, quiet=True)
    expected = sage.run(shop_job(shop, tmp_path / "local", **quick), quiet=True)

    monkeypatch.setenv("SAGE_CACHE", str(tmp_path / "another machine"))
    model = sage.load("s3://shop/run")
    assert model.recommend([1, 2], where="year > 2000").equals(expected.recommend([1, 2], where="year > 2000"))
    assert model.recommend(histories=[[1, 7]]).equals(expected.recommend(histories=[[1, 7]]))
    model.export("s3://shop/vectors")
    assert len(pq.read_table("shop/vectors/item/part-00000.parquet", filesystem=s3)) == 240
    assert sage.run(job).version == 1
    assert "Skipping training" in capsys.readouterr().err


def test_the_second_publisher_is_told(s3):
    output = Folder("s3://shop/race")
    versions.publish(output, None, {"writer": 1})
    with pytest.raises(StoreError, match="another run published version 1 first"):
        versions.publish(output, None, {"writer": 2})
    assert versions.live_version(output)["writer"] == 1


def test_mistyped_urls(s3, shop, tmp_path):
    with pytest.raises(DataError, match=r"s3://shop/none\.csv"):
        sage.run(shop_job(shop | {"edges": "s3://shop/none.csv"}, tmp_path), quiet=True)
    with pytest.raises(StoreError, match="s3://shpo/run has no published model"):
        sage.load("s3://shpo/run")
    with pytest.raises(StoreError, match=r"s3://shpo/run.*bucket does not exist"):
        sage.run(shop_job(shop, "s3://shpo/run"), quiet=True)
    s3.invalidate_cache()
    assert s3.ls("") == ["shop"]
