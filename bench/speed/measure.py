"""What a trial yields, and the clocks that it uses."""

import os
import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Sample:
    """`work` is what must agree between contenders. `peak` is in bytes, where it is not the trial's own."""

    seconds: float
    work: dict[str, float] = field(default_factory=dict)
    peak: int | None = None


Turns = Iterator[Sample]
PartTurns = Iterator[dict[str, Sample]]


def peak_bytes(usage: Any = None) -> int:
    return (usage or resource.getrusage(resource.RUSAGE_SELF)).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def timed(function: Callable[..., Any], *arguments: Any, **options: Any) -> tuple[float, Any]:
    started = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - started, result


def each_timed(results: Iterable[Any], work: Callable[[Any], dict[str, float]] = lambda _: {}) -> Sample:
    """The median time that a lazy iterable takes to give a result, and the mean of the results' work."""
    seconds, done, started = [], [], time.perf_counter()
    for result in results:
        seconds.append(time.perf_counter() - started)
        done.append(work(result))
        started = time.perf_counter()
    return Sample(statistics.median(seconds), {key: statistics.fmean(it[key] for it in done) for key in done[0]})


def warmed(turn: Callable[[], Any]) -> Iterator[Any]:
    """Turns without end, after one that is thrown away."""
    turn()
    while True:
        yield turn()


def command(*arguments: Any, environment: dict[str, str] | None = None) -> Sample:
    """The wall time and peak memory of a `sage` command."""
    line, started = [sys.executable, "-m", "sage", *map(str, arguments)], time.perf_counter()
    process = subprocess.Popen(line, stdin=subprocess.DEVNULL, env=os.environ | (environment or {}))
    _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, line)
    return Sample(time.perf_counter() - started, peak=peak_bytes(usage))
