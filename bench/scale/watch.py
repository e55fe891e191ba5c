"""A command's time, memory and disk, seen from outside."""

import os
import re
import shutil
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import psutil


def folder_bytes(folder: Path) -> int:
    return sum(path.stat().st_blocks * 512 for path in folder.rglob("*") if path.is_file())


def held_bytes(pids: Sequence[int]) -> int:
    """Anonymous and shared memory. What several processes share counts for each, which errs on the high side."""
    total = 0
    for pid in pids:
        with suppress(OSError):
            total += sum(map(int, re.findall(r"Rss(?:Anon|Shmem):\s*(\d+)", Path(f"/proc/{pid}/status").read_text())))
    return 1024 * total


@contextmanager
def _cgroup(limit: int | None) -> Iterator[Path | None]:
    """A group inside this process's own, where one can be made. Its limit counts the page cache too."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    old = "memory" in own
    group = Path(f"/sys/fs/cgroup{'/memory' + own['memory'] if old else own['']}/sage-{os.getpid()}")
    enforced = False
    with suppress(OSError):
        if limit:
            group.mkdir()
            (group / ("memory.limit_in_bytes" if old else "memory.max")).write_text(str(limit))
            enforced = True
    try:
        yield group if enforced else None
    finally:
        with suppress(OSError):
            group.rmdir()


def watched(line: Sequence[Any], folder: Path, limit: int | None = None) -> dict[str, Any]:
    """Disk is the fall in the free space of `folder`'s volume, which counts files that have no name too."""
    free, started, memory, disk = shutil.disk_usage(folder).free, time.perf_counter(), 0, 0
    with _cgroup(limit) as group:
        join = ["sh", "-c", 'echo $$ > "$0"/cgroup.procs && exec "$@"', group] if group else []
        process = subprocess.Popen([*map(str, [*join, *line])])
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [process.pid, *(it.pid for it in psutil.Process(process.pid).children(recursive=True))]
                memory, disk = max(memory, held_bytes(family)), max(disk, free - shutil.disk_usage(folder).free)
            time.sleep(0.1)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, list(map(str, line)))
    return {
        "seconds": time.perf_counter() - started,
        "memory": memory,
        "disk": disk,
        "cgroup": limit if group else None,
    }
