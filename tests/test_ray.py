"""Jobs submitted to a real Ray cluster that keeps to loopback."""

import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sage
from tests import own_classes
from tests.runs import assert_same_weights, job_file, on_disk, same_group, vectors_of
from tests.worlds import command, shop_job

pytest.importorskip("ray")
STEPS = 30


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


def end_family(head):
    family = [psutil.Process(head.pid), *psutil.Process(head.pid).children(recursive=True)]
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    head.wait()


@pytest.fixture(scope="module")
def cluster():
    """Yields a function that runs `sage ... --address URL`. The cluster's `python` is not the one that runs it."""
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as home:  # sockets need a short path
        # Without this file a Ray head asks the clouds' metadata addresses where it runs.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}")
        Path(home, "python").symlink_to(shutil.which("false"))
        client = {
            **{name: value for name, value in os.environ.items() if not name.startswith("RAY_")},
            "HOME": home,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "GLOO_SOCKET_IFNAME": "lo",
            "RAY_worker_niceness": "0",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        port, dashboard, agent = free_ports(3)
        line = [
            *(Path(sys.executable).with_name("ray"), "start", "--head", "--block", "--num-cpus=2", "--num-gpus=0"),
            *("--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1", f"--temp-dir={home}"),
            *(f"--port={port}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={agent}"),
            *("--min-worker-port=0", "--max-worker-port=0", "--object-store-memory=100000000"),
        ]
        settings = client | {"RAY_AUTH_MODE": "token", "PATH": f"{home}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
        with (log := Path(home, "log")).open("w") as file:
            head = subprocess.Popen(line, env=settings, cwd=home, stdout=file, stderr=subprocess.STDOUT)

        def run(*arguments, cwd=home, **changes):
            return command(*arguments, "--address", f"http://127.0.0.1:{dashboard}", env=client | changes, cwd=cwd)

        try:
            deadline = time.monotonic() + 180
            while "Ray runtime started" not in log.read_text():
                assert head.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield run
        finally:
            if head.poll() is None:
                end_family(head)


def recorded_job(paths, folder, module, workers):
    (folder / "samples").mkdir()
    model = {"name": f"{module}:Recording", "dim": 16, "hidden": 16, "fanouts": [4, 2]}
    return shop_job(
        paths,
        folder / "out",
        model={**model, "options": {"folder": str(folder / "samples")}},
        split={"valid": 0, "test": 0},
        train={"steps": STEPS, "batch_size": 128, "learning_rate": 0.02, "precision": "fp32", "workers": workers},
    )


@pytest.fixture(scope="module")
def submitted(cluster, shop, tmp_path_factory):
    """The folder of a two-worker job whose model lies beside its file, and what `sage submit` did."""
    folder = tmp_path_factory.mktemp("submitted")
    shutil.copy(own_classes.__file__, folder / "shipped.py")
    result = cluster("submit", job_file(recorded_job(on_disk(shop, folder), folder, "shipped", 2), folder))
    assert result.returncode == 0, result.stderr
    return folder, result


def test_a_submitted_job_shows_its_logs_and_its_result_can_be_queried(submitted):
    folder, result = submitted
    assert "Training on 2 Ray workers." in result.stderr and f"train {STEPS}/{STEPS}" in result.stderr
    assert result.stderr.count("Published version 1") == 1 and not result.stdout
    model = sage.load(folder / "out")
    assert model.report["training"]["train"]["workers"] == 2
    assert same_group(model.recommend(range(60), k=5)) > 0.8


def test_one_and_two_workers_draw_the_same_samples(submitted, shop, tmp_path):
    def drawn(folder, step, rank):
        return set(map(tuple, np.load(folder / "samples" / f"{step}-{rank}.npy").tolist()))

    sage.run(recorded_job(shop, tmp_path, "tests.own_classes", 1), quiet=True)
    for step in range(STEPS):
        first, second = (drawn(submitted[0], step, rank) for rank in range(2))
        assert first != second and first | second == drawn(tmp_path, step, 0)
    assert_same_weights(submitted[0] / "out", tmp_path / "out", 2e-3)


def test_export_and_embed_run_on_the_cluster(cluster, submitted, tmp_path):
    folder, _ = submitted
    result = cluster("export", folder / "out", "--to", tmp_path / "all")
    assert result.returncode == 0, result.stderr
    items = pq.read_table(tmp_path / "all/item").sort_by("id")
    assert items["id"].to_pylist() == list(range(240))

    jazz = {"user": [999] * 4, "item": [0, 6, 12, 18], "stars": [5.0] * 4, "when": [1_800_000_000] * 4}
    pq.write_table(pa.table(jazz), tmp_path / "new.parquet")
    result = cluster("embed", folder / "out", "--edges", tmp_path / "new.parquet", "--to", tmp_path / "new", cwd=folder)
    assert result.returncode == 0, result.stderr
    user = pq.read_table(tmp_path / "new/user")
    assert user["id"].to_pylist() == [999]
    assert (vectors_of(items) @ vectors_of(user)[0]).argmax() % 6 == 0


def test_bad_input_on_the_cluster_exits_2_with_its_message(cluster, shop, tmp_path):
    job = job_file(shop_job(on_disk(shop, tmp_path), tmp_path / "out"), tmp_path)
    result = cluster("submit", job, "--set", "edges.bought.weight=price")
    assert result.returncode == 2 and "Traceback" not in result.stderr
    assert result.stderr.count("Error:") == 1 and "'price'" in result.stderr


def test_a_wrong_token_is_explained(cluster, shop, tmp_path):
    job = job_file(shop_job(on_disk(shop, tmp_path), tmp_path / "out"), tmp_path)
    result = cluster("submit", job, RAY_AUTH_TOKEN="mistyped")
    assert result.returncode == 2 and "RAY_AUTH_TOKEN" in result.stderr and "Traceback" not in result.stderr
    assert not (tmp_path / "out").exists()
