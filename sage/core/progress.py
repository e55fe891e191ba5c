"""What a run tells its user, on standard error."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import psutil
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table


@dataclass
class Stage:
    name: str
    seconds: float = 0.0
    peak_bytes: int = 0
    count: float = 0
    unit: str = ""


def _held_bytes(processes: list[psutil.Process]) -> int:
    """Without mapped files and libraries, which the system drops when it needs the room."""
    total = 0
    for process in processes:
        with suppress(psutil.Error):
            memory = process.memory_info()
            total += memory.rss - getattr(memory, "shared", 0)
    return total


class Reporter:
    """Bars on a terminal, and a line now and then in a log."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(file=sys.stderr, quiet=quiet, markup=False, highlight=False, emoji=False)
        self.stages: list[Stage] = []
        self._bar: Progress | None = None
        self._logged = 0.0

    def say(self, message: str) -> None:
        self.console.print(message, soft_wrap=True)

    def advance(self, label: str, done: int, total: int, note: str = "") -> None:
        if not self.console.is_terminal:
            if time.monotonic() - self._logged > 10 or done == total:
                self._logged = time.monotonic()
                self.say(f"{label} {done}/{total} {note}")
            return
        if self._bar is None:
            columns = [TextColumn(label), BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()]
            self._bar = Progress(*columns, TextColumn("{task.description}"), console=self.console)
            self._bar.add_task(note, total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=note)

    @contextmanager
    def stage(self, name: str) -> Iterator[Stage]:
        """Time a stage and watch its memory. Set `count` and `unit` on it to get a throughput."""
        stage, finished = Stage(name), threading.Event()
        self.say(f"Stage: {name}")

        def watch() -> None:
            process, family, ticks = psutil.Process(), [], 0
            while True:
                if ticks % 20 == 19:
                    family = process.children(recursive=True)
                stage.peak_bytes = max(stage.peak_bytes, _held_bytes([process, *family]))
                ticks += 1
                if finished.wait(0.1):
                    return

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        started = time.perf_counter()
        try:
            yield stage
        finally:
            stage.seconds = time.perf_counter() - started
            finished.set()
            watcher.join()
            if self._bar:
                self._bar.stop()
                self._bar = None
        self.stages.append(stage)

    def summarise(self) -> None:
        table = Table("stage", "seconds", "throughput", "peak memory", box=None)
        for column in table.columns[1:]:
            column.justify = "right"
        for stage in self.stages:
            rate = f"{stage.count / stage.seconds:,.0f} {stage.unit}/s" if stage.count else ""
            table.add_row(stage.name, f"{stage.seconds:.1f}", rate, f"{stage.peak_bytes / 2**20:,.0f} MiB")
        table.add_row("total", f"{sum(stage.seconds for stage in self.stages):.1f}")
        self.console.print(table)

    def timings(self) -> list[dict[str, Any]]:
        return [vars(stage) for stage in self.stages]
