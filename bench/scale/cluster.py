"""A Ray cluster of three hosts and an S3 server, in namespaces of one machine. Needs root, iproute2 and micromamba.

The hosts hang on a bridge that has no route out. Each has its own network, processes, name, home, cache, /tmp and
/dev/shm, and has Sage's dependencies but not Sage. The rest of this machine's disk stays visible to all of them.
"""

import importlib.metadata
import json
import os
import secrets
import shlex
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil

from bench.speed.workspace import ROOT, WORK

HOSTS = range(3)
_SWITCH = "10.77.0.1"  # the S3 server and the client live here
_INSIDE = "/run/host"  # a host's folder as it sees it; Ray's sockets need a short path
_SECONDS_TO_START = 300
_MAKE_BUCKET = """
import s3fs, time
system = s3fs.S3FileSystem()
while True:
    try:
        system.makedirs("sage", exist_ok=True)
        system.pipe_file("sage/first", b"1")
        break
    except Exception:
        time.sleep(0.5)
try:
    system.pipe_file("sage/first", b"2", mode="create")
except OSError:
    pass
assert system.cat_file("sage/first") == b"1", "This S3 server ignores conditional writes."
system.rm_file("sage/first")
"""

Command = Sequence[str | os.PathLike[str]]


def _address(host: int) -> str:
    return f"10.77.0.{10 + host}"


def seaweed() -> Path:
    """SeaweedFS's program, installed on first use."""
    prefix = WORK / "seaweedfs"
    if not (prefix / "bin/weed").exists():
        install = ["micromamba", "create", "-qy", "-p", str(prefix), "--override-channels", "-c", "conda-forge"]
        subprocess.run([*install, "seaweedfs"], check=True)
    return prefix / "bin/weed"


