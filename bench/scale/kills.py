"""Seeded kills of trainers, shards, hosts and drivers during sharded jobs on three hosts."""

import json
import random
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from bench.scale.cluster import HOSTS, Cluster, three_hosts
from bench.scale.data import Shop, shop_job
from bench.scale.hosts import fetched
from bench.scale.one_machine import quality

_TITLES = {"trainer": "ray::RayTrainWorker", "shard": "ray::SageHost", "driver": " run job.yaml"}
_STAGE = re.compile(r"Stage: ([\w-]+)")
# Each job suffers one row of kills, and must get over each to reach the next.
_JOBS = [
    [("ingest", "shard"), ("train", "trainer"), ("train", "host"), ("export", "driver"), ("index", "shard")],
    [("ingest", "host"), ("train", "shard"), ("train", "driver"), ("tune", "shard"), ("export", "host")],
    [("ingest", "driver"), ("train", "trainer"), ("tune", "host"), ("export", "shard"), ("evaluate", "driver")],
    [("train", "trainer"), ("train", "trainer"), ("tune", "driver"), ("index", "host"), ("co-visits", "shard")],
]
_CHECK_EXPORT = """
import numpy, pandas, sage, sys
sage.load(sys.argv[1]).export(sys.argv[2])
edges = pandas.read_parquet(sys.argv[3])
for name in edges:
    table = pandas.read_parquet(f"{sys.argv[2]}/{name}")
    assert sorted(table.id) == sorted(set(edges[name])), name
    assert numpy.allclose(numpy.linalg.norm(numpy.stack(table.embedding), axis=1), 1, atol=1e-3), name
"""


def _kill(cluster: Cluster, kind: str, chance: random.Random) -> bool:
    """Whether there was such a process. Only the cluster's own are looked at."""
    if kind == "host":
        cluster.kill_host(host := chance.choice(HOSTS[1:]))
        cluster.start_host(host)
        return True
    deadline = time.monotonic() + 30  # a stage is announced before its processes have started
    while time.monotonic() < deadline:
        found = []
        for pid in (pid for host in HOSTS for pid in cluster.pids(host)):
            with suppress(psutil.Error):
                words = psutil.Process(pid).cmdline()
                if _TITLES[kind] in " ".join(words) and not words[0].endswith("sh"):
                    found.append(psutil.Process(pid))
        if found:
            chance.choice(found).kill()
            return True
        time.sleep(0.1)
    return False


def _suffer(cluster: Cluster, job: Path, kills: list[tuple[str, str]], chance: random.Random) -> list[dict[str, Any]]:
    """A killed driver's job is submitted again, as its user or KubeRay would; from any other, it must recover."""
    done: list[dict[str, Any]] = []
    while True:
        line = ["python", "-m", "sage", "submit", job, "--address", cluster.address]
        client, stage, armed, before = cluster.popen(line, stderr=subprocess.PIPE, text=True), None, True, len(done)
        assert client.stderr
        for text in client.stderr:
            print(text, end="", flush=True)
            begun = _STAGE.match(text)
            stage, armed = begun[1] if begun else stage, armed or "Going on from" in text
            if resumed := re.search(r"Resuming from the checkpoint at step (\d+)", text):
                done[-1]["resumed at"] = int(resumed[1])
            due = re.match(r"train \d+/", text) if stage == "train" else begun
            if armed and due and len(done) < len(kills) and kills[len(done)][0] == stage:
                time.sleep(chance.uniform(0, 1.5 if stage == "train" else 0.2))
                kind = kills[len(done)][1]
                done.append({"stage": stage, "kind": kind, "hit": _kill(cluster, kind, chance)})
                print(f"*** killed a {kind} in {stage}", flush=True)
                armed = not done[-1]["hit"]
        if not client.wait() or len(done) == before or done[-1]["kind"] != "driver":
            return [kill | {"finished": client.returncode == 0} for kill in done]


def campaign(folder: Path, scale: float) -> dict[str, Any]:
    Shop(2_000, 4_000, 200_000).write(folder / "data")
    results = []
    with three_hosts(folder) as cluster:
        data = cluster.upload(folder / "data", "data")
        for seed, kills in enumerate(_JOBS[: max(1, round(scale * len(_JOBS)))]):
            output, job = f"{cluster.bucket}/out-{seed}", folder / "job.yaml"
            train = {"epochs": 1, "workers": 2, "checkpoint_every": 4, "batch_size": 64, "negatives": 256}
            job.write_text(json.dumps(shop_job(data, output, train=train, graph={"placement": "sharded"})))
            suffered = _suffer(cluster, job, kills, random.Random(seed))
            check = cluster.run(
                ["python", "-c", _CHECK_EXPORT, output, folder / f"export-{seed}", folder / "data/edges"]
            )
            whole = check.returncode == 0
            recall = quality(fetched(cluster, f"{output}/report.json"))["model"]["mean"] if whole else None
            results.append({"planned": len(kills), "kills": suffered, "every node once": whole, "recall": recall})
    return {"jobs": results}
