"""Small budgets, full disks and damaged files."""

import json
import os
import shutil
import subprocess
import tracemalloc

import numpy as np
import pyarrow as pa
import pytest

import sage
from sage.core import adjacency, files
from sage.core.errors import StoreError
from sage.core.memory import using_memory
from sage.store import sorting
from sage.tables import sources
from tests.runs import assert_same_weights, on_disk
from tests.test_training import interrupted
from tests.worlds import paper_job, paper_tables, shop_job


def test_a_budget_changes_no_weights_and_no_kept_column(shop, tmp_path, monkeypatch):
    monkeypatch.setattr("sage.store.numbering._BYTES_A_FILE", 1000)
    job = shop_job(shop, tmp_path / "roomy", train={"steps": 10}, model={"dim": 16, "ids": True})
    roomy = sage.run(job, quiet=True)
    tight = sage.run(job, output=tmp_path / "tight", overrides={"graph.memory": "4KiB"}, quiet=True)
    assert_same_weights(tmp_path / "roomy", tmp_path / "tight")
    monkeypatch.setattr("sage.store.cache.budget", lambda: 4096)
    shutil.rmtree(tmp_path / "tight/cache")
    assert sage.load(tight.job.output).recommend(all=True, rerank=False) == roomy.recommend(all=True, rerank=False)


def test_ingest_and_views_hold_no_array_as_long_as_a_hub(tmp_path, monkeypatch):
    for module, name in ((sorting, "MOST_SORTED"), (adjacency, "SLAB"), (sources, "BATCH_ROWS")):
        monkeypatch.setattr(module, name, 1 << 15)
    for name in ("_EDGES_A_PIECE", "_TIMES_FOR_CUTOFFS"):
        monkeypatch.setattr(f"sage.store.graph.{name}", 1 << 13)
    ends = {"source": {"type": "user", "column": "user"}, "target": {"type": "item", "column": "item"}}

    def peak(count):
        random = np.random.default_rng(0)
        edges = {
            "user": random.integers(5000, size=count).astype(str),
            "item": ["hub"] * count,
            "t": random.random(count),
        }
        path = on_disk({str(count): pa.table(edges)}, tmp_path)[str(count)]
        job = {"edges": {"e": {"path": path, **ends, "time": "t"}}, "graph": {"memory": "1MiB"}}
        tracemalloc.start()
        sage.run(job, output=tmp_path / f"out-{count}", until="ingest", quiet=True)
        with using_memory(1 << 20, tmp_path):
            assert sage.Graph.open(tmp_path / f"out-{count}").adjacency("train").degrees.max() > 0.8 * count
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    peak(20_000)  # loads the kernels
    assert peak(2_000_000) < 8_000_000  # the hub's times alone are twice that


@pytest.mark.parametrize(("changed", "stage"), [({"edges.bought.weight": None}, "Ingest"), ({"seed": 1}, "Training")])
def test_a_stage_that_would_not_fit_says_so_first(shop, tmp_path, monkeypatch, changed, stage):
    job = shop_job(shop, tmp_path, train={"steps": 5})
    before = sage.run(job, quiet=True).recommend([1])
    monkeypatch.setattr(shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=2048))
    with pytest.raises(StoreError, match=rf"{stage} needs [\d.]+ KiB of disk in .*which has 2.0 KiB free"):
        sage.run(job, overrides=changed, quiet=True)
    assert sage.load(tmp_path).recommend([1]) == before


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "none", disk], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_disk_that_fills_at_any_point_leaves_the_last_version_whole(shop, small_disk, monkeypatch):
    job = shop_job(shop, small_disk / "out", train={"steps": 5}, split={"valid": 0, "test": 0})
    before, real, failures = sage.run(job, quiet=True).recommend([1]), shutil.disk_usage, 0
    monkeypatch.setattr(shutil, "disk_usage", lambda path: real(path)._replace(free=1 << 40))  # as if others filled it
    (filler := small_disk / "filler").write_bytes(bytes(real(small_disk).free))
    while True:
        try:
            sage.run(job, overrides={"edges.bought.weight": None}, force=True, quiet=True)
            break
        except StoreError as error:
            assert "free space" in str(error)
        if sage.load(job["output"]).version > 1:  # only the copies of the report were left to write
            break
        assert sage.load(job["output"]).recommend([1]) == before
        failures += 1
        os.truncate(filler, filler.stat().st_size - 100_000)
    assert failures > 5 and len(sage.load(job["output"]).recommend([1])) == 10


def flip(path):
    data = path.read_bytes()
    path.write_bytes(data[:-9] + bytes([data[-9] ^ 1]) + data[-8:])


def test_a_large_file_is_checked_again_once_it_has_changed(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_ALWAYS_READ", 0)
    sage.run(shop_job(shop, tmp_path, train={"steps": 5}), quiet=True).recommend([1])
    with monkeypatch.context() as patch:
        patch.setattr(files, "checksum", None)  # an unchanged file is not read
        sage.load(tmp_path).recommend([1])
    flip(next(tmp_path.glob("models/*/states/query/user.npy")))
    with pytest.raises(StoreError, match=r"query/user.npy is damaged"):
        sage.load(tmp_path).recommend([1])


def test_a_damaged_checkpoint_is_named_and_a_dead_runs_files_are_cleared(shop, tmp_path):
    job = shop_job(shop, tmp_path, train={"steps": 8, "checkpoint_every": 2}, split={"valid": 0, "test": 0})
    interrupted(job, 5)
    flip(table := next(tmp_path.glob("checkpoints/*/step-*/ids/item/*")))
    with pytest.raises(StoreError, match=rf"{table.name} is damaged"):
        sage.run(job, quiet=True)
    flip(table)
    (weights := tmp_path / "weights" / table.parents[3].name).mkdir(parents=True)
    (weights / "half.safetensors").write_text("left by a killed run")
    sage.run(job, quiet=True)
    listed = json.loads((weights / "manifest.json").read_text())["files"]
    assert {path.relative_to(weights).as_posix() for path in weights.rglob("*.safetensors")} == set(listed)


def test_a_large_index_is_compressed_in_shards_that_queries_merge(tmp_path, monkeypatch):
    monkeypatch.setattr("sage.retrieval.index.UNCOMPRESSED_UP_TO", 1000)
    monkeypatch.setattr("sage.inference.indexing._MOST_VECTORS_A_SHARD", 1500)
    model = sage.run(paper_job(paper_tables(np.random.default_rng(0), 4200), tmp_path, train={"steps": 20}), quiet=True)
    assert model.info()["indexes"]["similar/paper"]["kind"] == "3 shards of IVF64,SQ8"
    for options in ({}, {"where": "id % 2 = 0"}, {"only": range(7)}):
        found, exact = (model.similar(range(200), exact=exact, **options) for exact in (False, True))
        assert len(found) == len(exact) and np.mean(np.equal(found["id"], exact["id"])) > 0.95
        assert not np.equal(found["id"], found["query"]).any()