def s3_arguments(folder: Path, address: str, ports: Sequence[int], keys: dict[str, tuple[str, list[str]]]) -> list[str]:
    """For `seaweed()`, run in `folder`. S3 is on the first of eight ports; `keys` have a secret and rights."""
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": secret}], "actions": rights}
        for key, (secret, rights) in keys.items()
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    # One volume at a time: for more, it holds up writes in its first 15 seconds.
    (folder / "master.toml").write_text("[master.volume_growth]\ncopy_1 = 1\n")
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    return [
        *("server", "-dir=.", "-ip=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
        *("-master.volumeSizeLimitMB=1024", "-volume.max=200", "-volume.minFreeSpace=100MiB"),
        *("-s3", f"-s3.ip.bind={address}", "-s3.config=s3.json", "-s3.port.iceberg=0"),
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]


def _hiding_sage(empty: Path) -> list[Command]:
    """Mounts that cover an installed Sage, editable or not."""
    packages = Path(sysconfig.get_path("purelib"))
    found = importlib.metadata.distributions(name="sage-graph", path=[str(packages)])
    tops = {packages / file.parts[0] for it in found for file in it.files or [] if file.parts[0] != ".."}
    return [
        ("mount", "-t", "tmpfs", "none", top) if top.is_dir() else ("mount", "--bind", empty, top)
        for top in tops
        if top.name != "__pycache__"
    ]


class _Machine:
    """A shell that is the first process of new namespaces. When it ends, as it does with us, so does all in them."""

    def __init__(self, environment: dict[str, str], log: Path) -> None:
        line = ["unshare", "--net", "--mount", "--uts", "--ipc", "--pid", "--kill-child", "--mount-proc", "bash", "-e"]
        self._log, pipe = log, subprocess.PIPE
        with log.open("a") as file:
            self._outer = subprocess.Popen(
                line, stdin=pipe, stdout=pipe, stderr=file, env=environment, cwd="/", text=True, start_new_session=True
            )
        self.do(("ip", "link", "set", "lo", "up"))
        self.first = psutil.Process(self._outer.pid).children()[0]

    def do(self, *commands: Command, background: bool = False) -> None:
        assert self._outer.stdin and self._outer.stdout
        for command in commands:
            line = shlex.join(map(str, command))
            print(f"{line} </dev/null >&2 {'&' if background else ';'} echo", file=self._outer.stdin, flush=True)
            if not self._outer.stdout.readline():
                raise RuntimeError(f"`{line}` failed:\n{self._log.read_text()[-2000:]}")

    def kill(self) -> None:
        with suppress(psutil.NoSuchProcess):
            self.first.kill()
        self._outer.communicate()


class Cluster:
    """Host 0 is Ray's head. `folders[n]` holds host n's `home`, `cache`, `tmp` and `ray`, and outlives a kill."""

    address = f"http://{_address(0)}:8265"
    bucket = "s3://sage"

    def __init__(self, folder: Path, object_store_bytes: int) -> None:
        self._folder, self._object_store_bytes = folder, object_store_bytes
        self.folders = [folder / f"host-{host}" for host in HOSTS]
        self._hosts: dict[int, _Machine] = {}
        self._clients: list[subprocess.Popen[Any]] = []
        self._common = {
            "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
            "LANG": "C.UTF-8",
            "AWS_ENDPOINT_URL": f"http://{_SWITCH}:8333",
            "AWS_ACCESS_KEY_ID": secrets.token_hex(10),
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(20),
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        }
        self.environment = self._common | _private_places(folder / "client", folder / "client")
        self.environment |= {"PYTHONPATH": str(ROOT), "PATH": f"{Path(sys.executable).parent}:{self._common['PATH']}"}
        self._switch = _Machine(self._common, folder / "switch.log")

    def _start(self) -> None:
        names = "".join(f"{_address(host)} host-{host}\n" for host in HOSTS)
        (self._folder / "hosts").write_text(f"127.0.0.1 localhost\n{names}")
        (self._folder / "nsswitch.conf").write_text("passwd: files\ngroup: files\nhosts: files\n")  # no DNS
        (self._folder / "empty").touch()
        self._switch.do(
            ("ip", "link", "add", "switch", "address", "02:00:00:00:01:00", "type", "bridge"),
            ("ip", "address", "add", f"{_SWITCH}/24", "dev", "switch"),
            ("ip", "link", "set", "switch", "up"),
        )
        self._start_s3()
        for host in HOSTS:
            self.start_host(host)
        self.run(["python", "-c", _MAKE_BUCKET], check=True, timeout=_SECONDS_TO_START)

    def _start_s3(self) -> None:
        (data := self._folder / "s3").mkdir()
        keys = {self._common["AWS_ACCESS_KEY_ID"]: (self._common["AWS_SECRET_ACCESS_KEY"], ["Admin"])}
        self._switch.do(
            ("mount", "-t", "tmpfs", "none", "/run"),
            ("mkdir", "/run/s3", "/run/bin"),
            ("mount", "--bind", seaweed().parent, "/run/bin"),
            ("mount", "--bind", data, "/run/s3"),
            ("cd", "/run/s3"),
            ("mount", "-t", "tmpfs", "none", "/tmp"),  # it puts sockets there, which two clusters must not share
        )
        self._switch.do(("/run/bin/weed", *s3_arguments(data, _SWITCH, range(8333, 8341), keys)), background=True)

    def start_host(self, host: int) -> None:
        """Returns once it has joined. A new head is a new cluster, so kill and start the other hosts after it."""
        assert host not in self._hosts
        folder, address, port = self.folders[host], _address(host), f"port{host}"
        settings = self._common | _private_places(folder, Path(_INSIDE))
        settings |= {"GLOO_SOCKET_IFNAME": "eth0", "RAY_worker_niceness": "0", "RAY_TMPDIR": _INSIDE}
        machine = self._hosts[host] = _Machine(settings, self._folder / f"host-{host}.log")
        # The same hardware address each time, or the others' ARP caches would miss a host that has come back.
        peer = ("peer", "name", "eth0", "address", f"02:00:00:00:00:0{host + 1}", "netns", str(machine.first.pid))
        self.run(["ip", "link", "add", port, "up", "master", "switch", "type", "veth", *peer], check=True)
        head = ("--head", f"--dashboard-host={address}", "--port=6379", f"--temp-dir={_INSIDE}/ray")
        needs_tmp = any(Path(it).is_relative_to("/tmp") for it in (sys.prefix, sys.base_prefix))
        machine.do(
            ("ip", "address", "add", f"{address}/24", "dev", "eth0"),
            ("ip", "link", "set", "eth0", "up"),
            ("hostname", f"host-{host}"),
            *(("mount", "--bind", self._folder / name, f"/etc/{name}") for name in ("hosts", "nsswitch.conf")),
            *_hiding_sage(self._folder / "empty"),
            *(("mount", "-t", "tmpfs", "none", place) for place in ("/run", "/dev/shm")),
            ("mkdir", _INSIDE),
            ("mount", "--bind", folder, _INSIDE),
            ("mount", "-t", "tmpfs", "none", self._folder),
            *([] if needs_tmp else [("mount", "--bind", f"{_INSIDE}/tmp", "/tmp")]),
            ("cd", f"{_INSIDE}/home"),
            ("bash", "-c", '! "$0" -c "import sage.api" 2>/dev/null', sys.executable),
            (
                *("timeout", str(_SECONDS_TO_START), Path(sys.executable).with_name("ray"), "start"),
                *(head if host == 0 else [f"--address={_address(0)}:6379"]),
                *(f"--node-ip-address={address}", "--num-cpus=1", "--num-gpus=0"),
                f"--object-store-memory={self._object_store_bytes}",
            ),
        )

    def kill_host(self, host: int, silently: bool = False) -> None:
        """Kill all its processes at once. `silently` pulls its cable first, so that no connection is closed."""
        if silently:
            self.run(["ip", "link", "set", f"port{host}", "down"], check=True)
        self._hosts.pop(host).kill()
        self.run(["ip", "link", "delete", f"port{host}"], stderr=subprocess.DEVNULL)  # unless the kernel was quicker

    def pids(self, host: int) -> list[int]:
        """A host's processes, by their ids outside it."""
        return [it.pid for it in self._hosts[host].first.children(recursive=True)] if host in self._hosts else []

    def _as_client(self, argv: Command, options: dict[str, Any]) -> dict[str, Any]:
        line = ["nsenter", f"--target={self._switch.first.pid}", "--net", *map(str, argv)]
        return {
            "cwd": self._folder / "client",
            **options,
            "args": line,
            "env": self.environment | options.get("env", {}),
        }

    def run(self, argv: Command, **options: Any) -> subprocess.CompletedProcess[Any]:
        """Run a command as the client, which has `sage` and `python` on its PATH. `env` adds to its environment."""
        return subprocess.run(**self._as_client(argv, options))

    def popen(self, argv: Command, **options: Any) -> subprocess.Popen[Any]:
        self._clients.append(subprocess.Popen(**self._as_client(argv, options)))
        return self._clients[-1]

    def upload(self, path: Path, name: str) -> str:
        """Copy a file or folder into the bucket, and return its URL."""
        code = "import s3fs, sys; s3fs.S3FileSystem().put(*sys.argv[1:], recursive=True)"
        self.run(["python", "-c", code, path.resolve(), url := f"{self.bucket}/{name}"], check=True)
        return url

    def _stop(self) -> None:
        for client in self._clients:
            client.kill()
            client.wait()
        for machine in [*self._hosts.values(), self._switch]:
            machine.kill()


def _private_places(outside: Path, inside: Path) -> dict[str, str]:
    places = {"HOME": "home", "SAGE_CACHE": "cache", "TMPDIR": "tmp"}
    for name in places.values():
        (outside / name).mkdir(parents=True, exist_ok=True)
    # Without this file a Ray head asks the clouds' metadata addresses where it runs, even with statistics off.
    (outside / "home/ray_bootstrap_config.yaml").write_text("{}")
    return {variable: str(inside / name) for variable, name in places.items()}


@contextmanager
def three_hosts(folder: Path, object_store_bytes: int = 200 << 20) -> Iterator[Cluster]:
    """Everything is kept in `folder`/cluster, which is removed afterwards with the bucket and the logs."""
    if os.geteuid():
        raise SystemExit("Hosts in namespaces need root.")
    (home := folder.resolve() / "cluster").mkdir(parents=True)
    try:
        cluster = Cluster(home, object_store_bytes)
        try:
            cluster._start()
            yield cluster
        finally:
            cluster._stop()
    finally:
        shutil.rmtree(home)
