"""The results as Markdown."""

import os
import platform
import re
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from bench.speed.rows import GPU_ROWS, LIMITS, PRODUCTS, ROWS
from bench.speed.schema import Row, duration, value

Results = dict[str, Any]
_WITH_RATIOS = "Work, Who, Median, Range, Peak memory, Time over Sage's, Work done"


def describe_machine(gpu: bool = False) -> str:
    about = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    name = next(iter(re.findall(r"model name\s*: (.*)", about)), platform.machine())
    features = [flag for flag in ("avx2", "avx512f", "avx512_bf16", "amx_bf16") if flag in about.split()]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    parts = [name, f"{cores} cores", *features, f"{memory:.0f} GiB", platform.system()]
    if gpu:
        parts[:0] = subprocess.check_output(
            ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"], text=True
        ).splitlines()[:1]
    return f"{', '.join(parts)}, Python {platform.python_version()}"


def _table(header: str, lines: Iterable[list[str]]) -> str:
    names = header.split(", ")
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [names, ["---"] * len(names), *lines])


def _parts(results: Results, rows: Iterable[Row]) -> Iterator[tuple[Row, str, dict[str, Any]]]:
    for row in rows:
        for name, part in results["rows"].get(row.name, {"parts": {}})["parts"].items():
            yield row, f"{row.title}: {name}" if name else row.title, part


def _figures(results: Results, rows: Iterable[Row], ratios: bool) -> Iterator[list[str]]:
    for row, title, part in _parts(results, rows):
        ours = part["figures"].get(row.contenders[0].name)
        for number, (name, it) in enumerate(part["figures"].items()):
            seconds = it["seconds"]
            spread = f"{duration(min(seconds))} – {duration(max(seconds))}" if len(seconds) > 1 else "one round"
            peak = "" if name == PRODUCTS else f"{it['peak'] / 2**20:,.0f} MiB"
            ratio = f"{value(it) / value(ours):.2f}×" if ours else ""
            work = ", ".join(f"{key} {done:,.{0 if done > 999 else 4}f}" for key, done in it["work"].items())
            yield ["" if number else title, name, duration(value(it)), spread, peak, *[ratio] * ratios, work]


def _limits(results: Results) -> Iterator[list[str]]:
    for row, title, part in _parts(results, ROWS):
        for name, it in part["figures"].items():
            if row is LIMITS or name == PRODUCTS:
                ((unit, amount),) = it["work"].items()
                label = title.removeprefix(f"{LIMITS.title}: ") if row is LIMITS else f"Products alone: {title}"
                yield [label, f"{amount:,.1f} {unit}", duration(value(it)), f"{amount / value(it):,.0f} {unit}/s"]


def problems(results: Results, rows: Iterable[Row]) -> list[str]:
    """Contenders that did not run, or did other work."""
    found = []
    for row in rows:
        measured = results["rows"].get(row.name, {"missing": {}, "parts": {}})
        found += [f"`{row.name}`: {name} {why}" for name, why in measured["missing"].items()]
        found += [f"`{row.name}`: {it}" for part in measured["parts"].values() for it in part["differences"]]
    return found


def summary(results: Results, row: Row) -> str:
    """A row in a few lines, for the terminal."""
    lines = ["  ".join(filter(None, cells)) for cells in _figures(results, [row], row.has_peers)]
    verdicts = [
        f"{it['result'].upper()} {title}: {it['target']}" for _, title, it in _parts(results, [row]) if it["target"]
    ]
    heading = f"{row.name} ({results['rows'][row.name]['took']} s)"
    return "\n  ".join([heading, *lines, *verdicts, *problems(results, [row])]).replace("**", "")


def _machine(results: Results) -> str:
    versions = (
        f"- Environment `{name}`: {', '.join(f'{package} {version}' for package, version in packages.items())}"
        for name, packages in results["versions"].items()
    )
    return "\n".join([f"- {results['machine']}", *versions])


def _origin(results: Results, command: str) -> str:
    dates = sorted({it["measured"][:10] for it in results["rows"].values()})
    warning = " **These are the tiny inputs of `--quick`: the figures mean nothing.**" * results["quick"]
    return f"Written by `{command}` on {', '.join(dates)}; `--only ROW` measures one row again.{warning}"


def _checks(results: Results, rows: list[Row]) -> str:
    return "\n".join(f"- {it}" for it in problems(results, rows)) or "Every contender ran, and did the same work."


def gpu_markdown(results: Results) -> str:
    sections = [
        "# Speed on a GPU",
        _origin(results, "python -m bench.speed --gpu"),
        _table(_WITH_RATIOS, _figures(results, GPU_ROWS, True)),
        _checks(results, GPU_ROWS),
        "## The machine",
        _machine(results),
        Path(__file__).with_name("gpu_method.md").read_text("utf-8"),
    ]
    return "\n\n".join(sections)


def markdown(results: Results) -> str:
    targets = (
        [title, f"`{row.name}`", duration(value(ours)) if ours else "", part["target"], part["result"]]
        for row, title, part in _parts(results, ROWS)
        for ours in [part["figures"].get(row.contenders[0].name)]
        if row.target
    )
    peers, alone = ([it for it in ROWS if it.has_peers == wanted and it is not LIMITS] for wanted in (True, False))
    sections = [
        "# Speed",
        _origin(results, "python -m bench.speed"),
        "![Sage beside its peers](speed.png)",
        "## Targets",
        _table("Work, Row, Sage, Target (and measured), Result", targets),
        _checks(results, ROWS),
        "## Beside the peers",
        _table(_WITH_RATIOS, _figures(results, peers, True)),
        "## Sage alone",
        _table("Work, Variant, Median, Range, Peak memory, Work done", _figures(results, alone, False)),
        "## The machine",
        _machine(results),
        _table("Limit, Work, Median, Rate", _limits(results)),
        Path(__file__).with_name("method.md").read_text("utf-8"),
    ]
    return "\n\n".join(sections)
