"""The stored graph, its cache and its versions."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import sage
from sage.core.errors import DataError, StoreError
from sage.core.files import Folder
from sage.query.published import open_graph
from sage.store import versions
from tests.worlds import shop_job


def ingested(job):
    sage.run(job, until="ingest", quiet=True)
    return reopened(job["output"])


def reopened(output):
    return open_graph(Folder(output), versions.last_ingested(Folder(output)))


def contents(graph):
    arrays = {**vars(graph.lists()), **{f"item {key}": it for key, it in vars(graph.features("item")).items()}}
    for name, rows in graph.edge_features().items():
        arrays |= {f"{name} {key}": it for key, it in vars(rows).items()}
    arrays |= {"train": graph.lists("train").indices, "users": graph.ids("user"), "items": graph.ids("item")}
    return {name: it.tolist() for name, it in arrays.items() if it is not None}


def featured_job(shop, output, **changes):
    job = shop_job(shop, output, **changes)
    job["edges"]["bought"]["features"] = {"stars": "category"}
    return job


def test_input_order_and_partitions_leave_no_trace(shop, tmp_path):
    shuffled = {name: table.take(np.random.default_rng(1).permutation(len(table))) for name, table in shop.items()}
    first, second = ingested(featured_job(shop, tmp_path / "a")), ingested(featured_job(shuffled, tmp_path / "b"))
    assert first.segment.manifest["files"] == second.segment.manifest["files"]
    many = ingested(featured_job(shuffled, tmp_path / "c", graph={"partitions": 150}))
    assert contents(first) == contents(second) == contents(many)


def test_duckdb_reads_the_store(shop, tmp_path):
    folder = ingested(shop_job(shop, tmp_path, graph={"partitions": 3})).segment.folder
    stored = duckdb.sql(
        f"""select u._id, i._id, weight, time from '{folder}/edges/user/*.parquet' e
        join '{folder}/nodes/user/*.parquet' u on e.node = u._index
        join '{folder}/nodes/item/*.parquet' i on e.neighbour = i._index"""
    )
    assert sorted(stored.fetchall()) == sorted(zip(*shop["edges"].to_pydict().values(), strict=True))


def test_the_cache_is_rebuilt_alike(shop, tmp_path):
    expected = contents(ingested(featured_job(shop, tmp_path, graph={"partitions": 3})))
    shutil.rmtree(tmp_path / "cache")
    assert contents(reopened(tmp_path)) == expected
    for keep_index in (True, False):
        for path in (tmp_path / "cache").rglob("*"):
            if path.is_file() and not (keep_index and path.name == "index.json"):
                path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        assert contents(reopened(tmp_path)) == expected


def test_one_text_id_makes_its_whole_type_text(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("u,i\n9007199254740993,7\n9007199254740992,8\n")
    (tmp_path / "in/b.csv").write_text("u,i\n1,007\n1,7\n")
    ends = {"source": {"type": "user", "column": "u"}, "target": {"type": "item", "column": "i"}}
    nodes = {"item": {"path": pa.table({"id": [7.0, 9.0]})}}
    graph = ingested({"output": tmp_path / "out", "nodes": nodes, "edges": {"e": {"path": tmp_path / "in", **ends}}})
    assert sorted(graph.ids("user").to_pylist()) == [1, 2**53, 2**53 + 1]
    degrees = graph.lists().degrees[graph.ranges["item"]].tolist()
    assert dict(zip(graph.ids("item").to_pylist(), degrees, strict=True)) == {"7": 2, "8": 1, "007": 1, "9": 0}


def test_a_node_listed_twice(shop, tmp_path):
    items = pa.concat_tables([shop["items"], shop["items"][5:6]])
    with pytest.raises(DataError, match=r"row 240 .*5 is listed twice"):
        ingested(shop_job(shop | {"items": items}, tmp_path))


@pytest.fixture
def copy(shop_model, tmp_path):
    return shutil.copytree(shop_model.job.output, tmp_path / "copy", ignore=shutil.ignore_patterns("cache"))


def flip(data):
    return data[:-9] + bytes([data[-9] ^ 1]) + data[-8:]


@pytest.mark.parametrize("damage", [flip, lambda data: data[: len(data) // 2], None])
@pytest.mark.parametrize(
    "pattern", ["graphs/*/edges/user/*", "graphs/*/manifest.json", "models/*/states/query/user.npy"]
)
def test_damage_is_named(copy, pattern, damage):
    path = next(copy.glob(pattern))
    if damage:
        path.write_bytes(damage(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(StoreError, match=f"{path.name} is (missing|damaged).*Restore"):
        sage.load(copy).recommend([1])


def test_a_moved_output_answers_alike_and_a_newer_one_is_refused(copy, shop_model):
    assert sage.load(copy).recommend([1, 2]).equals(shop_model.recommend([1, 2]))
    path = copy / "versions/00000001.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(StoreError, match=r"format 99.*Upgrade"):
        sage.load(copy)


def test_a_file_system_that_fails_is_named(monkeypatch):
    def refuse(*_, **__):
        raise RuntimeError("Unable to locate credentials")

    monkeypatch.setattr(MemoryFileSystem, "exists", refuse)
    with pytest.raises(StoreError, match=r"memory://out.*Unable to locate credentials"):
        sage.load("memory://out")


@pytest.mark.parametrize("scheme", ["", "memory://"])
def test_of_many_publishers_one_wins(tmp_path, scheme):
    output = Folder(f"{scheme}{tmp_path}")

    def publish(writer):
        try:
            return versions.publish(output, None, {"writer": writer})["writer"]
        except StoreError as error:
            assert "another run published version 1 first" in str(error)

    with ThreadPoolExecutor(1 if scheme else 4) as pool:
        winners = [writer for writer in pool.map(publish, range(4)) if writer is not None]
    assert winners == [versions.live_version(output)["writer"]]
    assert (output / "versions").names() == ["00000001.json"]
