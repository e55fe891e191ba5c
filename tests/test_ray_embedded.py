"""The Ray that Sage starts for itself, here twice in one process."""

import os
import signal
import socket

import psutil
import pytest

import sage
from sage.core.errors import JobError, TrainingError
from tests.runs import assert_same_weights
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
