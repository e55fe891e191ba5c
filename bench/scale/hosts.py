"""A sharded job submitted to three hosts, from and to S3, beside the same job in one process."""

import json
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from bench.scale.cluster import HOSTS, Cluster, three_hosts
from bench.scale.data import CASES, shop_job
from bench.scale.one_machine import SAGE, quality
from bench.scale.watch import folder_bytes, held_bytes

_RECORDER = '''
import sys
import numpy as np
from sage.core.seeds import mix
from sage.sampling.neighbours import Neighbours

class Recording(Neighbours):
    """Notes a sum of hashes of each hop's edges, which does not depend on how workers divide them."""

    def hop(self, nodes, fanout, seed, *rest):
        block = super().hop(nodes, fanout, seed, *rest)
        ends = mix(self.keys[np.repeat(nodes, np.diff(block.offsets))]) ^ self.keys[block.indices]
        with open("{log}", "a") as file:
            file.write(f"{{seed}} {{int(mix(ends).sum())}}\\n")
        return block
'''


def _samples(log: Path) -> dict[str, int]:
    found: dict[str, int] = {}
    for seed, total in map(str.split, log.read_text().splitlines()):
        found[seed] = (found.get(seed, 0) + int(total)) % 2**64
    log.unlink()
    return found


def fetched(cluster: Cluster, url: str) -> Any:
    code = "import fsspec, sys; print(fsspec.open(sys.argv[1], 'rt').open().read())"
    return json.loads(cluster.run(["python", "-c", code, url], check=True, capture_output=True).stdout)


@contextmanager
def _peaks(cluster: Cluster) -> Iterator[list[dict[str, int]]]:
    """Of each host: its disk, and the memory of Sage's processes above that of an idle Ray."""
    idle, done = [held_bytes(cluster.pids(host)) for host in HOSTS], threading.Event()
    peaks = [{"memory": 0, "disk": 0} for _ in HOSTS]

    def watch() -> None:
        while not done.wait(1):
            for host, peak in enumerate(peaks):
                with suppress(OSError, psutil.Error):
                    peak["memory"] = max(peak["memory"], held_bytes(cluster.pids(host)) - idle[host])
                    peak["disk"] = max(peak["disk"], folder_bytes(cluster.folders[host] / "cache"))

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield peaks
    finally:
        done.set()
        watcher.join()


def _edges_held(folder: Path) -> dict[str, int]:
    """Entries of the neighbour lists in a host's cache, and in the store's files that it has copies of."""
    import pyarrow.parquet as pq

    cached = sum(path.stat().st_size // 4 for path in folder.rglob("lists*/indices"))
    files = sum(pq.read_metadata(path).num_rows for path in folder.rglob("graphs/*/edges/*/*.parquet"))
    return {"cached": cached, "in files": files}


def submitted(folder: Path, scale: float) -> dict[str, Any]:
    case, shared = CASES["hosts"], folder / "shared.yaml"
    (folder / "recorder.py").write_text(_RECORDER.format(log=(log := folder / "samples.log")))
    recorded = "--set=samplers.neighbours=recorder:Recording"
    subprocess.run([*SAGE, "run", case.write(folder, scale), recorded], check=True)
    expected, reference = _samples(log), json.loads((folder / "out/report.json").read_text("utf-8"))
    with three_hosts(folder) as cluster:
        data, output = cluster.upload(folder / "data", "data"), f"{cluster.bucket}/out"
        shared.write_text(json.dumps(shop_job(data, output, **case.sections)))
        started, flags = time.perf_counter(), [recorded, "--set=train.workers=2", "--address", cluster.address]
        with _peaks(cluster) as peaks:
            cluster.run(["python", "-m", "sage", "submit", shared, *flags], check=True)
        seconds, report = time.perf_counter() - started, fetched(cluster, f"{output}/report.json")
        held, drawn = [_edges_held(it) for it in cluster.folders], _samples(log)
        everyone = ["recommend", output, "--all", "--no-rerank", "--to", f"{cluster.bucket}/all.parquet"]
        cluster.run(["python", "-m", "sage", *everyone, "--address", cluster.address], check=True)
        code = "import pandas, sys; print(pandas.read_parquet(sys.argv[1])['query'].nunique())"
        answered = int(cluster.run(["python", "-c", code, everyone[-1]], check=True, capture_output=True).stdout)
    return {
        "edges": case.shop.scaled(scale).edges,
        "seconds": seconds,
        "hosts": [peak | edges for peak, edges in zip(peaks, held, strict=True)],
        "steps": {"one process": len(expected), "cluster": len(drawn)},
        "equal samples": int(np.sum([drawn.get(seed) == total for seed, total in expected.items()])),
        "recall": {"one process": quality(reference), "cluster": quality(report)},
        "users": {"stored": report["nodes"]["user"], "answered": answered},
    }
