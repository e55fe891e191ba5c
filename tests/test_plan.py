"""`sage plan`."""

import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pytest

import sage
from sage.core.jobfile import load_job
from sage.planning import proposal
from sage.planning.calibration import Speeds
from sage.planning.placement import is_sharded
from sage.planning.sizes import Sizes
from sage.planning.survey import distinct_estimate, survey
from sage.tasks.registry import completed
from tests.runs import job_file, on_disk
from tests.worlds import command, paper_job, paper_tables, shop_job

NOWHERE = {"items": "absent.parquet", "edges": "absent.parquet"}
WEB = Sizes({"user": 10**9, "item": 2 * 10**9}, {"bought": 18 * 10**9}, {"item": 1024.0})


@pytest.fixture
def propose(monkeypatch):
    monkeypatch.setattr(proposal, "calibrate", lambda: Speeds(1e11, 5e9, 1e8, 1e9))
    return lambda job, sizes, **where: proposal.propose(load_job(job), sizes, **where)


def test_sizes_come_from_the_files_and_the_stages_are_a_runs(shop, shop_model, tmp_path):
    result = command("plan", job_file(shop_job(on_disk(shop, tmp_path), tmp_path / "out"), tmp_path), "--json")
    found, report = json.loads(result.stdout), shop_model.report
    assert (found["nodes"], found["edges"]) == (report["nodes"], report["edges"])
    assert [it["name"] for it in found["stages"]] == [it["name"] for it in report["stages"]]
    assert (found["hosts"], found["workers"], found["placement"], found["traffic"]) == (1, 1, "replicated", 0)
    assert not (tmp_path / "out").exists()


def test_stated_sizes_need_no_files_and_mistakes_are_named(tmp_path):
    job = job_file(shop_job(NOWHERE, "s3://bucket/out"), tmp_path)
    stated = ["--nodes=user=1e9", "--nodes=item=2e9", "--features=item=256"]
    result = command("plan", job, *stated, "--edges=bought=18e9")
    assert "18,000,000,000 bought edges" in result.stdout and "graph.placement=sharded" in result.stdout
    for wrong, words in (
        ("--edges=bougth=5", "Did you mean 'bought'"),
        ("--edges=bought=many", "a number above 0"),
        ("--set=model.name=rgcn", "Plans cover"),
    ):
        result = command("plan", job, *stated, wrong)
        assert result.returncode == 2 and words in result.stderr


def test_more_hosts_share_the_disk_and_add_traffic(propose):
    few, many = (propose(shop_job(NOWHERE, "out", model={"ids": True}), WEB, hosts=count) for count in (16, 64))
    assert 0 < few["traffic"] < many["traffic"] and many["stages"][0]["disk"] < few["stages"][0]["disk"] / 3


def test_a_classifier_has_no_tuning_stage(propose, tmp_path):
    job = paper_job(paper_tables(np.random.default_rng(0)), tmp_path)
    sizes = survey(load_job(job), {}, {}, {})
    assert sizes.nodes == {"paper": 600} and sizes.feature_bytes == {"paper": 48}
    stages = [it["name"] for it in sage.run(job, overrides={"train.epochs": 1}, quiet=True).report["stages"]]
    assert sorted(it["name"] for it in propose(job, sizes)["stages"]) == sorted(stages)


@pytest.mark.parametrize("opener", [open, gzip.open])
def test_csv_rows_are_estimated_and_where_is_counted(shop, tmp_path, monkeypatch, opener):
    monkeypatch.setattr("sage.tables.sources._BATCH_BYTES", 1 << 20)
    path, random = tmp_path / f"edges.csv{'.gz' * (opener is not open)}", np.random.default_rng(0)
    with opener(path, "wb") as file:
        pyarrow.csv.write_csv(shop["edges"].take(random.integers(len(shop["edges"]), size=200_000)), file)
    job = shop_job(shop | {"edges": str(path)}, tmp_path)
    job["edges"]["bought"]["where"] = "stars > 3"
    assert survey(load_job(job), {}, {}, {}).edges["bought"] == pytest.approx(80_000, rel=0.15)


@pytest.mark.parametrize("ordered", [False, True])
def test_distinct_ids_are_estimated_from_a_fiftieth_of_the_rows(ordered):
    ids = (np.random.default_rng(0).random(2_000_000) ** 2 * 50_000).astype(int)
    ids = np.random.default_rng(1).permutation(50_000)[ids]
    sample = (np.sort(ids) if ordered else ids)[500_000:540_000]
    assert distinct_estimate(pa.array(sample), len(ids)) == pytest.approx(len(np.unique(ids)), rel=0.25)


def test_auto_shards_only_a_graph_that_outgrows_a_host_of_a_cluster():
    job, small = completed(load_job(shop_job(NOWHERE, "out"))), Sizes({"user": 10, "item": 10}, {"bought": 100})
    hosts = [64 << 30] * 3
    assert is_sharded(job, WEB, hosts) and not is_sharded(job, WEB, hosts[:1]) and not is_sharded(job, small, hosts)
