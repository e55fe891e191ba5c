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

from sage.core.errors import MissingLibrary
from sage.core.threads import available_cores

_OBJECT_STORE_BYTES = 256 << 20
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


@contextmanager
def ray_session(workers: int) -> Iterator[Path | None]:
    """Yields a private folder if Ray is embedded, and None on a cluster."""
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        yield None
    elif os.environ.get("RAY_ADDRESS"):
        with load_ray().init(logging_level=logging.ERROR, log_to_driver=False):
            yield None
    else:
        with (
            tempfile.TemporaryDirectory(prefix="sage-", ignore_cleanup_errors=True) as folder,
            _embedded(Path(folder), workers),
        ):
            yield Path(folder)


@contextmanager
def _embedded(home: Path, workers: int) -> Iterator[None]:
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
    }
    with environment(settings):
        ray = load_ray()
        ray._private.ray_constants.ENABLE_RAY_CLUSTER = False  # Ray may have been imported before the setting
        with environment({"HOME": str(home)}):
            ray.init(
                address="local",
                num_cpus=max(available_cores(), workers),
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        try:
            yield
        finally:
            ray.shutdown()
