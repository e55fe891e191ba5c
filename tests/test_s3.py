"""Input, store, checkpoints and output on an S3 server on loopback: SeaweedFS, or without micromamba moto."""

import http.client
import shutil
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import fsspec
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
import s3fs
import xxhash
from moto.server import ThreadedMotoServer

import sage
from bench.scale.cluster import s3_arguments, seaweed
from sage.core.errors import DataError, SageError, StoreError
from sage.core.files import Folder
from sage.store import versions
from tests.test_training import interrupted
from tests.worlds import shop_job

KEY, SECRET = "the-access-key", "the-very-secret-key"
QUICK = {"train": {"steps": 6, "checkpoint_every": 2}, "split": {"valid": 0, "test": 0}}


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def s3_server(folder):
    """Yields its port. Only `admin` makes buckets, since SeaweedFS makes one for an admin who writes to it."""
    ports = free_ports(8)
    with ExitStack() as stack:
        if shutil.which("micromamba"):
            keys = {"admin": ("admin", ["Admin"]), KEY: (SECRET, ["Read", "Write", "List"])}
            line = [seaweed(), *s3_arguments(folder, "127.0.0.1", ports, keys)]
            log = stack.enter_context((folder / "log").open("w"))
            sockets = (path for port in ports for path in Path("/tmp").glob(f"seaweedfs-*-{port}.sock"))
            stack.callback(lambda: [path.unlink() for path in sockets])
            stack.callback(stack.enter_context(subprocess.Popen(line, cwd=folder, stdout=log, stderr=log)).kill)
        else:
            (server := ThreadedMotoServer("127.0.0.1", ports[0], verbose=False)).start()
            stack.callback(server.stop)
        deadline = time.monotonic() + 120
        while time.monotonic() < deadline:
            with suppress(OSError), socket.create_connection(("127.0.0.1", ports[0])):
                break
            time.sleep(0.1)
        yield ports[0]


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    """Sage finds the server and its keys in the environment, as on a user's machine."""
    with s3_server(tmp_path_factory.mktemp("s3")) as port, pytest.MonkeyPatch.context() as patch:
        settings = {
            **{"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "eu-west-1"},
            **{"AWS_EC2_METADATA_DISABLED": "true", "NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1"},
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        }
        for name, value in settings.items():
            patch.setenv(name, value)
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem(key="admin", secret="admin").mkdir("shop")
        system = s3fs.S3FileSystem(use_listings_cache=False)
        system.port = port
        yield system
    s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture(scope="module")
def urls(s3, shop):
    pq.write_table(shop["edges"][:2000], "shop/edges/day=1/part-0.parquet", filesystem=s3)
    pq.write_table(shop["edges"][2000:], "shop/edges/day=2/part-0.parquet", filesystem=s3)
    s3.pipe("shop/edges/_SUCCESS", b"")
    with s3.open("shop/items.csv", "wb") as file:
        pyarrow.csv.write_csv(shop["items"], file)
    return {"edges": "s3://shop/edges", "items": "s3://shop/items.csv"}


@pytest.fixture
def faults(s3, monkeypatch):
    """Sage goes through a proxy. It answers the next request of a method with the (status, code, done) listed for
    it here; a request that is `done` reached the server first."""
    waiting = {"GET": [], "PUT": [], "HEAD": []}

    class Proxy(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def answer(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            status, code, done = waiting[self.command].pop(0) if waiting[self.command] else (None, None, True)
            if done:
                server = http.client.HTTPConnection("127.0.0.1", s3.port)
                server.request(self.command, self.path, body, {k: v for k, v in self.headers.items() if k != "Expect"})
                reply = server.getresponse()
                headers, body = {name.title(): value for name, value in reply.getheaders()}, reply.read()
                server.close()
            if status:
                headers, body = {}, f"<Error><Code>{code}</Code><Message>Try again</Message></Error>".encode()
            self.send_response_only(status or reply.status)
            headers.pop("Transfer-Encoding", None)
            for name, value in {"Content-Length": len(body), **headers, "Connection": "close"}.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body * (self.command != "HEAD"))

        do_GET = do_PUT = do_HEAD = answer

    with ThreadingHTTPServer(("127.0.0.1", 0), Proxy) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": f"http://127.0.0.1:{proxy.server_port}"})
        yield waiting
        proxy.shutdown()


def everything_written(s3, prefix, cache, captured):
    local = [bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in cache.rglob("*")]
    files = [name for name, about in s3.find(prefix, detail=True).items() if about["type"] == "file"]
    stored = [name.encode() + content for name, content in s3.cat(files).items()]
    return b"".join([*local, *stored, captured.out.encode(), captured.err.encode()])


def test_a_whole_job_on_s3_resumes_and_answers_on_other_machines(s3, urls, shop, tmp_path, monkeypatch, capsys):
    job = shop_job(urls, "s3://shop/run", **QUICK)
    interrupted(job, 5)
    assert s3.du("shop/run/checkpoints") and not s3.exists("shop/run/versions")
    monkeypatch.setenv("SAGE_CACHE", str(tmp_path / "second machine"))
    sage.run(job)
    captured = capsys.readouterr()
    assert "Skipping ingest" in captured.err and "Resuming from the checkpoint at step 4." in captured.err
    assert not s3.du("shop/run/checkpoints")  # SeaweedFS lists an emptied folder for a while
    written = everything_written(s3, "shop/run", tmp_path, captured)
    assert b"shop/run/report.html" in written and KEY.encode() not in written and SECRET.encode() not in written
    expected = sage.run(shop_job(shop, tmp_path / "local", **QUICK), quiet=True)

    monkeypatch.setenv("SAGE_CACHE", str(tmp_path / "third machine"))
    model = sage.load("s3://shop/run")
    assert model.recommend([1, 2], where="year > 2000").equals(expected.recommend([1, 2], where="year > 2000"))
    assert model.recommend(histories=[[1, 7]]).equals(expected.recommend(histories=[[1, 7]]))
    model.export("s3://shop/vectors")
    assert len(pq.read_table("shop/vectors/item", filesystem=s3)) == 240
    assert sage.run(job).version == 1
    assert "Skipping training" in capsys.readouterr().err


def test_a_signed_url_is_read_and_its_signature_is_written_nowhere(s3, urls, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("SAGE_CACHE", str(tmp_path))
    signed = s3fs.S3FileSystem(config_kwargs={"signature_version": "s3v4"}).url("shop/items.csv")
    sage.run(shop_job(urls | {"items": signed}, "s3://shop/signed", **QUICK))
    written = everything_written(s3, "shop/signed", tmp_path, capsys.readouterr())
    signature = parse_qs(urlsplit(signed).query)["X-Amz-Signature"][0]
    assert signed.partition("?")[0].encode() in written
    assert signature.encode() not in written and KEY.encode() not in written


@pytest.mark.parametrize("place", ["edges.bought.path", "output"])
@pytest.mark.parametrize("secret", [SECRET, f"{SECRET}/with+slash"])
def test_a_password_in_a_url_is_in_no_message(place, secret, urls, tmp_path, capsys):
    with pytest.raises(SageError, match="s3://shop/edges") as caught:
        sage.run(shop_job(urls, tmp_path), overrides={place: f"s3://{KEY}:{secret}@shop/edges"})
    assert SECRET not in str(caught.value) + capsys.readouterr().err


def test_of_many_publishers_one_wins_and_the_others_are_told(s3):
    output = Folder("s3://shop/race")

    def publish(writer):
        try:
            return versions.publish(output, None, {"writer": writer})["writer"]
        except StoreError as error:
            assert "another run published version 1 first" in str(error)

    with ThreadPoolExecutor(4) as pool:
        winners = [writer for writer in pool.map(publish, range(4)) if writer is not None]
    assert winners == [versions.live_version(output)["writer"]]


def test_passing_server_errors_are_retried(faults, tmp_path, monkeypatch):
    folder = Folder("s3://shop/flaky")
    faults["PUT"] += [(500, "InternalError", False), (503, "SlowDown", False)]
    folder.write_text("file", "content")
    monkeypatch.setenv("SAGE_CACHE", str(tmp_path))
    faults["HEAD"].append((502, "BadGateway", False))
    faults["GET"].append((503, "ServiceUnavailable", False))
    assert folder.fetch("file", xxhash.xxh3_64_hexdigest(b"content")).read_text() == "content"
    assert not any(faults.values())


def test_a_publisher_whose_answer_is_lost_has_still_won(faults):
    faults["PUT"].append((500, "InternalError", True))
    assert versions.publish(Folder("s3://shop/lost"), None, {"writer": 1})["version"] == 1
    assert not faults["PUT"]


def test_a_lasting_server_error_is_one_message(faults, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf["s3"], "config_kwargs", {"retries": {"total_max_attempts": 2}})
    faults["PUT"] += [(500, "InternalError", False)] * 100
    with pytest.raises(StoreError, match=r"s3://shop/down cannot be used .*Try again"):
        Folder("s3://shop/down").write_text("file", "content")
    assert len(faults["PUT"]) < 99


def test_mistyped_urls(s3, shop, tmp_path):
    with pytest.raises(DataError, match=r"s3://shop/none\.csv"):
        sage.run(shop_job(shop | {"edges": "s3://shop/none.csv"}, tmp_path), quiet=True)
    with pytest.raises(StoreError, match="s3://shpo/run has no published model"):
        sage.load("s3://shpo/run")
    with pytest.raises(StoreError, match=r"s3://shpo/run.* cannot be used"):
        sage.run(shop_job(shop, "s3://shpo/run"), quiet=True)
    assert s3fs.S3FileSystem(key="admin", secret="admin").ls("", refresh=True) == ["shop"]


def test_updates_and_erasure_on_s3_reach_other_machines_caches(s3, shop, tmp_path, monkeypatch, capsys):
    def on(machine):
        monkeypatch.setenv("SAGE_CACHE", str(tmp_path / machine))
        return sage.load("s3://shop/live")

    secret = b"a title to forget"
    sage.run(shop_job(shop, "s3://shop/live", **QUICK), quiet=True)
    on("writer").update(nodes={"item": pa.table({"item": [900], "title": [secret.decode()]})})
    assert on("reader").similar([1], only=[900])["title"].to_pylist() == [secret.decode()]
    assert secret in everything_written(s3, "shop/live", tmp_path, capsys.readouterr())
    on("writer").erase({"item": [900, 5]})
    assert len(on("reader").similar([1], k=300)) == 238
    assert secret not in everything_written(s3, "shop/live", tmp_path, capsys.readouterr())
