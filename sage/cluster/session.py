"""Connecting to Ray: the cluster that this process runs in, or else an embedded one on loopback."""

import logging
import os
import secrets
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from sage.core.errors import JobError, MissingLibrary
from sage.core.files import redact
from sage.core.memory import budget
from sage.core.threads import available_cores

_OBJECT_STORE_BYTES = 256 << 20
_OBJECT_STORE_BYTES_FOR_SHARDS = 2 << 30  # several batches' features are in flight
_TOKEN = secrets.token_hex(32)  # one for the process, since Ray reads it only once


def load_ray() -> Any:
    try:
        import ray
    except ImportError:
        raise MissingLibrary("Several workers, and clusters, need Ray. Install ray[default,train].") from None
    return ray


@contextmanager
def environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in settings}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name, value in before.items():
            os.environ.pop(name) if value is None else os.environ.update({name: value})


def in_cluster() -> bool:
    """Whether this process has joined a cluster, or has been told of one."""
    address = os.environ.get("RAY_ADDRESS")
    return bool(address and "://" not in address) or ("ray" in sys.modules and sys.modules["ray"].is_initialized())


def on_node(node: str) -> dict[str, Any]:
    """The options that pin an actor to a node."""
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _connect(address: str) -> Any:
    place = f"RAY_ADDRESS is {redact(address)}"
    if "://" in address:
        raise JobError(f"{place}. To train there use `sage submit --address URL`; to train here, unset it.")
    try:
        return load_ray().init(logging_level=logging.ERROR, log_to_driver=False)
    except OSError, ValueError:
        raise JobError(f"{place}, but no Ray cluster answers there. Correct it, or unset it to train here.") from None


@contextmanager
def ray_session(workers: int, sharded: bool) -> Iterator[Path | None]:
    """Yields a private folder if Ray is embedded, and None on a cluster."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield None
    elif os.environ.get("RAY_ADDRESS"):
        with _connect(os.environ["RAY_ADDRESS"]):
            yield None
    else:
        with (
            tempfile.TemporaryDirectory(prefix="sage-", ignore_cleanup_errors=True) as folder,
            _embedded(Path(folder), workers, sharded),
        ):
            yield Path(folder)


@contextmanager
def _embedded(home: Path, workers: int, sharded: bool) -> Iterator[None]:
    # Without this file a Ray head asks the clouds' metadata addresses where it runs, even with statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    settings = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "disabled://",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system: bind to loopback
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _TOKEN,
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        "RAY_worker_niceness": "0",  # or any other busy program starves the workers
        "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
        "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "600",  # a busy machine is slow to start them
    }
    with environment(settings):
        ray = load_ray()
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # Ray may have been imported before the setting
        with environment({"HOME": str(home)}):
            ray.init(
                address="local",
                num_cpus=max(available_cores(), workers),
                object_store_memory=max(
                    _OBJECT_STORE_BYTES, sharded * min(_OBJECT_STORE_BYTES_FOR_SHARDS, budget() // 4)
                ),
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        try:
            yield
        finally:
            ray.shutdown()
