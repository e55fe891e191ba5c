"""Training workers under Ray Train."""

import logging
import os
import pickle
import signal
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sage.cluster.hosts import Surroundings
from sage.cluster.relay import RemoteReporter
from sage.cluster.session import load_ray
from sage.core.errors import JobError, LostProcess, SageError, TrainingError
from sage.core.progress import Reporter
from sage.core.sections import Train
from sage.core.threads import available_cores, using_threads


def _explained(error: Exception, rank: int) -> Exception:
    """An error that the driver can unpickle and show."""
    if isinstance(error, SageError | OSError):
        return error
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return TrainingError(
        f"Worker {rank} failed at {frame.filename}, line {frame.lineno}: {type(error).__name__}: "
        f"{' '.join(str(error).split())[:500].rstrip('.')}. Nothing was published. "
        "For a full traceback, run with train.workers: 1."
    )


def _from_transport(error: Exception) -> bool:
    """Whether this worker only noticed that another has gone."""
    return isinstance(error, RuntimeError) and any(name in str(error) for name in ("gloo/transport", "NCCL error"))


def _work(config: dict[str, Any]) -> None:
    import ray.train

    config["surroundings"].enter()
    queue, rank = config["surroundings"].queue, ray.train.get_context().get_world_rank()
    reporter = RemoteReporter(queue) if rank == 0 else Reporter(quiet=True)
    try:
        with using_threads(config["threads"]):
            pickle.loads(config["function"])(reporter)  # only now can the user's modules be found
    except Exception as error:
        if not _from_transport(error):
            queue.put(("error", _explained(error, rank)))
        raise


@contextmanager
def _interruptible() -> Iterator[None]:
    """Ray Train takes over Ctrl-C for good, and answers it by exiting with status 0."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit:
        raise KeyboardInterrupt from None
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, handler)


def _join_by_file(path: str, backend: str, rank: int, count: int) -> None:
    import torch.distributed

    torch.distributed.init_process_group(backend, f"file://{path}", rank=rank, world_size=count)


def _loopback_config(folder: Path, backend: str) -> Any:
    """torch's usual rendezvous listens on every address, so on one machine the workers meet in a file."""
    import ray
    from ray.train.backend import Backend
    from ray.train.torch import TorchConfig

    class FileBackend(Backend):
        share_cuda_visible_devices = True

        def on_start(self, group: Any, config: Any) -> None:
            path, count = str(folder / uuid.uuid4().hex), len(group)
            ray.get(
                [group.execute_single_async(rank, _join_by_file, path, backend, rank, count) for rank in range(count)]
            )

    @dataclass
    class FileConfig(TorchConfig):
        @property
        def backend_cls(self) -> type:
            return FileBackend

    return FileConfig()


def _resources(options: Train, seconds: float) -> dict[str, int]:
    """Each worker's share of the cluster. Ray Train would wait for ever for one that is not there, or not free."""
    ray, deadline = load_ray(), time.monotonic() + seconds
    while True:
        hosts = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        gpus, free = sum(int(host.get("GPU", 0)) for host in hosts), ray.available_resources()
        on_gpu = options.device == "cuda" or (options.device == "auto" and gpus >= options.workers)
        most = min(options.threads or max(host.get("CPU", 0) for host in hosts), free.get("CPU", 0) // options.workers)
        for cpus in range(int(most) * (not on_gpu or free.get("GPU", 0) >= options.workers), 0, -1):
            fitting = (min(host.get("CPU", 0) // cpus, host.get("GPU", 0) if on_gpu else 1e9) for host in hosts)
            if sum(fitting) >= options.workers:
                return {"CPU": cpus, "GPU": int(on_gpu)}
        if time.monotonic() >= deadline:
            raise JobError(
                f"train.workers is {options.workers}, and each needs a CPU{' and a GPU' * on_gpu}, but Ray has "
                f"{sum(host.get('CPU', 0) for host in hosts):.0f} CPUs and {gpus} GPUs, of which "
                f"{free.get('CPU', 0):.0f} and {free.get('GPU', 0):.0f} are free. Lower it, or add nodes."
            )
        time.sleep(0.5)


def train_on_workers(
    function: Callable[[Reporter], None], options: Train, surroundings: Surroundings, folder: Path | None
) -> None:
    """`folder` is an embedded Ray's. A worker's own error goes to the queue, and any failure raises LostProcess."""
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer

    logging.getLogger("ray.train").setLevel(logging.CRITICAL)
    resources = _resources(options, 2 if folder else float(os.environ.get("SAGE_WAIT_FOR_CLUSTER", "30")))
    threads = max(1, available_cores() // options.workers) if folder else resources["CPU"]
    config = {"function": pickle.dumps(function), "threads": threads, "surroundings": surroundings}
    # Sage keeps its own checkpoints. A fresh name stops Ray from resuming another job's.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as storage, _interruptible():
        trainer = TorchTrainer(
            _work,
            train_loop_config=config,
            torch_config=folder and _loopback_config(folder, "nccl" if resources["GPU"] else "gloo"),
            scaling_config=ScalingConfig(
                num_workers=options.workers, use_gpu=bool(resources["GPU"]), resources_per_worker=resources
            ),
            run_config=RunConfig(name=f"sage-{uuid.uuid4().hex}", storage_path=storage),
        )
        try:
            trainer.fit()
        except Exception as error:
            cause = str(error).strip().rpartition("\n")[2][:300]
            raise LostProcess(f"Ray lost a training worker ({cause})") from None
