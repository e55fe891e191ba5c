"""The Ray that Sage starts for itself, here twice in one process."""

import os
import signal
import socket
import threading
import time

import numpy as np
import psutil
import pyarrow.parquet as pq
import pytest

import sage
from sage.core.errors import JobError, TrainingError
from sage.core.progress import Reporter
from tests.runs import assert_same_weights, on_disk
from tests.test_sharded import with_text_ids
from tests.worlds import shop_job

pytest.importorskip("ray")


@pytest.fixture
def leaves_nothing(tmp_path, monkeypatch):
    """The embedded Ray must leave the home folder, the environment, Ctrl-C and the process table as they were."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.delenv("RAY_ADDRESS", raising=False)

    def state():
        children = {it.pid for it in psutil.Process().children() if it.status() != psutil.STATUS_ZOMBIE}
        settings = {name: os.environ.get(name) for name in ("HOME", "RAY_AUTH_TOKEN", "GLOO_SOCKET_IFNAME")}
        return children, settings, signal.getsignal(signal.SIGINT), list(home.iterdir())

    before = state()
    yield
    assert state() == before


def test_embedded_workers_learn_what_one_does(shop, tmp_path, leaves_nothing):
    for workers in (1, 2):
        train = {"epochs": 4, "negatives": 128, "precision": "fp32", "workers": workers}
        model = sage.run(shop_job(shop, tmp_path / str(workers), train=train), quiet=True)
        assert model.report["training"]["refit"]["workers"] == workers
    assert_same_weights(tmp_path / "1", tmp_path / "2", 2e-3)


def test_a_workers_error_arrives_as_one_message(shop, tmp_path, leaves_nothing, capfd):
    job = shop_job(shop, tmp_path / "out", model="tests.own_classes:FailsOnSecondWorker", train={"workers": 2})
    with pytest.raises(TrainingError, match=r"Worker 1 failed at .*own_classes.py, line \d+: ValueError: the second"):
        sage.run(job, quiet=True)
    assert "Traceback" not in capfd.readouterr().err
    assert not (tmp_path / "out/versions").exists()


def test_a_dashboard_in_ray_address_points_to_submit(shop, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as unused:
        monkeypatch.setenv("RAY_ADDRESS", f"http://127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(JobError, match="sage submit"):
        sage.run(shop_job(shop, tmp_path, train={"workers": 2}), quiet=True)


def test_a_sharded_run_gets_over_a_killed_trainer_and_a_killed_shard(shop, tmp_path, leaves_nothing, monkeypatch):
    train = {"steps": 60, "negatives": 64, "precision": "fp32", "checkpoint_every": 10}
    paths = on_disk(tables := with_text_ids(shop), tmp_path)
    job = shop_job(paths, tmp_path / "one", train=train, split={"valid": 0, "test": 0})
    expected, said = sage.run(job, quiet=True), []
    victims = {"Training on 2 Ray workers.": "RayTrainWorker", "Stage: export": "SageHost"}

    def kill(title):
        while title == "RayTrainWorker" and not list(tmp_path.glob("two/checkpoints/*/step-*/manifest.json")):
            time.sleep(0.01)
        family = psutil.Process().children(recursive=True)
        next(it for it in family if it.status() != psutil.STATUS_ZOMBIE and title in it.cmdline()[0]).kill()

    def say(reporter, message):
        said.append(message)
        if message in victims:
            threading.Thread(target=kill, args=[victims.pop(message)], daemon=True).start()

    monkeypatch.setattr(Reporter, "say", say)
    overrides = {"train.workers": 2, "graph.placement": "sharded"}
    model = sage.run(job, output=tmp_path / "two", overrides=overrides, quiet=True)
    assert [it.split(" (")[0][:22] for it in said if "Going on" in it] == [
        "Ray lost a training wo",
        "Ray lost the process o",
    ]
    assert any(it.startswith("Resuming from the checkpoint") for it in said)
    assert_same_weights(tmp_path / "one", tmp_path / "two", 2e-3)
    model.export(tmp_path / "vectors")
    for name in ("user", "item"):
        exported = pq.read_table(tmp_path / "vectors" / name)["id"].to_pylist()
        assert sorted(exported) == sorted(set(tables["edges"][name].to_pylist()))
    assert np.mean(np.equal(*(it.recommend(all=True)["id"] for it in (model, expected)))) > 0.9
