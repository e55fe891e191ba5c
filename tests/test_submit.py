"""Jobs submitted to a real Ray cluster that keeps to loopback, and has Sage's dependencies but not Sage."""

import os
import secrets
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
import zipfile
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sage
from sage.cluster import preflight, probe, shipping
from sage.core.errors import JobError
from sage.core.jobfile import load_job
from tests import own_classes
from tests.runs import assert_same_weights, job_file, on_disk, same_group, vectors_of
from tests.test_s3 import free_ports
from tests.worlds import command, shop_job

pytest.importorskip("ray")
STEPS = 30
SECRET = "the-submitters-own-secret"


def end_family(head):
    family = [psutil.Process(head.pid), *psutil.Process(head.pid).children(recursive=True)]
    for process in family:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    head.wait()


def python_without_sage(folder):
    """This lends the dependencies, but not the link to the checkout, which is itself a .pth file."""
    venv.create(folder, symlinks=True)
    (next(folder.glob("lib/*/site-packages")) / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    assert subprocess.run([folder / "bin/python", "-Ic", "import sage"], capture_output=True).returncode
    return folder / "bin/python"


@pytest.fixture(scope="module")
def cluster():
    """`run` runs `sage ... --address URL`. Ray's Python is not on the PATH, and `home` is its only package index."""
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
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_worker_niceness": "0",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }
        port, dashboard, agent = free_ports(3)
        line = [
            *(python_without_sage(Path(home, "env")), Path(sys.executable).with_name("ray"), "start"),
            *("--head", "--block", "--num-cpus=2", "--num-gpus=0"),
            *("--node-ip-address=127.0.0.1", "--dashboard-host=127.0.0.1", f"--temp-dir={home}"),
            *(f"--port={port}", f"--dashboard-port={dashboard}", f"--dashboard-agent-listen-port={agent}"),
            *("--min-worker-port=0", "--max-worker-port=0", "--object-store-memory=100000000"),
        ]
        settings = client | {"RAY_AUTH_MODE": "token", "PATH": f"{home}:{os.environ['PATH']}", "PYTHONUNBUFFERED": "1"}
        settings |= {"PYTHONPATH": "", "PIP_NO_INDEX": "1", "PIP_FIND_LINKS": home}
        with (log := Path(home, "log")).open("w") as file:
            head = subprocess.Popen(line, env=settings, cwd=home, stdout=file, stderr=subprocess.STDOUT)

        def run(*arguments, cwd=home, **changes):
            variables = {name: value for name, value in (client | changes).items() if value is not None}
            return command(*arguments, "--address", f"http://127.0.0.1:{dashboard}", env=variables, cwd=cwd)

        try:
            deadline = time.monotonic() + 180
            while "Ray runtime started" not in log.read_text():
                assert head.poll() is None and time.monotonic() < deadline, log.read_text()
                time.sleep(0.2)
            yield SimpleNamespace(run=run, home=Path(home), token=client["RAY_AUTH_TOKEN"])
        finally:
            if head.poll() is None:
                end_family(head)


def shipped_copies(cluster):
    return list(cluster.home.glob("session_latest/runtime_resources/py_modules_files/*/sage"))


def refused(result, *words):
    assert result.returncode == 2 and "Traceback" not in result.stderr, result.stderr
    assert result.stderr.count("Error:") == 1 and all(word in result.stderr for word in words), result.stderr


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
def mistyped(cluster, shop, tmp_path_factory):
    """The folder of a job whose edges are not there, and what `sage submit` did."""
    folder = tmp_path_factory.mktemp("mistyped")
    job = shop_job(on_disk(shop, folder) | {"edges": "nowhere.csv"}, folder / "runs/out")
    return folder, cluster.run("submit", job_file(job, folder))


@pytest.fixture(scope="module")
def submitted(cluster, mistyped, shop, tmp_path_factory):
    """The folder of a two-worker job whose model lies beside its file, and what --detach and --attach did."""
    # The mistyped job took Sage there. Lend it our compiled kernels, to save time, but for one file's.
    for compiled in Path(sage.__file__).parent.glob("kernels/__pycache__/*.nb?"):
        (cache := shipped_copies(cluster)[0] / "kernels/__pycache__").mkdir(exist_ok=True)
        if not compiled.name.startswith("ids."):
            shutil.copy(compiled, cache)
    folder = tmp_path_factory.mktemp("submitted")
    shutil.copy(own_classes.__file__, folder / "shipped.py")
    job = job_file(recorded_job(on_disk(shop, folder), folder, "shipped", 2), folder)
    detached = cluster.run("submit", job, "--detach", AWS_SECRET_ACCESS_KEY=SECRET)
    assert detached.returncode == 0 and not (folder / "out/versions").exists(), detached.stderr
    attached = cluster.run("submit", "--attach", detached.stdout.strip())
    assert attached.returncode == 0, attached.stderr
    return folder, detached, attached


def test_a_path_that_the_cluster_cannot_see_is_refused_before_the_job_is_sent(mistyped):
    folder, result = mistyped
    refused(result, f"edges.bought.path: {folder}/nowhere.csv is not visible from the cluster", "s3://")
    assert "Submitted" not in result.stderr
    assert sorted(os.listdir(folder)) == ["edges.parquet", "items.parquet", "job.yaml"]


def test_a_submitted_job_shows_its_logs_and_its_result_can_be_queried(submitted):
    folder, detached, result = submitted
    assert f"sage submit --attach {detached.stdout.strip()} --address" in detached.stderr
    assert "Training on 2 Ray workers." in result.stderr and f"train {STEPS}/{STEPS}" in result.stderr
    assert result.stderr.count("Published version 1") == 1 and not result.stdout
    model = sage.load(folder / "out")
    assert model.report["training"]["train"]["workers"] == 2
    assert same_group(model.recommend(range(60), k=5)) > 0.8


def test_jobs_share_one_copy_of_sage_and_its_compiled_kernels(cluster, submitted):
    (copy,) = shipped_copies(cluster)
    assert list(copy.glob("kernels/__pycache__/ids.*.nbi"))


def test_the_submitters_secrets_are_in_no_upload_log_or_output(cluster, submitted):
    folder, detached, attached = submitted
    session = cluster.home / "session_latest"
    files = [*session.glob("runtime_resources/*_files/**/*"), *session.glob("logs/job-*"), *folder.rglob("*")]
    written = b"".join(path.read_bytes() for path in files if path.is_file())
    written += (detached.stderr + attached.stderr).encode()
    assert b"Published version 1" in written
    assert SECRET.encode() not in written and cluster.token.encode() not in written


def test_one_and_two_workers_draw_the_same_samples(submitted, shop, tmp_path):
    def drawn(folder, step, rank):
        return set(map(tuple, np.load(folder / "samples" / f"{step}-{rank}.npy").tolist()))

    sage.run(recorded_job(shop, tmp_path, "tests.own_classes", 1), quiet=True)
    for step in range(STEPS):
        first, second = (drawn(submitted[0], step, rank) for rank in range(2))
        assert first != second and first | second == drawn(tmp_path, step, 0)
    assert_same_weights(submitted[0] / "out", tmp_path / "out", 2e-3)


def test_export_and_recommend_run_on_the_cluster(cluster, submitted, tmp_path):
    model = sage.load(out := submitted[0] / "out")
    result = cluster.run("export", out, "--to", tmp_path / "all")
    assert result.returncode == 0, result.stderr
    assert sorted(pq.read_table(tmp_path / "all/item")["id"].to_pylist()) == list(range(240))

    (tmp_path / "only.csv").write_text("item\n" + "\n".join(map(str, range(100))))
    flags = ("--for", 1, 2, "-k", 3, "--where", "year > 2000", "--only", "only.csv", "--exact", "--to", "recs.parquet")
    result = cluster.run("recommend", out, *flags, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    expected = model.recommend([1, 2], k=3, where="year > 2000", only=str(tmp_path / "only.csv"), exact=True)
    assert pq.read_table(tmp_path / "recs.parquet")["id"].to_pylist() == expected["id"].to_pylist()


def test_an_update_runs_on_the_cluster(cluster, own_model, tmp_path):
    (tmp_path / "gone.csv").write_text("item\n5\n")
    result = cluster.run("update", own_model.published.output, "--remove", "item=gone.csv", cwd=tmp_path)
    assert result.returncode == 0 and "Nodes removed: 1 item." in result.stderr, result.stderr
    assert sage.load(own_model.published.output.url).info()["nodes"]["item"] == 239


def depend_on_something_new(folder, index):
    """To a command run in `folder`, Sage needs one more library, of which `index` has a wheel."""
    (about := folder / "sage_graph-0.1.0.dist-info").mkdir()
    needs = "".join(f"Requires-Dist: {need}\n" for need in [*metadata.requires("sage-graph"), "novelty"])
    (about / "METADATA").write_text(f"Metadata-Version: 2.1\nName: sage-graph\nVersion: 0.1.0\n{needs}")
    with zipfile.ZipFile(index / "novelty-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("novelty.py", "")
        wheel.writestr("novelty-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: novelty\nVersion: 1\n")
        wheel.writestr("novelty-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("novelty-1.dist-info/RECORD", "")


def test_embed_runs_with_the_models_own_class_and_a_library_that_ray_installs(cluster, submitted, tmp_path):
    out = submitted[0] / "out"
    depend_on_something_new(tmp_path, cluster.home)
    (tmp_path / "shipped.py").write_text(Path(own_classes.__file__).read_text() + "import novelty\n")
    jazz = {"user": [999] * 4, "item": [0, 6, 12, 18], "stars": [5.0] * 4, "when": [1_800_000_000] * 4}
    pq.write_table(pa.table(jazz), tmp_path / "new.parquet")
    result = cluster.run("embed", out, "--edges", "new.parquet", "--to", "new", cwd=tmp_path)
    assert result.returncode == 0 and "): novelty. Ray is installing" in result.stderr, result.stderr

    sage.load(out).export(tmp_path / "all")
    items, user = pq.read_table(tmp_path / "all/item").sort_by("id"), pq.read_table(tmp_path / "new/user")
    assert user["id"].to_pylist() == [999]
    assert (vectors_of(items) @ vectors_of(user)[0]).argmax() % 6 == 0


def test_bad_input_on_the_cluster_exits_2_with_its_message(cluster, shop, tmp_path):
    job = job_file(shop_job(on_disk(shop, tmp_path), tmp_path / "out"), tmp_path)
    refused(cluster.run("submit", job, "--set", "edges.bought.weight=price"), "Submitted job", "'price'")


@pytest.mark.parametrize("token", ["mistyped", None])
def test_a_wrong_or_missing_token_is_explained(token, cluster, shop, tmp_path):
    job = job_file(shop_job(on_disk(shop, tmp_path), tmp_path / "out"), tmp_path)
    refused(cluster.run("submit", job, RAY_AUTH_TOKEN=token), "token", "Set RAY_AUTH_TOKEN")
    assert not (tmp_path / "out").exists()


def test_attaching_to_an_unknown_job(cluster):
    refused(cluster.run("submit", "--attach", "sage-typo"), "has no job 'sage-typo'")


@pytest.mark.parametrize("url", [f"s3://key:{SECRET}@shop/e.csv", f"https://shop.test/e.csv?X-Amz-Signature={SECRET}"])
def test_credentials_in_a_url_are_not_sent(url):
    with pytest.raises(JobError, match=r"--edges: \S+/e.csv has credentials") as caught:
        preflight.Paths(("--to", "s3://shop/out"), {"--edges": url})
    assert SECRET not in str(caught.value)


def test_nodes_must_share_local_paths(tmp_path, capsys):
    (edges := tmp_path / "edges.csv").write_text("user,item\n1,2\n")
    paths = preflight.Paths(("output", str(tmp_path / "runs/out")), {"--edges": str(edges)})

    def node(host, marker):
        request = {"name": "probe", "requirements": [], "markers": {"driver": marker, "client": None}}
        request |= {"tables": paths.tables, "models": {}, "output": paths.output[1]}
        return probe.inspect_node(request, host) | {"host": host}

    with probe.marking(paths.output[1], "marker") as marker:
        head, sharing = node("head", marker), node("sharing", marker)
    preflight.check_paths(paths, [head, sharing])
    assert "this machine does not share" in capsys.readouterr().err
    with pytest.raises(JobError, match=r"output: .* 1 of the cluster's 3 nodes \(apart\) .* with head. Use a URL"):
        preflight.check_paths(paths, [head, sharing, node("apart", marker)])
    edges.write_text("user,item\n1,2\n3,4\n")
    with pytest.raises(JobError, match=r"--edges: .* holds other files on .*\(stale\) than on head"):
        preflight.check_paths(paths, [head, node("stale", marker)])


def test_a_job_asks_only_for_the_libraries_that_it_uses_and_leaves_ray_alone():
    job = load_job(shop_job({"edges": "e.csv", "items": "i.csv"}, "out"))
    plain = shipping.requirements(job, ["/shared/out"])
    assert not [need for need in plain if need.startswith(("s3fs", "sentence", "pytest"))]
    encoded = load_job(job, {"nodes.item.features.title": {"kind": "text", "encoder": "some-model"}})
    more = set(shipping.requirements(encoded, ["s3://shop/out"])) - set(plain)
    assert {need.partition(">")[0] for need in more} == {"s3fs", "sentence-transformers"}

    packages = shipping.to_install(["numba>=0.61", "numpy>=2", "ray[train]>=2.61"], {"numba"}, "2.70.1")
    assert packages == [f"numba=={metadata.version('numba')}", "numpy>=2", "ray[train]==2.70.1"]
