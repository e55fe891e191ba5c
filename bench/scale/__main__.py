"""Run the chosen rows, keep the others' results, and write scale.json and scale.md."""

import argparse
import json
import shutil
from functools import partial
from pathlib import Path

from bench.scale import hosts, kills, one_machine, workers
from bench.scale.data import CASES
from bench.scale.page import markdown
from bench.speed.report import describe_machine
from bench.speed.workspace import ROOT, WORK

ROWS = {
    "billion": partial(one_machine.whole_run, CASES["billion"]),
    "small-memory": partial(one_machine.whole_run, CASES["small-memory"], limit=4 << 30),
    "workers": workers.throughput,
    "hosts": hosts.submitted,
    "kills": kills.campaign,
    "plans": one_machine.plans,
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.scale", description=__doc__)
    parser.add_argument("--only", nargs="*", choices=list(ROWS), default=list(ROWS), help="With no row, only the page.")
    parser.add_argument("--scale", type=float, default=1, help="Below 1, a trial whose results go under bench/.work.")
    parser.add_argument("--to", type=Path, help="The folder for the results.")
    options = parser.parse_args()
    file = (options.to or (ROOT / "docs/results" if options.scale == 1 else WORK)) / "scale.json"

    def stored() -> dict:
        return json.loads(file.read_text("utf-8")) if file.exists() else {}

    for name in options.only:
        shutil.rmtree(folder := WORK.resolve() / "scale" / name, ignore_errors=True)
        folder.mkdir(parents=True)
        result = ROWS[name](folder, options.scale)
        file.write_text(json.dumps(stored() | {"machine": describe_machine(), name: result}, indent=1) + "\n", "utf-8")
        shutil.rmtree(folder)
    file.with_suffix(".md").write_text(markdown(stored()), "utf-8")


if __name__ == "__main__":
    main()
