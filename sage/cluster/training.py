"""Training workers under Ray Train."""

import logging
import os
import pickle
import signal
import sys
import tempfile
import threading
import time
import traceback
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sage.cluster.session import load_ray, ray_session
from sage.core.errors import JobError, SageError, TrainingError
from sage.core.job import Job
from sage.core.progress import Reporter
from sage.core.protocols import LocalExecutor
from sage.core.threads import available_cores, using_threads

_SECONDS_BETWEEN_UPDATES = 0.2


class _RemoteReporter(Reporter):
    """Passes the first worker's progress to the driver."""

    def __init__(self, queue: Any) -> None:
        super().__init__(quiet=True)
        self._queue, self._sent = queue, 0.0

    def say(self, message: str) -> None:
        self._queue.put(("say", message))

    def advance(self, label: str, done: int, total: int, note: str = "") -> None:
        if done == total or time.monotonic() - self._sent > _SECONDS_BETWEEN_UPDATES:
            self._sent = time.monotonic()
            self._queue.put(("advance", label, done, total, note))


def _explained(error: Exception, rank: int) -> Exception:
    """An error that the driver can unpickle and show."""
    if isinstance(error, SageError):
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

    sys.path += [folder for folder in config["path"] if folder not in sys.path]
    os.environ.update(config["environment"])
    queue, rank = config["queue"], ray.train.get_context().get_world_rank()
    reporter = _RemoteReporter(queue) if rank == 0 else Reporter(quiet=True)
    try:
        with using_threads(config["threads"]):
            pickle.loads(config["function"])(reporter)  # only now can the user's modules be found
    except Exception as error:
        if not _from_transport(error):
            queue.put(("error", _explained(error, rank)))
        raise


@contextmanager
def _relayed(queue: Any, reporter: Reporter) -> Iterator[None]:
    """Show the workers' progress. If training fails, raise the first error: the others follow from it."""
    errors: list[Exception] = []

    def listen() -> None:
        while event := queue.get():
            if event[0] == "error":
                errors.append(event[1])
            else:
                getattr(reporter, event[0])(*event[1:])

    listener = threading.Thread(target=listen, daemon=True)
    listener.start()
    try:
        try:
            yield
        finally:
            queue.put(None)
            listener.join(10)
    except Exception as error:
        cause = str(error).strip().rpartition("\n")[2][:300]
        lost = TrainingError(
            f"Ray lost a training worker ({cause}). Run the job again to resume it. If this repeats, "
            "check that the workers have enough memory and can reach each other."
        )
        raise (errors[0] if errors else lost) from None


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


class RayExecutor(LocalExecutor):
    def __init__(self, job: Job) -> None:
        self._options, self._stack = job.train, ExitStack()

    def __enter__(self) -> "RayExecutor":
        self._folder = self._stack.enter_context(ray_session(self._options.workers))
        return self

    def __exit__(self, *details: Any) -> None:
        self._stack.close()

    def _resources(self) -> dict[str, int]:
        """Each worker's share of the cluster. Ray Train would wait for ever for one that is not there."""
        ray, options = load_ray(), self._options
        seconds = 0.0 if self._folder else float(os.environ.get("SAGE_WAIT_FOR_CLUSTER", "30"))
        deadline = time.monotonic() + seconds
        while True:
            hosts = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            gpus = sum(int(host.get("GPU", 0)) for host in hosts)
            on_gpu = options.device == "cuda" or (options.device == "auto" and gpus >= options.workers)
            for cpus in range(options.threads or int(max(host.get("CPU", 0) for host in hosts)), 0, -1):
                fitting = (min(host.get("CPU", 0) // cpus, host.get("GPU", 0) if on_gpu else 1e9) for host in hosts)
                if sum(fitting) >= options.workers:
                    return {"CPU": cpus, "GPU": int(on_gpu)}
            if time.monotonic() >= deadline:
                raise JobError(
                    f"train.workers is {options.workers}, and each needs a CPU{' and a GPU' * on_gpu}, but Ray has "
                    f"{sum(host.get('CPU', 0) for host in hosts):.0f} CPUs and {gpus} GPUs. Lower it, or add nodes."
                )
            time.sleep(1)

    def train(self, function: Callable[[Reporter], None], reporter: Reporter) -> None:
        from ray.train import RunConfig, ScalingConfig
        from ray.train.torch import TorchTrainer
        from ray.util.queue import Queue

        logging.getLogger("ray.train").setLevel(logging.ERROR)
        workers, resources = self._options.workers, self._resources()
        queue = Queue(actor_options={"num_cpus": 0})
        threads = max(1, available_cores() // workers) if self._folder else resources["CPU"]
        reporter.say(f"Training on {workers} Ray workers.")
        config = {
            "function": pickle.dumps(function),
            "queue": queue,
            "threads": threads,
            "path": sys.path if self._folder else [],
            "environment": {"HOME": str(Path.home())} if self._folder else {},
        }
        # Sage keeps its own checkpoints. A fresh name stops Ray from resuming another job's.
        storage = self._stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True))
        with _relayed(queue, reporter), _interruptible():
            TorchTrainer(
                _work,
                train_loop_config=config,
                torch_config=self._folder and _loopback_config(self._folder, "nccl" if resources["GPU"] else "gloo"),
                scaling_config=ScalingConfig(
                    num_workers=workers, use_gpu=bool(resources["GPU"]), resources_per_worker=resources
                ),
                run_config=RunConfig(name=f"sage-{uuid.uuid4().hex}", storage_path=storage),
            ).fit()
