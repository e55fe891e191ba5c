"""Running a row: each contender in a process of its own, one at work while the others wait."""

import json
import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from typing import Any

from bench.speed import environments
from bench.speed.schema import Contender, Figures, Row, verdict
from bench.speed.workspace import ROOT, Workspace

# Bytecode is cached, as it is for an installed package; otherwise start-up would time Python's compiler.
_EVERYONE = {"DGLBACKEND": "pytorch", "PYTHONDONTWRITEBYTECODE": ""}
_TUNED_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(1 << 34), "MALLOC_TRIM_THRESHOLD_": str(1 << 34)}


def prepare(work: Workspace, rows: list[Row]) -> dict[str, str | None]:
    """Make what the rows need and is missing. Returns, for each environment, why it is absent or None."""
    for name in dict.fromkeys(name for row in rows for name in row.data):
        if not work.data(name).exists():
            print(f"Generating {name}", file=sys.stderr)
            # Not in this process: its children would inherit its peak memory.
            subprocess.run([sys.executable, "-m", "bench.speed.data", name, str(work.quick)], cwd=ROOT, check=True)
    needed = dict.fromkeys(it.environment for row in rows for it in row.contenders)
    return {name: environments.install(name) for name in needed}


class _Worker:
    def __init__(self, work: Workspace, row: Row, contender: Contender, stack: ExitStack) -> None:
        self.log = work.folder / "logs" / re.sub(r"[^\w.]+", "-", f"{row.name}-{contender.name}.log")
        self.log.parent.mkdir(parents=True, exist_ok=True)
        request = json.dumps([contender.trial, work.quick, contender.arguments])
        process = subprocess.Popen(
            [environments.python(contender.environment), "-m", "bench.speed.worker", request],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stack.enter_context(self.log.open("w")),
            bufsize=0,
            cwd=ROOT,
            env=os.environ | _EVERYONE | (_TUNED_MALLOC if contender.tuned_malloc else {}),
        )
        self.process = stack.enter_context(process)

    def turn(self) -> dict[str, Any] | None:
        """None if the process has died."""
        assert self.process.stdin and self.process.stdout
        with suppress(BrokenPipeError):
            self.process.stdin.write(b"\n")
        return json.loads(self.process.stdout.readline() or "null")


def run_row(work: Workspace, row: Row, rounds: int, absent: dict[str, str | None]) -> dict[str, Any]:
    parts: dict[str, Figures] = {}
    missing = {it.name: why for it in row.contenders if (why := absent[it.environment])}
    workers, started = dict[str, _Worker](), time.monotonic()
    with ExitStack() as stack:
        for contender in row.contenders * min(rounds, row.most_rounds or rounds):
            if (name := contender.name) in missing:
                continue
            if name not in workers:  # at its first turn, so that setting up disturbs nobody's timing
                workers[name] = _Worker(work, row, contender, stack)
            if (turn := workers[name].turn()) is None:
                missing[name] = f"failed: see {workers[name].log.relative_to(ROOT)}"
            for part, sample in (turn or {}).items():
                figures = parts.setdefault(part, {}).setdefault(name, {"seconds": [], "peak": 0})
                figures["seconds"].append(sample["seconds"])
                figures.update(peak=max(figures["peak"], sample["peak"]), work=sample["work"])
    return {
        "measured": datetime.now(UTC).isoformat(timespec="seconds"),
        "took": round(time.monotonic() - started, 1),
        "missing": missing,
        "parts": {part: {"figures": it, **verdict(row, it)} for part, it in (parts or {"": {}}).items()},
    }
