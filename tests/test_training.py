"""The loop: repeating, resuming, stopping and refusing to publish."""

import os
import signal
from pathlib import Path

import numpy as np
import pytest

import sage
from sage.core.errors import TrainingError
from sage.training.stopping import Stopping
from tests.runs import assert_same_weights, interrupted, job_file, on_disk, weights_of
from tests.worlds import command, paper_job, paper_tables, shop_job

SMALL = {"dim": 16, "hidden": 16}


@pytest.fixture(scope="module")
def papers():
    return paper_tables(np.random.default_rng(0))


def test_a_killed_run_resumes_to_the_same_weights(shop, tmp_path, capsys):
    model = {"name": "tests.own_classes:Mortal", "dropout": 0.2, "fanouts": [4, 2], **SMALL}
    train = {"epochs": 2, "batch_size": 256, "checkpoint_every": 5}
    job = job_file(shop_job(on_disk(shop, tmp_path), "killed", model=model, train=train), tmp_path)
    result = command("run", job, env=os.environ | {"DIE_AT": "18"}, cwd=Path(__file__).parent.parent)
    assert result.returncode == -signal.SIGKILL, result.stderr
    assert not (tmp_path / "killed/versions").exists()

    resumed = sage.run(job)
    assert "Resuming from the checkpoint at step 15." in capsys.readouterr().err
    unbroken = sage.run(job, output=tmp_path / "unbroken", quiet=True)
    assert_same_weights(tmp_path / "killed", tmp_path / "unbroken")
    assert resumed.report["training"]["train"]["curve"] == unbroken.report["training"]["train"]["curve"]
    assert resumed.recommend(all=True) == unbroken.recommend(all=True)
    assert not list(tmp_path.glob("killed/checkpoints/*/*"))


@pytest.mark.parametrize("name", ["sage", "pinsage"])
def test_the_refit_resumes(name, shop, tmp_path, capsys):
    def job(output):
        train = {"steps": 12, "batch_size": 64, "negatives": 32, "checkpoint_every": 4}
        return shop_job(shop, tmp_path / output, model={"name": name, **SMALL}, train=train)

    interrupted(job("broken"), 22)
    sage.run(job("broken"))
    assert capsys.readouterr().err.count("Resuming from the checkpoint at step 8.") == 1
    sage.run(job("unbroken"), quiet=True)
    assert_same_weights(tmp_path / "broken", tmp_path / "unbroken")


@pytest.mark.parametrize("change", [{"seed": 1}, {"train.table_learning_rate": 0.2}, {"edges.bought.weight": None}])
def test_a_changed_job_starts_afresh(change, shop, tmp_path, capsys):
    job = shop_job(shop, tmp_path / "changed", train={"steps": 8, "checkpoint_every": 2, "negatives": 32})
    interrupted(job, 5)
    sage.run(job, overrides=change)
    assert "Resuming" not in capsys.readouterr().err
    sage.run(job, overrides=change, output=tmp_path / "fresh", quiet=True)
    assert_same_weights(tmp_path / "changed", tmp_path / "fresh")


@pytest.mark.parametrize("name", ["sage", "graphsage", "pinsage"])
def test_the_seed_alone_decides_the_result(name, tmp_path):
    papers = paper_tables(np.random.default_rng(0), papers=3000)  # enough rows for work to be divided

    def run(output, **overrides):
        train = {"steps": 4, "negatives": 512}
        job = paper_job(papers, tmp_path / output, task="embed", model={"name": name, **SMALL}, train=train)
        job["split"] = {"valid": 0, "test": 0}
        return sage.run(job, overrides=overrides, quiet=True).recommend(range(50))

    first = run("one", **{"train.threads": 1})
    assert run("three", **{"train.threads": 3, "graph.partitions": 5}) == first
    assert_same_weights(tmp_path / "one", tmp_path / "three")
    assert run("other", seed=1) != first


def test_steps_is_exact_and_turns_off_stopping_and_tuning(shop, tmp_path):
    job = shop_job(shop, tmp_path, train={"steps": 37, "epochs": 1, "patience": 1}, split={"valid": 0.1, "test": 0.1})
    report = sage.run(job, quiet=True).report
    assert [(it["steps"], it["kept"]) for it in report["training"].values()] == [(37, 37), (37, 37)]
    assert report["tuning"] == {}


def overfitting_job(papers, output, **train):
    """A third of the training labels are wrong, so learning them by heart harms validation."""
    nodes, random = papers["nodes"].to_pydict(), np.random.default_rng(0)
    noisy = (np.array(nodes["split"]) == "train") & (random.random(600) < 0.33)
    fields = np.where(noisy, random.permutation(nodes["field"]), nodes["field"])
    tables = papers | {"nodes": papers["nodes"].drop_columns("field").append_column("field", [fields])}
    train = {"epochs": 2000, "batch_size": 64, "learning_rate": 0.003, "patience": 2, **train}
    return paper_job(tables, output, train=train)


def test_early_stopping_keeps_the_better_weights_even_across_a_resume(papers, tmp_path):
    model = sage.run(overfitting_job(papers, tmp_path / "whole"), quiet=True)
    record = model.report["training"]["train"]
    assert record["kept"] < record["steps"] < record["planned"] / 4
    valid = {point["step"]: point["valid"] for point in record["curve"]}
    rows = np.asarray(papers["nodes"]["split"]) == "valid"
    right = np.equal(model.predict()["label"].to_pylist(), papers["nodes"]["field"].to_pylist())
    assert right[rows].mean() == pytest.approx(valid[record["kept"]], abs=0.02)

    job = overfitting_job(papers, tmp_path / "broken", checkpoint_every=50)
    interrupted(job, record["steps"] - 1)
    sage.run(job, quiet=True)
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_noise_does_not_stop_training_but_a_real_fall_does():
    random, stopping = np.random.default_rng(0), Stopping(patience=2)
    scores = random.random(400)
    stopping.observe(1, scores)
    for step in (2, 3):
        assert stopping.observe(step, random.permutation(scores) - 0.001) and not stopping.done
    for step in (4, 5):
        assert not stopping.observe(step, scores - 0.1)
    assert stopping.done and stopping.kept_step == 3


@pytest.mark.parametrize("task", ["embed", "classify-nodes"])
@pytest.mark.parametrize(
    ("options", "words"),
    [({"value": 1}, "collapsed"), ({"value": "nan"}, "nan|not finite"), ({"value": "inf", "late": True}, "not finite")],
)
def test_broken_vectors_are_never_published(options, words, task, papers, tmp_path):
    job = paper_job(papers, tmp_path, task=task, model={"name": "graphsage", **SMALL}, train={"epochs": 1})
    sage.run(job, quiet=True)
    before = weights_of(tmp_path)
    broken = {"model.name": "tests.own_classes:Constant", "model.options": options}
    with pytest.raises(TrainingError, match=words):
        sage.run(job, overrides=broken, force=True, quiet=True)
    assert sage.load(tmp_path).version == 1
    assert all(np.array_equal(values, before[name]) for name, values in weights_of(tmp_path).items())
