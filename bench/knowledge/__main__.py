"""Measure the chosen rows that have no result yet, and write the tables from all results so far."""

import argparse
import importlib
import json
import os
import platform
from pathlib import Path
from typing import Any

from bench.knowledge.page import markdown
from bench.knowledge.rows import FOLDER, ROWS, measure
from bench.speed.workspace import ROOT
from sage.core.threads import available_cores, using_threads

TIMINGS = ("layers", "decoders")


def _arguments() -> argparse.Namespace:
    parser, names = argparse.ArgumentParser(prog="python -m bench.knowledge", description=__doc__), [*ROWS, *TIMINGS]
    parser.add_argument("--only", nargs="*", default=names, choices=names, metavar="NAME", help=", ".join(names))
    parser.add_argument("--fresh", action="store_true", help="Measure the chosen rows again.")
    parser.add_argument("--to", type=Path, default=ROOT / "docs/results", help="The folder for the tables.")
    return parser.parse_args()


def _stored(folder: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text())) if (path := folder / "knowledge.json").exists() else {}


def _store(folder: Path, new: dict[str, Any]) -> None:
    results = _stored(folder) | new
    (folder / "knowledge.json").write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
    (folder / "knowledge.md").write_text(markdown(results), "utf-8")


def _timed(name: str) -> dict[str, Any]:
    os.environ["PYSTOW_HOME"] = str(FOLDER / "pystow")  # where PyKEEN keeps its files
    module = importlib.import_module(f"bench.knowledge.{name}")
    with using_threads(available_cores()):
        return dict(module.timings())


def main() -> None:
    arguments = _arguments()
    machine = {"cores": available_cores(), "python": platform.python_version()}
    for name in arguments.only:
        for seed in range(ROWS[name].seeds if name in ROWS else 1):
            if arguments.fresh or f"{name}.{seed}" not in _stored(arguments.to):
                result = measure(ROWS[name], seed) if name in ROWS else _timed(name)
                print(name, seed, json.dumps(result), flush=True)
                _store(arguments.to, {f"{name}.{seed}": result | machine})
    _store(arguments.to, {})


if __name__ == "__main__":
    main()
