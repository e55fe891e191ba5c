"""Measure the chosen rows that have no result yet, and write the page from all results so far."""

import argparse
import json
import platform
import re
import shutil
from fnmatch import fnmatch
from pathlib import Path

from bench.text.page import markdown
from bench.text.rows import ROOT, ROWS, WORK


def _machine() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    return found[1] if found else platform.machine()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.text", description=__doc__)
    parser.add_argument("--only", nargs="*", default=["*"], metavar="GLOB", help=f"Rows: {', '.join(ROWS)}.")
    parser.add_argument("--fresh", action="store_true", help="Measure the chosen rows again.")
    parser.add_argument("--to", type=Path, default=ROOT / "docs/results", help="The folder for text.md and text.json.")
    arguments = parser.parse_args()
    stored = arguments.to / "text.json"
    arguments.to.mkdir(parents=True, exist_ok=True)

    def known() -> dict:
        return json.loads(stored.read_text()) if stored.exists() else {}

    for name in (name for pattern in arguments.only for name in ROWS if fnmatch(name, pattern)):
        if arguments.fresh:
            shutil.rmtree(WORK / name, ignore_errors=True)
        if arguments.fresh or name not in known():
            result = ROWS[name](name) | {"machine": _machine()}
            results = known() | {name: result}
            stored.write_text(json.dumps({it: results[it] for it in ROWS if it in results}, indent=1) + "\n")
    (arguments.to / "text.md").write_text(markdown(known()), "utf-8")


if __name__ == "__main__":
    main()
