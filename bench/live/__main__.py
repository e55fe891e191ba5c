"""Measure the chosen rows, and write the page from all results so far."""

import argparse
import json
from pathlib import Path

from bench.live import filters, server, updates
from bench.live.model import trained
from bench.live.page import markdown

ROOT = Path(__file__).parents[2]
ROWS = {
    it.__name__: it
    for it in (updates.updates, updates.full_export, updates.drift, filters.filters, server.server, server.switches)
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.live", description=__doc__)
    parser.add_argument(
        "--only", nargs="*", choices=ROWS, default=list(ROWS), help="Later rows read what `updates` leaves."
    )
    parser.add_argument(
        "--scale", type=float, default=1, help="Of the graph. Results at another scale are only printed."
    )
    arguments = parser.parse_args()
    folder = ROOT / "bench/.work" / ("live" if arguments.scale == 1 else f"live-{arguments.scale}")
    file = ROOT / "docs/results/live.json"
    results, output = json.loads(file.read_text()) if file.exists() else {}, trained(folder, arguments.scale)
    for name in arguments.only:
        results[name] = ROWS[name](output, folder, arguments.scale)
        print(name, json.dumps(results[name]), flush=True)
        if arguments.scale == 1:
            file.write_text(json.dumps(results, indent=1) + "\n")
    if arguments.scale == 1 and results.keys() == ROWS.keys():
        file.with_suffix(".md").write_text(markdown(results), "utf-8")


if __name__ == "__main__":
    main()
